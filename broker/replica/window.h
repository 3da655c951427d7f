/* broker/replica/window.h: how much a link may have unanswered. Enough to keep a slow disk or a
 * long path busy, but no more: the rest would only stand in line ahead of other queues' messages.
 * So it is what the group answers in two to three round trips of a link that is not crowded. */
#pragma once
#include "proto/base.h"

enum { MIN_WINDOW_BYTES = 128 * KIB, MAX_WINDOW_BYTES = 4 * MIB };

/* Starts as all zeros. */
struct window {
    size_t bytes;
    uint64_t round_began_ms, round_bytes;

    double trip_ms;
    uint64_t timed_batch, timed_ms; /* The last that had little ahead of it; 0 once answered. */
    bool is_probing;                /* None has for a while, so the window shuts until one does. */
};

static inline size_t window_bytes(const struct window *w)
{
    return w->is_probing ? MIN_WINDOW_BYTES : MAX(w->bytes, MIN_WINDOW_BYTES);
}

/* `ahead` is what was unanswered before it. */
void window_note_sent(struct window *w, uint64_t batch, size_t bytes, size_t ahead,
                      uint64_t now_ms);
/* For `bytes` more, up to and including `batch`. */
void window_note_answered(struct window *w, uint64_t batch, size_t bytes, uint64_t now_ms);
