/* proto/properties.h: the properties of a message, as a content header carries them: a word of
 * flags, then the properties that it announces.
 * Ownership: parsed properties borrow from their input. */
#pragma once
#include "proto/bytes.h"
#include "proto/error.h"

enum property_flag {
    PROPERTY_CONTENT_TYPE = 1 << 15,
    PROPERTY_CONTENT_ENCODING = 1 << 14,
    PROPERTY_HEADERS = 1 << 13,
    PROPERTY_DELIVERY_MODE = 1 << 12,
    PROPERTY_PRIORITY = 1 << 11,
    PROPERTY_CORRELATION_ID = 1 << 10,
    PROPERTY_REPLY_TO = 1 << 9,
    PROPERTY_EXPIRATION = 1 << 8,
    PROPERTY_MESSAGE_ID = 1 << 7,
    PROPERTY_TIMESTAMP = 1 << 6,
    PROPERTY_TYPE = 1 << 5,
    PROPERTY_USER_ID = 1 << 4,
    PROPERTY_APP_ID = 1 << 3,
    PROPERTY_CLUSTER_ID = 1 << 2,
    PROPERTY_SECTIONS = 1 << 1, /* Ours: it is stored, and never on a wire of 0-9-1. */
};

/* `flags` says which are present. The others parse as empty or zero, and are not written. */
struct properties {
    uint16_t flags;
    uint8_t delivery_mode, priority;
    uint64_t timestamp;
    struct bytes headers; /* A valid table. */
    struct bytes content_type, content_encoding, correlation_id, reply_to, expiration, message_id,
        type, user_id, app_id, cluster_id;
    struct bytes sections; /* What restores a message of AMQP 1.0: see amqp10/conversion.h. */
};

/* `raw` need only have its flags. */
static inline bool properties_have_sections(struct bytes raw)
{
    return load_be16(raw.ptr) & PROPERTY_SECTIONS;
}

/* Refuses with 501. To spare a copy per message it fills `out` as it goes, even if it then fails.
 */
enum status properties_parse(struct bytes raw, struct properties *out, struct amqp_error *err);

/* Appends the flags and the list. The properties must not borrow from `w`. */
void properties_write(struct writer *w, const struct properties *properties);

/* Parses properties that were checked when their message was published. */
struct properties properties_load(struct bytes raw);
/* Replaces the contents of `w` with the properties under these headers, and returns them. */
struct bytes properties_with_headers(struct writer *w, struct properties properties,
                                     struct bytes headers);
