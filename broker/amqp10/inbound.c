/* From the sections of AMQP 1.0 to a stored message. */
#include "broker/amqp10/address.h"
#include "broker/amqp10/conversion.h"
#include "proto/frame.h"
#include "proto/properties.h"

enum { ID_TEXT_SIZE = sizeof UUID_PREFIX + 36, JMS_TOPIC = 1, JMS_TEMPORARY_TOPIC = 3 };

/* A message under way. Its properties borrow from the texts. */
struct draft {
    struct conversion *room;
    struct inbound *out;
    struct properties properties;
    char expiration[24], message_id[ID_TEXT_SIZE], correlation_id[ID_TEXT_SIZE];
    struct name reply_to;
    struct bytes annotations;
    const uint8_t *unkept; /* The start of what is in neither room->sections nor the body. */
    size_t pieces;         /* Of the body. */
};

void conversion_free(struct conversion *room)
{
    writer_free(&room->headers);
    writer_free(&room->sections);
    writer_free(&room->body);
    writer_free(&room->content_header);
}

static bool is_name(const struct value *key)
{
    return value_is_text(key) && key->data.len <= UINT8_MAX && amqp_text_is_valid(key->data);
}

static void write_number(struct writer *w, enum field_type type, uint64_t number, size_t width)
{
    uint8_t wide[8];
    store_be64(wide, number);
    write_u8(w, type);
    write_bytes(w, (struct bytes){wide + sizeof wide - width, width});
}

/* NOLINTBEGIN(misc-no-recursion): a valid value has a bounded depth. */
static void write_compound(struct writer *w, const struct value *value)
{
    write_u8(w, value->type == VALUE_MAP ? FIELD_TABLE : FIELD_ARRAY);
    size_t start = table_begin(w);
    if (value->type == VALUE_MAP)
        inbound_write_table(w, value);
    for (struct items items = items_of(value); value->type != VALUE_MAP && items.left > 0;) {
        struct value item = items_next(&items);
        inbound_write_field(w, nullptr, &item);
    }
    table_end(w, start);
}

void inbound_write_field(struct writer *w, const struct bytes *name, const struct value *value)
{
    static const struct {
        uint8_t type, width;
    } NUMBERS[UINT8_MAX + 1] = {
        [VALUE_BOOL] = {FIELD_BOOL, 1},     [VALUE_UBYTE] = {FIELD_UINT8, 1},
        [VALUE_BYTE] = {FIELD_INT8, 1},     [VALUE_USHORT] = {FIELD_UINT16, 2},
        [VALUE_SHORT] = {FIELD_INT16, 2},   [VALUE_UINT] = {FIELD_UINT32, 4},
        [VALUE_INT] = {FIELD_INT32, 4},     [VALUE_ULONG] = {FIELD_INT64, 8},
        [VALUE_LONG] = {FIELD_INT64, 8},    [VALUE_FLOAT] = {FIELD_FLOAT, 4},
        [VALUE_DOUBLE] = {FIELD_DOUBLE, 8},
    };
    if (name)
        write_short_string(w, *name);
    if (NUMBERS[value->type].type) {
        write_number(w, NUMBERS[value->type].type, value->number, NUMBERS[value->type].width);
    } else if (value->type == VALUE_TIMESTAMP) {
        write_number(w, FIELD_TIMESTAMP, (uint64_t)MAX((int64_t)value->number, 0) / 1000, 8);
    } else if (value_is_compound(value)) {
        write_compound(w, value);
    } else if (value_is_text(value) || value->type == VALUE_BINARY) {
        write_u8(w, value->type == VALUE_BINARY ? FIELD_BINARY : FIELD_STRING);
        write_long_string(w, value->data);
    } else {
        write_u8(w, FIELD_VOID);
    }
}

void inbound_write_table(struct writer *w, const struct value *map)
{
    for (struct items items = items_of(map); items.left > 0;) {
        struct value key = items_next(&items), value = items_next(&items);
        if (is_name(&key))
            inbound_write_field(w, &key.data, &value);
    }
}
/* NOLINTEND(misc-no-recursion) */

static void set_text(struct draft *d, enum property_flag flag, struct bytes *to, struct bytes text)
{
    d->properties.flags |= flag;
    *to = text;
}

static void take_text(struct draft *d, enum property_flag flag, struct bytes *to, struct value from)
{
    if (is_name(&from))
        set_text(d, flag, to, from.data);
}

static struct bytes format_number(char *text, size_t size, uint64_t number)
{
    size_t start = size;
    do
        text[--start] = (char)('0' + number % 10);
    while (number /= 10);
    return (struct bytes){(const uint8_t *)text + start, size - start};
}

static struct bytes format_uuid(char text[ID_TEXT_SIZE], struct bytes uuid)
{
    static const char DIGITS[] = "0123456789abcdef";
    char *to = stpcpy(text, UUID_PREFIX);
    for (size_t i = 0; i < uuid.len; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *to++ = '-';
        *to++ = DIGITS[uuid.ptr[i] >> 4];
        *to++ = DIGITS[uuid.ptr[i] & 0xF];
    }
    return (struct bytes){(const uint8_t *)text, (size_t)(to - text)};
}

/* One that cannot be a short string goes in a header. */
static void take_id(struct draft *d, enum property_flag flag, struct bytes *to, struct value id)
{
    bool is_own = flag == PROPERTY_MESSAGE_ID;
    char *text = is_own ? d->message_id : d->correlation_id;
    struct bytes header = bytes_of_string(is_own ? "x-message-id" : "x-correlation-id");
    if (id.type == VALUE_UUID)
        set_text(d, flag, to, format_uuid(text, id.data));
    else if (id.type == VALUE_ULONG)
        set_text(d, flag, to, format_number(text, ID_TEXT_SIZE, id.number));
    else if (is_name(&id))
        set_text(d, flag, to, id.data);
    else if (id.type != VALUE_NULL)
        inbound_write_field(&d->room->headers, &header, &id);
}

static void take_header(struct draft *d, const struct value *section)
{
    struct properties *p = &d->properties;
    struct items items = items_of(section);
    struct value durable = items_next(&items), priority = items_next(&items);
    struct value ttl = items_next(&items);
    p->flags |= (durable.type == VALUE_BOOL ? PROPERTY_DELIVERY_MODE : 0) |
                (priority.type == VALUE_UBYTE ? PROPERTY_PRIORITY : 0);
    p->delivery_mode = durable.number ? 2 : 1;
    p->priority = (uint8_t)priority.number;
    if (ttl.type == VALUE_UINT)
        set_text(d, PROPERTY_EXPIRATION, &p->expiration,
                 format_number(d->expiration, sizeof d->expiration, ttl.number));
}

static void take_annotations(struct draft *d, const struct value *section)
{
    d->annotations = section->raw;
    for (struct items items = items_of(section); items.left > 0;) {
        struct value key = items_next(&items), value = items_next(&items);
        if (bytes_is(key.data, "x-opt-jms-dest"))
            d->out->is_for_topic = value.number == JMS_TOPIC || value.number == JMS_TEMPORARY_TOPIC;
        if (bytes_is(key.data, "x-basic-type"))
            take_text(d, PROPERTY_TYPE, &d->properties.type, value);
        else if (bytes_is(key.data, "x-cc"))
            inbound_write_field(&d->room->headers, &BYTES_LITERAL("CC"), &value);
        else if (is_name(&key) && bytes_has_prefix(key.data, BYTES_LITERAL("x-")))
            inbound_write_field(&d->room->headers, &key.data, &value);
    }
}

static enum status take_properties(struct draft *d, const struct value *section,
                                   struct amqp_error *err)
{
    struct properties *p = &d->properties;
    struct items items = items_of(section);
    take_id(d, PROPERTY_MESSAGE_ID, &p->message_id, items_next(&items));
    /* Whatever consumers will see as the user has to be checked, so none may be dropped. */
    struct value user = items_next(&items);
    if (user.data.len > UINT8_MAX)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "user-id is longer than %d bytes", UINT8_MAX);
    if (user.data.len > 0)
        set_text(d, PROPERTY_USER_ID, &p->user_id, user.data);
    d->out->to = items_next(&items);
    d->out->subject = items_next(&items);
    struct value reply_to = items_next(&items);
    if (bytes_has_prefix(reply_to.data, BYTES_LITERAL(QUEUES_PREFIX)) &&
        name_unescape(&d->reply_to, bytes_from(reply_to.data, strlen(QUEUES_PREFIX))))
        reply_to.data = name_bytes(&d->reply_to);
    take_text(d, PROPERTY_REPLY_TO, &p->reply_to, reply_to);
    take_id(d, PROPERTY_CORRELATION_ID, &p->correlation_id, items_next(&items));
    take_text(d, PROPERTY_CONTENT_TYPE, &p->content_type, items_next(&items));
    take_text(d, PROPERTY_CONTENT_ENCODING, &p->content_encoding, items_next(&items));
    items_next(&items); /* absolute-expiry-time */
    struct value created = items_next(&items);
    if (created.type == VALUE_TIMESTAMP && (int64_t)created.number >= 0) {
        p->flags |= PROPERTY_TIMESTAMP;
        p->timestamp = created.number / 1000;
    }
    take_text(d, PROPERTY_APP_ID, &p->app_id, items_next(&items));
    return ST_OK;
}

static void take_application_properties(struct draft *d, const struct value *section)
{
    for (struct items items = items_of(section); items.left > 0;) {
        struct value key = items_next(&items), value = items_next(&items);
        /* As headers, these two would route the message. */
        if (is_name(&key) && !bytes_is(key.data, "CC") && !bytes_is(key.data, "BCC"))
            inbound_write_field(&d->room->headers, &key.data, &value);
    }
}

/* Keeps all that comes before `piece`, which becomes part of the body. */
static void keep_up_to(struct draft *d, struct bytes piece)
{
    struct writer *sections = &d->room->sections;
    if (sections->len == 0)
        write_long_string(sections, d->annotations);
    write_long_string(sections, (struct bytes){d->unkept, (size_t)(piece.ptr - d->unkept)});
    write_u32(sections, (uint32_t)piece.len);
    d->unkept = piece.ptr + piece.len;
}

static void take_body(struct draft *d, const struct value *section)
{
    struct bytes piece = section->descriptor == SECTION_DATA ? section->data : section->raw;
    if (section->descriptor != SECTION_DATA)
        set_text(d, PROPERTY_TYPE, &d->properties.type, BYTES_LITERAL(ENCODED_BODY_TYPE));
    keep_up_to(d, piece);
    if (++d->pieces == 2)
        write_bytes(&d->room->body, d->out->body);
    if (d->pieces >= 2)
        write_bytes(&d->room->body, piece);
    d->out->body = d->pieces == 1 ? piece : writer_bytes(&d->room->body);
}

static bool is_body(uint8_t descriptor)
{
    return descriptor >= SECTION_DATA && descriptor <= SECTION_VALUE;
}

static bool may_follow(const struct value *section, uint8_t last)
{
    static const uint8_t TYPES[] = {VALUE_LIST,   VALUE_MAP,  VALUE_MAP, VALUE_LIST, VALUE_MAP,
                                    VALUE_BINARY, VALUE_LIST, 0,         VALUE_MAP};
    uint8_t kind = section->descriptor;
    if (kind < SECTION_HEADER || kind > SECTION_FOOTER)
        return false;
    uint8_t type = TYPES[kind - SECTION_HEADER];
    if (type && section->type != type && (section->type != VALUE_NULL || is_body(kind)))
        return false;
    return is_body(kind) && is_body(last) ? kind == last && kind != SECTION_VALUE : kind > last;
}

static enum status check_size(size_t metadata_bytes, struct amqp_error *err)
{
    if (metadata_bytes <= MAX_METADATA_BYTES)
        return ST_OK;
    return amqp_refuse(err, AMQP_CONTENT_TOO_LARGE,
                       "the message has more than %d KiB besides its body",
                       MAX_METADATA_BYTES / KIB);
}

static enum status take_section(struct draft *d, const struct value *section,
                                struct amqp_error *err)
{
    uint8_t kind = section->descriptor;
    if (check_size(is_body(kind) ? d->room->sections.len : section->raw.len, err) != ST_OK)
        return ST_REFUSED;
    if (!is_body(kind) && !value_is_valid(section, TABLE_DEPTH_MAX - 1))
        return amqp_refuse(err, AMQP_FRAME_ERROR,
                           "section 0x%02x is malformed, or nested more than %d deep", kind,
                           TABLE_DEPTH_MAX - 1);
    if (kind < SECTION_PROPERTIES)
        d->unkept = section->raw.ptr + section->raw.len;
    if (is_body(kind))
        take_body(d, section);
    else if (kind == SECTION_HEADER)
        take_header(d, section);
    else if (kind == SECTION_ANNOTATIONS)
        take_annotations(d, section);
    else if (kind == SECTION_PROPERTIES)
        return take_properties(d, section, err);
    else if (kind == SECTION_APPLICATION_PROPERTIES)
        take_application_properties(d, section);
    return ST_OK;
}

static void write_content_header(struct draft *d)
{
    struct conversion *room = d->room;
    struct properties *p = &d->properties;
    p->flags |= PROPERTY_SECTIONS | (room->headers.len ? PROPERTY_HEADERS : 0);
    p->headers = writer_bytes(&room->headers);
    p->sections = writer_bytes(&room->sections);
    uint8_t *to = writer_extend(&room->content_header, CONTENT_HEADER_SIZE);
    store_be64(store_be16(store_be16(to, CONTENT_CLASS_BASIC), 0), d->out->body.len);
    properties_write(&room->content_header, p);
    d->out->content_header = writer_bytes(&room->content_header);
}

enum status inbound_convert(struct conversion *room, struct bytes encoded, struct inbound *out,
                            struct amqp_error *err)
{
    if (encoded.len == 0)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "the message has no sections");
    room->headers.len = room->sections.len = room->content_header.len = 0;
    room->body.len = 0;
    *out = (struct inbound){.to.type = VALUE_NULL, .subject.type = VALUE_NULL};
    struct draft d = {.room = room, .out = out, .unkept = encoded.ptr};
    struct reader r = {.rest = encoded};
    for (uint8_t last = 0; r.rest.len > 0;) {
        size_t at = encoded.len - r.rest.len;
        struct value section = value_read(&r);
        if (!may_follow(&section, last))
            return amqp_refuse(err, AMQP_FRAME_ERROR,
                               "the message has a malformed or misplaced section at byte %zu", at);
        last = section.descriptor;
        if (take_section(&d, &section, err) != ST_OK)
            return ST_REFUSED;
    }
    if (d.pieces == 0 || d.unkept < encoded.ptr + encoded.len)
        keep_up_to(&d, bytes_from(encoded, encoded.len));
    if (check_size(MAX(room->sections.len, room->headers.len), err) != ST_OK)
        return ST_REFUSED;
    write_content_header(&d);
    return ST_OK;
}
