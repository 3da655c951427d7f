/* broker/ctl/perf/connection.h: a socket to a broker, plain or TLS, which moves on to the next
 * broker whenever it breaks. Its role says what to send, and makes sense of what comes. */
#pragma once
#include "broker/ctl/perf/run.h"

#include <event2/event.h>

enum {
    CONNECTION_BATCH_BYTES = 256 * KIB, /* Read, or gathered for writing, at a time. */
    CONNECTION_FRAME_BYTES = 128 * KIB,
    CONNECTION_HEARTBEAT_S = 5,
};

struct dialect {
    struct bytes greeting, heartbeat;
    void (*say_goodbye)(struct connection *c);
};

/* A role's struct starts with its connection. The functions are optional but for `receive`. */
struct role {
    const struct dialect *dialect;
    size_t size;
    void (*init)(struct connection *c);
    /* Takes whole frames off `unread`. */
    void (*receive)(struct connection *c);
    /* Adds to `out`, if the connection is ready. It is called after every event, and again as soon
     * as a full batch has gone. */
    void (*send)(struct connection *c);
    void (*release)(struct connection *c);
};

struct connection {
    struct run *run;
    struct crew *crew;
    uint32_t id; /* Within its crew. */
    const struct broker *broker;
    struct writer out;
    struct bytes unread;
    uint32_t frame_max;

    bool is_open;   /* The handshake is over. */
    bool is_ready;  /* The role has set it up. */
    bool is_broken; /* Whatever else has come is to be ignored. */
    bool is_leaving;

    int fd;
    SSL *ssl;
    struct event *readable, *writable, *timer;
    struct writer in;
    size_t written, turn;
    const struct addrinfo *address;
    unsigned failures, silent_s, quiet_s;
    bool was_ready;
};

struct connection *connection_new(struct run *run, struct crew *crew, uint32_t id);
void connection_free(struct connection *c);

/* Calls `send` after that long, unless another wake replaces this one. */
void connection_wake(struct connection *c, uint64_t after_us);
void connection_count_second(struct connection *c);

/* Appends the response of SASL's PLAIN, after a length of four bytes. */
void connection_write_login(struct connection *c);
void connection_set_ready(struct connection *c);
/* Its job is done. It says goodbye, and counts as finished once that is answered. */
void connection_leave(struct connection *c);
/* Closes it on purpose and connects again at once. */
void connection_renew(struct connection *c);
/* Drops it, and tries the next broker. */
[[gnu::format(printf, 2, 3)]]
void connection_break(struct connection *c, const char *format, ...);
/* Keeps what the broker has said, in case the run times out. */
void connection_note(struct connection *c, const char *lead, struct bytes text);
/* Fails the run with what the broker has said. */
void connection_refuse(struct connection *c, enum outcome outcome, struct bytes reason);

static inline bool connection_has_room(const struct connection *c)
{
    return c->out.len < CONNECTION_BATCH_BYTES;
}

/* Consumers and links are named with decimal numbers. */
static inline uint32_t number_in(struct bytes name)
{
    uint32_t number = 0;
    for (size_t i = 0; i < name.len; i++)
        number = 10 * number + name.ptr[i] - '0';
    return number;
}
