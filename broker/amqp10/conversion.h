/* broker/amqp10/conversion.h: messages between AMQP 1.0 and the form in which they are stored.
 *
 * Every message is stored with the properties and the body of 0-9-1, converted as RabbitMQ does, so
 * routing, dead-lettering and the HTTP API know only one kind. One from 1.0 also keeps what it
 * takes to restore its bytes, in properties.sections:
 *
 *     its message annotations, as a long string
 *     any number of: a long string to copy, and a 32-bit count of body bytes that follow it */
#pragma once
#include "proto/error.h"
#include "proto/message.h"
#include "proto/table.h"
#include "proto/value.h"

/* Of all that is not its body. Converted, that has to fit a frame of 0-9-1. */
enum { MAX_METADATA_BYTES = 120 * KIB };

/* The `type` of a 0-9-1 message whose body is encoded sections. */
#define ENCODED_BODY_TYPE "amqp-1.0"
#define UUID_PREFIX "urn:uuid:"

/* Room for one message at a time. */
struct conversion {
    struct writer headers, sections, body;
    struct writer content_header; /* The payload of that frame. */
};

void conversion_free(struct conversion *room);

/* It borrows from the encoded message and from the room. */
struct inbound {
    struct bytes content_header, body;
    struct value to, subject;
    bool is_for_topic; /* A JMS client says so. */
};

/* inbound.c */
/* Refuses with 501 or 311. */
enum status inbound_convert(struct conversion *room, struct bytes encoded, struct inbound *out,
                            struct amqp_error *err);
/* Appends a valid value to a table, or with a nullptr name to an array. A type that 0-9-1 lacks
 * becomes a void. */
void inbound_write_field(struct writer *w, const struct bytes *name, const struct value *value);
/* Appends the entries of a valid map whose keys can be names. */
void inbound_write_table(struct writer *w, const struct value *map);

/* outbound.c */
/* Appends the sections. `stream_offset` is nullptr unless it comes from a stream. */
void outbound_write(struct writer *w, const struct message *message, uint32_t returns,
                    const uint64_t *stream_offset);
