#include "broker/amqp10/address.h"

#include <ctype.h>
#include <openssl/crypto.h>

#define EXCHANGES_PREFIX "/exchanges/"

/* The first two are RabbitMQ 4's. The others are older, and their names are not escaped. */
static const struct form {
    const char *prefix;
    const char *exchange; /* nullptr if the address names it. */
    bool is_escaped, is_made_on_demand;
} FORMS[] = {
    {QUEUES_PREFIX, "", true, false},      {EXCHANGES_PREFIX, nullptr, true, false},
    {"/queue/", "", false, true},          {"/amq/queue/", "", false, false},
    {"/exchange/", nullptr, false, false}, {"/topic/", TOPIC_EXCHANGE, false, false},
};

bool name_set(struct name *name, struct bytes text)
{
    if (text.len > sizeof name->text)
        return false;
    name->len = (uint8_t)text.len;
    bytes_store(name->text, text);
    return true;
}

static bool is_one_line(const struct name *name)
{
    for (size_t i = 0; i < name->len; i++)
        if (name->text[i] == '\r' || name->text[i] == '\n')
            return false;
    return amqp_text_is_valid(name_bytes(name));
}

bool name_unescape(struct name *name, struct bytes escaped)
{
    struct reader r = {.rest = escaped};
    for (name->len = 0; r.rest.len > 0 && name->len < sizeof name->text; name->len++) {
        int byte = read_u8(&r);
        if (byte == '%') {
            int high = OPENSSL_hexchar2int(read_u8(&r)), low = OPENSSL_hexchar2int(read_u8(&r));
            if (high < 0 || low < 0)
                return false;
            byte = high << 4 | low;
        }
        name->text[name->len] = (uint8_t)byte;
    }
    return r.rest.len == 0 && is_one_line(name);
}

static bool take_name(struct name *name, struct bytes text, const struct form *form)
{
    return form->is_escaped ? name_unescape(name, text) : name_set(name, text) && is_one_line(name);
}

static bool parse_form(struct bytes rest, const struct form *form, struct destination_name *out)
{
    out->is_made_on_demand = form->is_made_on_demand;
    if (form->exchange)
        return name_set(&out->exchange, bytes_of_string(form->exchange)) &&
               take_name(&out->key, rest, form) && out->key.len > 0;
    const uint8_t *slash = memchr(rest.ptr, '/', rest.len);
    size_t len = slash ? (size_t)(slash - rest.ptr) : rest.len;
    return len > 0 && take_name(&out->exchange, bytes_slice(rest, 0, len), form) &&
           take_name(&out->key, bytes_from(rest, MIN(len + 1, rest.len)), form);
}

enum status address_parse(struct bytes text, bool is_topic, struct destination_name *out,
                          struct amqp_error *err)
{
    const struct form bare = {"", is_topic ? TOPIC_EXCHANGE : "", false, !is_topic};
    const struct form *form = bytes_has_prefix(text, BYTES_LITERAL("/")) ? nullptr : &bare;
    for (size_t i = 0; !form && i < ARRAY_LEN(FORMS); i++)
        if (bytes_has_prefix(text, bytes_of_string(FORMS[i].prefix)))
            form = &FORMS[i];
    if (form && parse_form(bytes_from(text, strlen(form->prefix)), form, out))
        return ST_OK;
    return amqp_refuse(err, AMQP_INVALID_PATH,
                       "an address is /queues/NAME, /exchanges/NAME or /exchanges/NAME/KEY, with "
                       "percent-encoded names of at most 255 bytes, or a bare name; not '%.*s'",
                       BYTES_FORMAT(text));
}

static void write_escaped(struct writer *w, struct bytes name)
{
    static const char DIGITS[] = "0123456789ABCDEF";
    for (size_t i = 0; i < name.len; i++) {
        uint8_t byte = name.ptr[i];
        if (isalnum(byte) || (byte && strchr("-._~", byte))) {
            write_u8(w, byte);
        } else {
            write_u8(w, '%');
            write_u8(w, DIGITS[byte >> 4]);
            write_u8(w, DIGITS[byte & 0xF]);
        }
    }
}

void address_write(struct writer *w, struct bytes exchange, struct bytes key)
{
    write_bytes(w, bytes_of_string(exchange.len ? EXCHANGES_PREFIX : QUEUES_PREFIX));
    write_escaped(w, exchange);
    if (exchange.len && key.len)
        write_u8(w, '/');
    write_escaped(w, key);
}
