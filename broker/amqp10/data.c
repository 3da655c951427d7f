/* Proton's trees of values, which are too slow for messages, and its error conditions. */
#include "broker/amqp10/driver.h"

#include <proton/codec.h>
#include <proton/condition.h>

struct value data_get(pn_data_t *data, struct writer *room)
{
    ssize_t size = pn_data_encoded_size(data);
    room->len = 0;
    if (size > 0 && pn_data_encode(data, (char *)writer_extend(room, size), size) != size)
        room->len = 0;
    struct value value = value_read(&(struct reader){.rest = writer_bytes(room)});
    return value_is_valid(&value, TABLE_DEPTH_MAX - 1) ? value : (struct value){.type = VALUE_NULL};
}

void data_set(pn_data_t *data, struct writer *encoded)
{
    pn_data_clear(data);
    INVARIANT(pn_data_decode(data, (const char *)encoded->data, encoded->len) > 0);
    writer_free(encoded);
}

void data_set_symbols(pn_data_t *data, const char *const *symbols)
{
    pn_data_clear(data);
    pn_data_put_array(data, false, PN_SYMBOL);
    pn_data_enter(data);
    for (; *symbols; symbols++)
        pn_data_put_symbol(data, pn_bytes(strlen(*symbols), *symbols));
    pn_data_exit(data);
}

bool data_has_symbol(pn_data_t *data, const char *symbol)
{
    struct writer room = {};
    struct value symbols = data_get(data, &room);
    bool has = value_is_text(&symbols) && bytes_is(symbols.data, symbol);
    for (struct items items = items_of(&symbols); !has && items.left > 0;)
        has = bytes_is(items_next(&items).data, symbol);
    writer_free(&room);
    return has;
}

struct amqp_error error_of_close(struct reader arguments)
{
    struct amqp_error err = {.code = read_u16(&arguments)};
    struct bytes text = read_short_string(&arguments);
    snprintf(err.text, sizeof err.text, "%.*s", BYTES_FORMAT(text));
    return err;
}

void condition_set(pn_condition_t *condition, const struct amqp_error *err)
{
    static const struct {
        uint16_t code;
        const char *name;
    } CONDITIONS[] = {
        {AMQP_REDIRECT, "amqp:connection:redirect"},
        {AMQP_CONTENT_TOO_LARGE, "amqp:link:message-size-exceeded"},
        {AMQP_NO_CONSUMERS, "amqp:link:detach-forced"},
        {AMQP_CONNECTION_FORCED, "amqp:connection:forced"},
        {AMQP_INVALID_PATH, "amqp:invalid-field"},
        {AMQP_ACCESS_REFUSED, "amqp:unauthorized-access"},
        {AMQP_NOT_FOUND, "amqp:not-found"},
        {AMQP_RESOURCE_LOCKED, "amqp:resource-locked"},
        {AMQP_PRECONDITION_FAILED, "amqp:precondition-failed"},
        {AMQP_FRAME_ERROR, "amqp:decode-error"},
        {AMQP_RESOURCE_ERROR, "amqp:resource-limit-exceeded"},
        {AMQP_NOT_IMPLEMENTED, "amqp:not-implemented"},
    };
    pn_condition_set_name(condition, "amqp:not-allowed");
    for (size_t i = 0; i < ARRAY_LEN(CONDITIONS); i++)
        if (CONDITIONS[i].code == err->code)
            pn_condition_set_name(condition, CONDITIONS[i].name);
    pn_condition_set_description(condition, amqp_error_reason(err));
}
