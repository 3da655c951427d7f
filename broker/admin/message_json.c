#include "broker/admin/message_json.h"

#include "broker/base64.h"
#include "proto/properties.h"

#define TEXT_PROPERTY(FLAG, field) {#field, PROPERTY_##FLAG, offsetof(struct properties, field)}

static const struct text_property {
    const char *name;
    uint16_t flag;
    size_t offset;
} TEXT_PROPERTIES[] = {
    TEXT_PROPERTY(CONTENT_TYPE, content_type),
    TEXT_PROPERTY(CONTENT_ENCODING, content_encoding),
    TEXT_PROPERTY(CORRELATION_ID, correlation_id),
    TEXT_PROPERTY(REPLY_TO, reply_to),
    TEXT_PROPERTY(EXPIRATION, expiration),
    TEXT_PROPERTY(MESSAGE_ID, message_id),
    TEXT_PROPERTY(TYPE, type),
    TEXT_PROPERTY(USER_ID, user_id),
    TEXT_PROPERTY(APP_ID, app_id),
    TEXT_PROPERTY(CLUSTER_ID, cluster_id),
};

static struct bytes *text_in(struct properties *properties, const struct text_property *text)
{
    return (struct bytes *)((char *)properties + text->offset);
}

static json_t *json_of_properties(struct properties p)
{
    json_t *object = json_object();
    for (size_t i = 0; i < ARRAY_LEN(TEXT_PROPERTIES); i++)
        if (p.flags & TEXT_PROPERTIES[i].flag)
            json_object_set_new(object, TEXT_PROPERTIES[i].name,
                                json_of_bytes(*text_in(&p, &TEXT_PROPERTIES[i])));
    if (p.flags & PROPERTY_DELIVERY_MODE)
        json_object_set_new(object, "delivery_mode", json_integer(p.delivery_mode));
    if (p.flags & PROPERTY_PRIORITY)
        json_object_set_new(object, "priority", json_integer(p.priority));
    if (p.flags & PROPERTY_TIMESTAMP)
        json_object_set_new(object, "timestamp", json_integer((json_int_t)p.timestamp));
    if (p.flags & PROPERTY_HEADERS) {
        json_t *headers = json_of_table(p.headers);
        json_object_del(headers, "BCC");
        json_object_set_new(object, "headers", headers);
    }
    return object;
}

json_t *json_of_message(const struct message *message, struct payload_format format)
{
    struct bytes shown = {message->body.ptr, MIN(message->body.len, format.max_bytes)};
    bool is_text = !format.always_base64 && amqp_text_is_valid(shown);
    return json_pack("{s:I, s:o, s:o, s:o, s:o, s:s}", "payload_bytes",
                     (json_int_t)message->body.len, "exchange", json_of_bytes(message->exchange),
                     "routing_key", json_of_bytes(message->routing_key), "properties",
                     json_of_properties(properties_load(message->properties)), "payload",
                     is_text ? json_of_bytes(shown) : json_of_base64(shown), "payload_encoding",
                     is_text ? "string" : "base64");
}

static enum status write_properties(const json_t *object, struct writer *out,
                                    struct amqp_error *err)
{
    struct properties p = {};
    for (size_t i = 0; i < ARRAY_LEN(TEXT_PROPERTIES); i++) {
        struct bytes *text = text_in(&p, &TEXT_PROPERTIES[i]);
        if (field_as_name(object, TEXT_PROPERTIES[i].name, text, err) != ST_OK)
            return ST_REFUSED;
        p.flags |= text->ptr ? TEXT_PROPERTIES[i].flag : 0;
    }
    int64_t mode = -1, priority = -1, timestamp = -1;
    struct writer headers = {};
    bool refused = field_as_number(object, "delivery_mode", UINT8_MAX, &mode, err) ||
                   field_as_number(object, "priority", UINT8_MAX, &priority, err) ||
                   field_as_number(object, "timestamp", INT64_MAX, &timestamp, err) ||
                   field_as_table(object, "headers", &headers, err);
    p.flags |= (mode >= 0 ? PROPERTY_DELIVERY_MODE : 0) | (priority >= 0 ? PROPERTY_PRIORITY : 0) |
               (timestamp >= 0 ? PROPERTY_TIMESTAMP : 0) |
               (json_is_object(json_object_get(object, "headers")) ? PROPERTY_HEADERS : 0);
    p.delivery_mode = (uint8_t)mode;
    p.priority = (uint8_t)priority;
    p.timestamp = (uint64_t)timestamp;
    p.headers = writer_bytes(&headers);
    if (!refused)
        properties_write(out, &p);
    writer_free(&headers);
    return refused ? ST_REFUSED : ST_OK;
}

enum status message_of_json(const json_t *object, struct writer *storage, struct message *out,
                            struct amqp_error *err)
{
    struct message m = {.body = bytes_of_json(json_object_get(object, "payload"))};
    struct bytes encoding = bytes_of_json(json_object_get(object, "payload_encoding"));
    const json_t *properties = json_object_get(object, "properties");
    if (field_as_name(object, "routing_key", &m.routing_key, err) != ST_OK)
        return ST_REFUSED;
    if (!m.routing_key.ptr || !m.body.ptr)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'routing_key' and 'payload' must be there, as strings");
    if (!bytes_is(encoding, "string") && !bytes_is(encoding, "base64"))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'payload_encoding' must be \"string\" or \"base64\"");
    if (properties && !json_is_object(properties) &&
        !(json_is_array(properties) && json_array_size(properties) == 0))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'properties' must be an object");
    storage->len = 0;
    if (write_properties(properties, storage, err) != ST_OK)
        return ST_REFUSED;
    size_t properties_len = storage->len;
    if (bytes_is(encoding, "base64")) {
        if (!base64_decode(m.body, storage))
            return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'payload' is not base64");
        m.body = bytes_from(writer_bytes(storage), properties_len);
    }
    m.properties = bytes_slice(writer_bytes(storage), 0, properties_len);
    *out = m;
    return ST_OK;
}
