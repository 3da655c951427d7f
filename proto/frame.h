/* proto/frame.h: cuts a byte stream into AMQP frames, and writes frames. No I/O.
 * Ownership: a frame borrows its payload from the input. Copy whatever must
 * outlive the next drain of that buffer. */
#pragma once
#include "proto/bytes.h"
#include "proto/error.h"

#include <inttypes.h>

enum frame_type { FRAME_METHOD = 1, FRAME_HEADER = 2, FRAME_BODY = 3, FRAME_HEARTBEAT = 8 };

enum {
    FRAME_HEADER_SIZE = 7, /* Type, channel and payload size. */
    FRAME_OVERHEAD = FRAME_HEADER_SIZE + 1,
    FRAME_END = 0xCE,
    FRAME_MIN_SIZE = 4096,    /* The least frame_max, which holds until one is negotiated. */
    CONTENT_HEADER_SIZE = 12, /* Class, weight and body size. */
    CONTENT_CLASS_BASIC = 60, /* The only class that has content. */
};

struct frame {
    uint8_t type;
    uint16_t channel;
    struct bytes payload;
};

struct content_header {
    uint16_t class_id;
    uint64_t body_size;
    struct bytes properties; /* Flags and list, unchecked: see properties_parse. */
};

/* Reads the first frame of `in`, which spans payload.len + FRAME_OVERHEAD bytes. Like RabbitMQ it
 * tolerates a payload of frame_max bytes, because some clients forget the overhead. */
static inline enum status frame_parse(struct bytes in, uint32_t frame_max, struct frame *out,
                                      struct amqp_error *err)
{
    INVARIANT(frame_max >= FRAME_MIN_SIZE);
    if (in.len < FRAME_HEADER_SIZE)
        return ST_AGAIN;

    /* Refuse on the header alone: waiting would let a client make us buffer 4 GiB. */
    uint8_t type = in.ptr[0];
    size_t size = load_be32(in.ptr + 3);
    if ((type < FRAME_METHOD || type > FRAME_BODY) && type != FRAME_HEARTBEAT)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "type %u: unknown_frame", type);
    if (size > frame_max)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "type %u: {frame_too_large,%zu,%" PRIu32 "}",
                           type, size, frame_max - FRAME_OVERHEAD);
    if (in.len - FRAME_HEADER_SIZE <= size)
        return ST_AGAIN;

    uint8_t end = in.ptr[FRAME_HEADER_SIZE + size];
    if (end != FRAME_END)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "type %u: {invalid_frame_end_marker,%u}", type,
                           end);

    *out = (struct frame){.type = type,
                          .channel = load_be16(in.ptr + 1),
                          .payload = bytes_slice(in, FRAME_HEADER_SIZE, size)};
    return ST_OK;
}

/* Reads the payload of a FRAME_HEADER. The caller checks the class and the body size. */
static inline enum status
frame_parse_content_header(struct bytes payload, struct content_header *out, struct amqp_error *err)
{
    if (payload.len < CONTENT_HEADER_SIZE + sizeof(uint16_t))
        return amqp_refuse(err, AMQP_FRAME_ERROR, "content header is truncated");

    *out = (struct content_header){.class_id = load_be16(payload.ptr),
                                   .body_size = load_be64(payload.ptr + 4),
                                   .properties = bytes_from(payload, CONTENT_HEADER_SIZE)};
    return ST_OK;
}

/* Stores the FRAME_HEADER_SIZE bytes that precede a payload, and returns where they end. */
static inline uint8_t *frame_store_header(uint8_t *to, enum frame_type type, uint16_t channel,
                                          size_t payload_len)
{
    return store_be32(store_be16(store_be8(to, type), channel), (uint32_t)payload_len);
}

/* Appends a whole frame, and returns its payload for the caller to fill. */
static inline uint8_t *frame_extend(struct writer *w, enum frame_type type, uint16_t channel,
                                    size_t payload_len)
{
    uint8_t *start = writer_extend(w, payload_len + FRAME_OVERHEAD);
    uint8_t *payload = frame_store_header(start, type, channel, payload_len);
    payload[payload_len] = FRAME_END;
    return payload;
}

void frame_write_heartbeat(struct writer *w);

/* The header frame alone, for a caller that sends the body from where it lies. The protocol has no
 * way to split it, so it is written whole whatever frame_max is. */
static inline void frame_write_content_header(struct writer *w, uint16_t channel,
                                              struct bytes properties, uint64_t body_size)
{
    uint8_t *to = frame_extend(w, FRAME_HEADER, channel, CONTENT_HEADER_SIZE + properties.len);
    to = store_be16(to, CONTENT_CLASS_BASIC);
    to = store_be16(to, 0); /* Weight, unused. */
    to = store_be64(to, body_size);
    bytes_store(to, properties);
}

/* A header frame, then the body in frames of at most frame_max bytes, overhead included. */
void frame_write_content(struct writer *w, uint16_t channel, uint32_t frame_max,
                         struct bytes properties, struct bytes body);
