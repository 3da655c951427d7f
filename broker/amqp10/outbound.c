/* From a stored message to the sections of AMQP 1.0. */
#include "broker/amqp10/address.h"
#include "broker/amqp10/conversion.h"
#include "proto/properties.h"

#include <openssl/crypto.h>

enum { UUID_SIZE = 16, UUID_TEXT_SIZE = 36 };

/* A map under way. */
struct map {
    struct writer *w;
    size_t start;
    uint32_t count;
};

static struct map map_begin(struct writer *w)
{
    return (struct map){w, value_begin(w, VALUE_MAP), 0};
}

/* Returns where to write the value. */
static struct writer *map_add(struct map *map, enum value_type key_type, struct bytes key)
{
    map->count += 2;
    value_write_bytes(map->w, key_type, key);
    return map->w;
}

#define MAP_ADD(map, symbol) map_add(map, VALUE_SYMBOL, BYTES_LITERAL(symbol))

static void map_end(const struct map *map)
{
    value_end(map->w, map->start, map->count);
}

/* The strings of 0-9-1 can be any bytes. */
static void write_text(struct writer *w, struct bytes text)
{
    value_write_bytes(w, amqp_text_is_valid(text) ? VALUE_STRING : VALUE_BINARY, text);
}

static void write_optional(struct writer *w, bool is_present, enum value_type type, uint64_t number)
{
    value_write_number(w, is_present ? type : VALUE_NULL, number);
}

static void write_optional_bytes(struct writer *w, bool is_present, enum value_type type,
                                 struct bytes data)
{
    if (is_present && (type == VALUE_BINARY || amqp_text_is_valid(data)))
        value_write_bytes(w, type, data);
    else
        write_u8(w, VALUE_NULL);
}

/* NOLINTNEXTLINE(misc-no-recursion): a valid table has a bounded depth. */
static void write_field(struct writer *w, const struct field *field)
{
    static const uint8_t NUMBERS[UINT8_MAX + 1] = {
        [FIELD_INT8] = VALUE_BYTE,     [FIELD_UINT8] = VALUE_UBYTE,     [FIELD_INT16] = VALUE_SHORT,
        [FIELD_UINT16] = VALUE_USHORT, [FIELD_INT32] = VALUE_INT,       [FIELD_UINT32] = VALUE_UINT,
        [FIELD_INT64] = VALUE_LONG,    [FIELD_INT64_SPEC] = VALUE_LONG, [FIELD_FLOAT] = VALUE_FLOAT,
        [FIELD_DOUBLE] = VALUE_DOUBLE,
    };
    struct field item;
    uint64_t seconds;
    bool flag;
    if (NUMBERS[field->type]) {
        write_u8(w, NUMBERS[field->type]);
        write_bytes(w, field->value);
    } else if (field_bool(field, &flag)) {
        value_write_number(w, VALUE_BOOL, flag);
    } else if (field_timestamp(field, &seconds)) {
        value_write_number(w, VALUE_TIMESTAMP, seconds * 1000);
    } else if (field->type == FIELD_STRING) {
        write_text(w, field->value);
    } else if (field->type == FIELD_BINARY) {
        value_write_bytes(w, VALUE_BINARY, field->value);
    } else if (field->type == FIELD_TABLE) {
        struct map map = map_begin(w);
        for (struct bytes rest = field->value; table_next(&rest, &item);)
            write_field(map_add(&map, VALUE_STRING, item.name), &item);
        map_end(&map);
    } else if (field->type == FIELD_ARRAY) {
        size_t start = value_begin(w, VALUE_LIST);
        uint32_t count = 0;
        for (struct bytes rest = field->value; table_array_next(&rest, &item); count++)
            write_field(w, &item);
        value_end(w, start, count);
    } else {
        write_u8(w, VALUE_NULL);
    }
}

/* An expiration was checked when it was published: it is digits, perhaps after a sign. */
static uint32_t ttl_of(struct bytes expiration)
{
    uint64_t ttl_ms = 0;
    for (size_t i = 0; i < expiration.len; i++)
        if (expiration.ptr[i] >= '0')
            ttl_ms = MIN(10 * ttl_ms + (expiration.ptr[i] - '0'), UINT32_MAX);
    return (uint32_t)ttl_ms;
}

static void write_header(struct writer *w, const struct properties *p, uint32_t returns)
{
    value_write_descriptor(w, SECTION_HEADER);
    size_t start = value_begin(w, VALUE_LIST);
    value_write_number(w, VALUE_BOOL, p->delivery_mode == 2);
    write_optional(w, p->flags & PROPERTY_PRIORITY, VALUE_UBYTE, p->priority);
    write_optional(w, p->flags & PROPERTY_EXPIRATION, VALUE_UINT, ttl_of(p->expiration));
    value_write_number(w, VALUE_BOOL, returns == 0);
    write_optional(w, returns > 0, VALUE_UINT, returns);
    value_end(w, start, 5);
}

/* An array of maps, which share one constructor. */
static void write_deaths(struct writer *w, struct bytes history)
{
    size_t start = value_begin(w, VALUE_ARRAY);
    uint32_t count = 0;
    struct field death, field;
    write_u8(w, VALUE_MAP);
    while (table_array_next(&history, &death)) {
        if (death.type != FIELD_TABLE)
            continue;
        write_u64(w, 0);
        struct map map = {w, w->len - sizeof(uint32_t), 0};
        while (table_next(&death.value, &field))
            write_field(bytes_is(field.name, "time") ? MAP_ADD(&map, "last-time")
                                                     : map_add(&map, VALUE_SYMBOL, field.name),
                        &field);
        map_end(&map);
        count++;
    }
    value_end(w, start, count);
}

static bool is_about_death(struct bytes name)
{
    return bytes_is(name, "x-death") || bytes_is(name, "x-opt-deaths") ||
           bytes_has_prefix(name, BYTES_LITERAL("x-first-death-")) ||
           bytes_has_prefix(name, BYTES_LITERAL("x-last-death-"));
}

static bool is_set_on_delivery(struct bytes name)
{
    return bytes_is(name, "x-exchange") || bytes_is(name, "x-routing-key") ||
           bytes_is(name, "x-stream-offset");
}

static bool is_annotation(struct bytes name)
{
    return bytes_has_prefix(name, BYTES_LITERAL("x-"));
}

static void annotate_from_headers(struct map *map, struct bytes headers, bool only_deaths)
{
    struct field field;
    while (table_next(&headers, &field)) {
        if ((only_deaths && !is_about_death(field.name)) || bytes_is(field.name, "x-opt-deaths"))
            continue;
        if (bytes_is(field.name, "x-death") && field.type == FIELD_ARRAY)
            write_deaths(MAP_ADD(map, "x-opt-deaths"), field.value);
        else if (bytes_is(field.name, "CC"))
            write_field(MAP_ADD(map, "x-cc"), &field);
        else if (is_annotation(field.name) && !is_set_on_delivery(field.name))
            write_field(map_add(map, VALUE_SYMBOL, field.name), &field);
    }
}

static void annotate_as_published(struct map *map, struct bytes section, bool has_died)
{
    struct value annotations = value_read(&(struct reader){.rest = section});
    for (struct items items = items_of(&annotations); items.left > 0;) {
        struct value key = items_next(&items), value = items_next(&items);
        if (is_set_on_delivery(key.data) || (has_died && is_about_death(key.data)))
            continue;
        write_bytes(map->w, key.raw);
        write_bytes(map->w, value.raw);
        map->count += 2;
    }
}

static bool parse_uuid(struct bytes text, uint8_t uuid[UUID_SIZE])
{
    if (text.len != strlen(UUID_PREFIX) + UUID_TEXT_SIZE ||
        !bytes_has_prefix(text, BYTES_LITERAL(UUID_PREFIX)))
        return false;
    const uint8_t *from = text.ptr + strlen(UUID_PREFIX);
    for (size_t i = 0; i < UUID_SIZE; i++, from += 2) {
        if ((i == 4 || i == 6 || i == 8 || i == 10) && *from++ != '-')
            return false;
        int high = OPENSSL_hexchar2int(from[0]), low = OPENSSL_hexchar2int(from[1]);
        if (high < 0 || low < 0)
            return false;
        uuid[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

static void write_id(struct writer *w, bool is_present, struct bytes id)
{
    uint8_t uuid[UUID_SIZE];
    if (!is_present)
        write_u8(w, VALUE_NULL);
    else if (parse_uuid(id, uuid))
        value_write_bytes(w, VALUE_UUID, (struct bytes){uuid, sizeof uuid});
    else
        write_text(w, id);
}

static void write_reply_to(struct writer *w, struct bytes queue)
{
    write_u8(w, queue.len ? VALUE_STRING : VALUE_NULL);
    if (queue.len == 0)
        return;
    size_t start = table_begin(w);
    address_write(w, (struct bytes){}, queue);
    table_end(w, start);
}

static void write_properties(struct writer *w, const struct properties *p)
{
    value_write_descriptor(w, SECTION_PROPERTIES);
    size_t start = value_begin(w, VALUE_LIST);
    write_id(w, p->flags & PROPERTY_MESSAGE_ID, p->message_id);
    write_optional_bytes(w, p->flags & PROPERTY_USER_ID, VALUE_BINARY, p->user_id);
    write_u8(w, VALUE_NULL); /* to */
    write_u8(w, VALUE_NULL); /* subject */
    write_reply_to(w, p->reply_to);
    write_id(w, p->flags & PROPERTY_CORRELATION_ID, p->correlation_id);
    write_optional_bytes(w, p->flags & PROPERTY_CONTENT_TYPE, VALUE_SYMBOL, p->content_type);
    write_optional_bytes(w, p->flags & PROPERTY_CONTENT_ENCODING, VALUE_SYMBOL,
                         p->content_encoding);
    write_u8(w, VALUE_NULL); /* absolute-expiry-time */
    write_optional(w, p->flags & PROPERTY_TIMESTAMP, VALUE_TIMESTAMP, p->timestamp * 1000);
    write_optional_bytes(w, p->flags & PROPERTY_APP_ID, VALUE_STRING, p->app_id);
    value_end(w, start, 11);
}

/* They can have only simple types. */
static void write_application_properties(struct writer *w, struct bytes headers)
{
    size_t before = w->len;
    value_write_descriptor(w, SECTION_APPLICATION_PROPERTIES);
    struct map map = map_begin(w);
    struct field field;
    while (table_next(&headers, &field))
        if (!is_annotation(field.name) && field.type != FIELD_TABLE && field.type != FIELD_ARRAY &&
            amqp_text_is_valid(field.name))
            write_field(map_add(&map, VALUE_STRING, field.name), &field);
    map_end(&map);
    if (map.count == 0)
        w->len = before;
}

/* No other section may come from a body: one could name another user. */
static bool is_encoded_body(struct bytes body)
{
    struct reader r = {.rest = body};
    uint8_t kind;
    do
        kind = value_read(&r).descriptor;
    while (kind >= SECTION_DATA && kind <= SECTION_FOOTER && r.rest.len > 0);
    return kind >= SECTION_DATA && kind <= SECTION_FOOTER;
}

static void write_converted(struct writer *w, const struct properties *p, struct bytes body)
{
    write_properties(w, p);
    write_application_properties(w, p->headers);
    if (bytes_is(p->type, ENCODED_BODY_TYPE) && is_encoded_body(body)) {
        write_bytes(w, body);
    } else {
        value_write_descriptor(w, SECTION_DATA);
        value_write_bytes(w, VALUE_BINARY, body);
    }
}

void outbound_write(struct writer *w, const struct message *message, uint32_t returns,
                    const uint64_t *stream_offset)
{
    struct properties p = properties_load(message->properties);
    struct reader kept = {.rest = p.sections}, body = {.rest = message->body};
    bool is_native = p.flags & PROPERTY_SECTIONS;
    write_header(w, &p, returns);

    value_write_descriptor(w, SECTION_ANNOTATIONS);
    struct map map = map_begin(w);
    write_text(MAP_ADD(&map, "x-exchange"), message->exchange);
    write_text(MAP_ADD(&map, "x-routing-key"), message->routing_key);
    if (stream_offset)
        value_write_number(MAP_ADD(&map, "x-stream-offset"), VALUE_LONG, *stream_offset);
    if (is_native)
        annotate_as_published(&map, read_long_string(&kept), message->deaths > 0);
    if (!is_native || message->deaths > 0)
        annotate_from_headers(&map, p.headers, is_native);
    if (!is_native && (p.flags & PROPERTY_TYPE) && !bytes_is(p.type, ENCODED_BODY_TYPE))
        write_text(MAP_ADD(&map, "x-basic-type"), p.type);
    map_end(&map);

    if (!is_native)
        write_converted(w, &p, message->body);
    while (kept.rest.len > 0) {
        write_bytes(w, read_long_string(&kept));
        write_bytes(w, read_bytes(&body, read_u32(&kept)));
    }
}
