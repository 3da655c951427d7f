/* proto/sighting.h: a queued message as it is seen from outside, by a peer that browses its queue
 * and in a backup. Reading borrows from the input. */
#pragma once
#include "proto/message.h"

/* The values are stored in backups. */
enum sighting_state {
    SIGHTED_READY = 0,
    SIGHTED_UNACKED = 1,
    SIGHTED_WAITING = 2, /* For a retry, or for room in a full queue. */
    SIGHTED_DEAD = 3,    /* A dead letter on its way out. */
    /* These are not messages. They come before and after those of a stream, in a backup. */
    SIGHTED_START = 4,    /* `number` is the offset of the first. */
    SIGHTED_POSITION = 5, /* The reader named by the routing key has the last `number` to go. */
    SIGHTING_STATES
};

struct sighting {
    uint8_t state;
    uint8_t death;       /* If dead: an enum death. */
    uint32_t returns;    /* How often a client has had it and given it back. */
    uint32_t body_size;  /* Before any truncation. */
    uint64_t expires_ms; /* Since 1970, or 0 for never. Of a delayed message: the delay's end. */
    uint64_t due_ms;     /* Of its retry, or 0. In a stream, when it arrived. */
    uint64_t number;
    struct bytes message;
};

/* Most messages have no history and no deadline, and then these fields are left out. */
enum { SIGHTING_HAS_DETAILS = 0x80 };

static inline void sighting_write(struct writer *w, const struct sighting *s)
{
    bool has_details = s->death || s->returns || s->expires_ms || s->due_ms;
    write_u8(w, s->state | (has_details ? SIGHTING_HAS_DETAILS : 0));
    if (has_details) {
        write_u8(w, s->death);
        write_u32(w, s->returns);
        write_u64(w, s->expires_ms);
        write_u64(w, s->due_ms);
    }
    if (s->state >= SIGHTED_START)
        write_u64(w, s->number);
    write_u32(w, s->body_size);
    write_long_string(w, s->message);
}

static inline struct sighting sighting_read(struct reader *r)
{
    struct sighting s = {.state = read_u8(r)};
    if (s.state & SIGHTING_HAS_DETAILS) {
        s.state -= SIGHTING_HAS_DETAILS;
        s.death = read_u8(r);
        s.returns = read_u32(r);
        s.expires_ms = read_u64(r);
        s.due_ms = read_u64(r);
    }
    s.number = s.state >= SIGHTED_START ? read_u64(r) : 0;
    s.body_size = read_u32(r);
    s.message = read_long_string(r);
    r->failed |= s.state >= SIGHTING_STATES;
    return s;
}
