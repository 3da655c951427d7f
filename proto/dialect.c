#include "proto/dialect.h"

#include "proto/table.h"

#include <stdio.h>

enum {
    REDIRECT_0_9 = METHOD_ID(CLASS_CONNECTION, 42),
    REDIRECT_0_8 = METHOD_ID(CLASS_CONNECTION, 50),
    /* In 0-8, connection.close and close-ok are numbered this much higher. */
    CLOSE_SHIFT = 10,
};

bool dialect_of_header(struct bytes header, enum dialect *out)
{
    if (bytes_equal(header, BYTES_LITERAL("AMQP\x00\x00\x09\x01")))
        *out = DIALECT_0_9_1;
    else if (bytes_equal(header, BYTES_LITERAL("AMQP\x01\x01\x00\x09")))
        *out = DIALECT_0_9;
    else if (bytes_equal(header, BYTES_LITERAL("AMQP\x01\x01\x08\x00")) ||
             bytes_equal(header, BYTES_LITERAL("AMQP\x01\x01\x09\x01"))) /* As amqplib spells it. */
        *out = DIALECT_0_8;
    else
        return false;
    return true;
}

const char *dialect_name(enum dialect dialect)
{
    static const char *const NAMES[] = {"AMQP 0-9-1", "AMQP 0-9", "AMQP 0-8"};
    return NAMES[dialect];
}

uint16_t dialect_version(enum dialect dialect)
{
    return dialect == DIALECT_0_8 ? 0x0800 : 0x0009;
}

struct bytes dialect_upgrade_method(struct bytes payload, struct writer *scratch)
{
    uint32_t id = method_peek_id(payload);
    bool closes = id == CONNECTION_CLOSE + CLOSE_SHIFT || id == CONNECTION_CLOSE_OK + CLOSE_SHIFT;
    if (!closes && id != BASIC_CONSUME)
        return payload;
    scratch->len = 0;
    write_u32(scratch, closes ? id - CLOSE_SHIFT : id);
    write_bytes(scratch, bytes_from(payload, METHOD_ID_SIZE));
    if (id == BASIC_CONSUME)
        write_u32(scratch, 0); /* It has no arguments yet. */
    return writer_bytes(scratch);
}

void dialect_renumber_close(enum dialect dialect, struct writer *w, size_t start)
{
    uint8_t *id = w->data + start + FRAME_HEADER_SIZE;
    if (dialect == DIALECT_0_8)
        store_be32(id, load_be32(id) + CLOSE_SHIFT);
}

void dialect_write_channel_open_ok(enum dialect dialect, struct writer *w, uint16_t channel)
{
    if (dialect == DIALECT_0_8)
        method_write_empty(w, channel, CHANNEL_OPEN_OK);
    else
        store_be32(method_extend(w, channel, CHANNEL_OPEN_OK, 4), 0);
}

void dialect_write_redirect(enum dialect dialect, struct writer *w, struct bytes host,
                            struct bytes known_hosts)
{
    uint8_t *to = frame_extend(w, FRAME_METHOD, 0, METHOD_ID_SIZE + 2 + host.len + known_hosts.len);
    to = store_be32(to, dialect == DIALECT_0_8 ? REDIRECT_0_8 : REDIRECT_0_9);
    store_short_string(store_short_string(to, host), known_hosts);
}

static void narrow_field(struct writer *w, struct field field);

static void narrow_array(struct writer *w, struct bytes array)
{
    struct field element;
    for (uint32_t index = 0; table_array_next(&array, &element); index++) {
        char name[16];
        snprintf(name, sizeof name, "%u", index);
        element.name = bytes_of_string(name);
        narrow_field(w, element);
    }
}

static void narrow_nested(struct writer *w, const struct field *field)
{
    write_short_string(w, field->name);
    write_u8(w, FIELD_TABLE);
    size_t start = table_begin(w);
    if (field->type == FIELD_TABLE)
        dialect_narrow_table(w, field->value);
    else
        narrow_array(w, field->value);
    table_end(w, start);
}

static void narrow_field(struct writer *w, struct field field)
{
    int64_t integer = 0;
    bool flag = false;
    uint8_t narrow[4];
    struct field_text text;
    if (field.type == FIELD_TABLE || field.type == FIELD_ARRAY) {
        narrow_nested(w, &field);
        return;
    }
    if (field_bool(&field, &flag) ||
        (field_integer(&field, &integer) && integer >= INT32_MIN && integer <= INT32_MAX)) {
        store_be32(narrow, (uint32_t)(integer + flag));
        field = (struct field){field.name, FIELD_INT32, {narrow, sizeof narrow}};
    } else if (field_integer(&field, &integer) || field_real(&field, &(double){})) {
        text = field_format(&field);
        field = (struct field){field.name, FIELD_STRING, bytes_of_string(text.text)};
    } else if (field.type == FIELD_BINARY) {
        field.type = FIELD_STRING;
    }
    if (field.type != FIELD_VOID)
        table_write_field(w, &field);
}

void dialect_narrow_table(struct writer *w, struct bytes table)
{
    struct field field;
    while (table_next(&table, &field))
        narrow_field(w, field);
}
