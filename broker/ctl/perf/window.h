/* broker/ctl/perf/window.h: what a producer sends and when, and what it has yet to have confirmed,
 * whatever the protocol. Each connection numbers its messages from 0: those are their tags. */
#pragma once
#include "broker/ctl/perf/connection.h"

struct window {
    struct connection *connection;
    struct slot *ring;
    uint64_t mask;
    /* Places in the ring: the first of this connection, the oldest that is unconfirmed, the next
     * to send, and the next that is free. */
    uint64_t first, oldest, unsent, end;
    uint64_t next_number, quota;
    bool is_spent; /* There will be no new messages. */
};

struct window window_new(struct connection *c);
void window_free(struct window *w);

/* For a new connection: all that is unconfirmed will be sent again. */
void window_rewind(struct window *w);

/* The message to send now, or nullptr. If there is none until later, it sets the connection's
 * timer.
 */
const struct stamp *window_peek(struct window *w);
/* That message has been sent. */
void window_advance(struct window *w);

/* Confirms or refuses the tags from `first` to `last`, where they are outstanding. */
void window_settle(struct window *w, uint64_t first, uint64_t last, bool is_confirmed);

static inline bool window_is_done(const struct window *w)
{
    return w->is_spent && w->oldest == w->end;
}
