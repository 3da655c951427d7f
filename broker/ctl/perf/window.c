#include "broker/ctl/perf/window.h"

/* Producers may be ahead by their windows, and by what consumers take in this time. */
enum { LEAD_US = 250000, LEAST_LEAD = 100, HOLD_US = 1000 };

struct slot {
    struct stamp stamp;
    bool is_open;
};

struct window window_new(struct connection *c)
{
    const struct plan *plan = c->run->plan;
    uint64_t slots = 1;
    while (slots < plan->window)
        slots *= 2;
    uint64_t share = plan->count / plan->producers + (c->id < plan->count % plan->producers);
    return (struct window){.connection = c,
                           .ring = must_calloc(slots, sizeof(struct slot)),
                           .mask = slots - 1,
                           .quota = plan->count ? share : STAMP_MAX_NUMBER};
}

void window_free(struct window *w)
{
    free(w->ring);
}

void window_rewind(struct window *w)
{
    uint64_t kept = w->oldest;
    for (uint64_t place = w->oldest; place < w->end; place++) {
        const struct slot *slot = &w->ring[place & w->mask];
        if (!slot->is_open)
            continue;
        audit_resent(&w->connection->run->audit, &slot->stamp);
        w->ring[kept++ & w->mask] = *slot;
    }
    w->first = w->unsent = w->oldest;
    w->end = kept;
}

/* With a rate, the producers take turns on one schedule, and a stall does not shift it. */
static uint64_t due_us(const struct window *w)
{
    const struct run *run = w->connection->run;
    if (!run->plan->rate)
        return run->now_us;
    uint64_t turn = w->next_number * run->plan->producers + w->connection->id;
    return run->began_us + (uint64_t)((double)turn * 1e6 / (double)run->plan->rate);
}

/* Producers wait for consumers that are far behind, or the draining could take any time. What does
 * not arrive while they wait is no backlog: it may be lost, or held by a node that is down. */
static bool is_far_ahead(struct run *run)
{
    const struct plan *plan = run->plan;
    if (run->audit.owed < run->most_owed || plan->backlog || plan->rate || plan->delay_ms)
        return false;
    bool is_idle = run->now_us - MAX(run->last_arrival_us, run->last_confirm_us) > LEAD_US;
    run->written_off = is_idle ? run->audit.owed : MIN(run->written_off, run->audit.owed);
    uint64_t lead = run->audit.arrived * LEAD_US / MAX(run->now_us - run->began_us, LEAD_US);
    run->most_owed =
        run->written_off + lead + LEAST_LEAD + 2 * plan->producers * plan->window * plan->copies;
    return run->audit.owed >= run->most_owed;
}

static bool add_message(struct window *w)
{
    struct connection *c = w->connection;
    struct run *run = c->run;
    if (run->phase != PHASE_PUBLISHING)
        return false;
    uint64_t due = due_us(w), time_us = run->plan->time_ms * 1000;
    w->is_spent = run->is_ending || w->next_number == w->quota ||
                  (time_us && run->audit.sent && MAX(due, run->now_us) - run->began_us >= time_us);
    if (w->is_spent || w->end - w->oldest == run->plan->window)
        return false;
    if (due > run->now_us || is_far_ahead(run)) {
        connection_wake(c, due > run->now_us ? due - run->now_us : HOLD_US);
        return false;
    }
    w->ring[w->end++ & w->mask] = (struct slot){{due, w->next_number++, c->id}, true};
    audit_sent(&run->audit, c->id);
    return true;
}

const struct stamp *window_peek(struct window *w)
{
    return w->unsent < w->end || add_message(w) ? &w->ring[w->unsent & w->mask].stamp : nullptr;
}

void window_advance(struct window *w)
{
    struct run *run = w->connection->run;
    w->unsent++;
    if (run->plan->no_confirms) {
        w->oldest = w->unsent;
        run->last_confirm_us = run->progressed_us = run->now_us;
    }
}

void window_settle(struct window *w, uint64_t first, uint64_t last, bool is_confirmed)
{
    struct run *run = w->connection->run;
    for (uint64_t tag = MAX(first, w->oldest - w->first); tag <= last && tag < w->unsent - w->first;
         tag++) {
        struct slot *slot = &w->ring[(w->first + tag) & w->mask];
        if (slot->is_open && is_confirmed) {
            run->confirmed++;
            latency_add(&run->confirms, run->now_us - slot->stamp.due_us);
        } else if (slot->is_open) {
            run->refused++;
            audit_excuse(&run->audit, &slot->stamp);
        }
        slot->is_open = false;
    }
    while (w->oldest < w->unsent && !w->ring[w->oldest & w->mask].is_open)
        w->oldest++;
    run->last_confirm_us = run->progressed_us = run->now_us;
}
