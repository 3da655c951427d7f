#include "proto/properties.h"

#include "proto/table.h"

/* The last bit would announce another word of flags, which the basic class has no use for. */
enum { UNDEFINED_FLAGS = PROPERTY_SECTIONS - 1 };

static inline struct bytes read_text_if(struct reader *r, bool present)
{
    return present ? read_short_string(r) : (struct bytes){};
}

enum status properties_parse(struct bytes raw, struct properties *out, struct amqp_error *err)
{
    struct reader r = {.rest = raw};
    uint16_t flags = read_u16(&r);
    if (flags & UNDEFINED_FLAGS)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "unknown property flags in 0x%04x", flags);

    out->flags = flags;
    out->content_type = read_text_if(&r, flags & PROPERTY_CONTENT_TYPE);
    out->content_encoding = read_text_if(&r, flags & PROPERTY_CONTENT_ENCODING);
    out->headers = flags & PROPERTY_HEADERS ? read_long_string(&r) : (struct bytes){};
    out->delivery_mode = flags & PROPERTY_DELIVERY_MODE ? read_u8(&r) : 0;
    out->priority = flags & PROPERTY_PRIORITY ? read_u8(&r) : 0;
    out->correlation_id = read_text_if(&r, flags & PROPERTY_CORRELATION_ID);
    out->reply_to = read_text_if(&r, flags & PROPERTY_REPLY_TO);
    out->expiration = read_text_if(&r, flags & PROPERTY_EXPIRATION);
    out->message_id = read_text_if(&r, flags & PROPERTY_MESSAGE_ID);
    out->timestamp = flags & PROPERTY_TIMESTAMP ? read_u64(&r) : 0;
    out->type = read_text_if(&r, flags & PROPERTY_TYPE);
    out->user_id = read_text_if(&r, flags & PROPERTY_USER_ID);
    out->app_id = read_text_if(&r, flags & PROPERTY_APP_ID);
    out->cluster_id = read_text_if(&r, flags & PROPERTY_CLUSTER_ID);
    out->sections = flags & PROPERTY_SECTIONS ? read_long_string(&r) : (struct bytes){};

    if (r.failed)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "message properties are truncated");
    if (r.rest.len)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "%zu stray bytes follow the message properties",
                           r.rest.len);
    return out->headers.len ? table_validate(out->headers, err) : ST_OK;
}

static void write_text_if(struct writer *w, bool present, struct bytes text)
{
    if (present)
        write_short_string(w, text);
}

void properties_write(struct writer *w, const struct properties *properties)
{
    uint16_t flags = properties->flags;
    INVARIANT(!(flags & UNDEFINED_FLAGS));
    write_u16(w, flags);
    write_text_if(w, flags & PROPERTY_CONTENT_TYPE, properties->content_type);
    write_text_if(w, flags & PROPERTY_CONTENT_ENCODING, properties->content_encoding);
    if (flags & PROPERTY_HEADERS)
        write_long_string(w, properties->headers);
    if (flags & PROPERTY_DELIVERY_MODE)
        write_u8(w, properties->delivery_mode);
    if (flags & PROPERTY_PRIORITY)
        write_u8(w, properties->priority);
    write_text_if(w, flags & PROPERTY_CORRELATION_ID, properties->correlation_id);
    write_text_if(w, flags & PROPERTY_REPLY_TO, properties->reply_to);
    write_text_if(w, flags & PROPERTY_EXPIRATION, properties->expiration);
    write_text_if(w, flags & PROPERTY_MESSAGE_ID, properties->message_id);
    if (flags & PROPERTY_TIMESTAMP)
        write_u64(w, properties->timestamp);
    write_text_if(w, flags & PROPERTY_TYPE, properties->type);
    write_text_if(w, flags & PROPERTY_USER_ID, properties->user_id);
    write_text_if(w, flags & PROPERTY_APP_ID, properties->app_id);
    write_text_if(w, flags & PROPERTY_CLUSTER_ID, properties->cluster_id);
    if (flags & PROPERTY_SECTIONS)
        write_long_string(w, properties->sections);
}

struct properties properties_load(struct bytes raw)
{
    struct properties properties;
    INVARIANT(properties_parse(raw, &properties, &(struct amqp_error){}) == ST_OK);
    return properties;
}

struct bytes properties_with_headers(struct writer *w, struct properties properties,
                                     struct bytes headers)
{
    properties.flags |= PROPERTY_HEADERS;
    properties.headers = headers;
    w->len = 0;
    properties_write(w, &properties);
    return writer_bytes(w);
}
