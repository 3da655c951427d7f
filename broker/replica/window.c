#include "broker/replica/window.h"

enum {
    TRIPS = 3,
    /* Up to this, a trip is mostly work for the processors, which a longer line does not speed up.
     */
    QUICK_TRIP_MS = 2,
    MIN_ROUND_MS = 4, /* The clock is too coarse to tell what less would do. */
    PROBE_PERIOD_MS = 500,
    /* A longer one met a failover or a stall, which say nothing of the path. */
    MAX_TRIP_GROWTH = 4,
};

static double round_ms(const struct window *w)
{
    return MAX(TRIPS * w->trip_ms - MIN(w->trip_ms, QUICK_TRIP_MS), MIN_ROUND_MS);
}

void window_note_sent(struct window *w, uint64_t batch, size_t bytes, size_t ahead, uint64_t now_ms)
{
    if (w->timed_batch)
        return;
    if (ahead > MIN_WINDOW_BYTES || (bytes > MIN_WINDOW_BYTES && !w->is_probing)) {
        w->is_probing = now_ms > w->timed_ms + PROBE_PERIOD_MS;
        return;
    }
    w->timed_batch = batch;
    w->timed_ms = now_ms;
    w->is_probing = false;
}

void window_note_answered(struct window *w, uint64_t batch, size_t bytes, uint64_t now_ms)
{
    if (w->timed_batch && batch >= w->timed_batch) {
        double trip_ms = MIN((double)(now_ms - w->timed_ms), MAX_TRIP_GROWTH * (w->trip_ms + 1));
        /* Busy processors only ever add to it. */
        w->trip_ms += (trip_ms - w->trip_ms) / (trip_ms < w->trip_ms ? 2 : 4);
        w->timed_batch = 0;
    }
    w->round_bytes += bytes;
    double elapsed_ms = (double)(now_ms - w->round_began_ms);
    if (elapsed_ms < round_ms(w))
        return;
    size_t wanted = (size_t)((double)w->round_bytes * round_ms(w) / elapsed_ms);
    w->bytes = MIN((w->bytes + wanted) / 2, MAX_WINDOW_BYTES);
    w->round_began_ms = now_ms;
    w->round_bytes = 0;
}
