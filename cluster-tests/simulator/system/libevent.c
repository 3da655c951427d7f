/* The part of libevent that nodes use. Events that are ready together run in a random order. */
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/descriptor.h"
#include "cluster-tests/simulator/system/replace.h"

#include <event2/event.h>

/* Turns take time. A node that spins gets slower ones, or it would hold simulated time up. */
enum { MAX_TURN_US = 200, SPINNING_TURNS = 16 };

struct event {
    struct event_base *base;
    int fd;
    short wanted, fired;
    event_callback_fn callback;
    void *context;
    bool added;
    uint64_t due_us;
};

struct event_base {
    struct event **added, **active;
    uint32_t empty_turns;
};

struct event_base *event_base_new(void)
{
    return NEW(struct event_base);
}

void event_base_free(struct event_base *base)
{
    arrfree(base->added);
    arrfree(base->active);
    free(base);
}

struct event *event_new(struct event_base *base, evutil_socket_t fd, short wanted,
                        event_callback_fn callback, void *context)
{
    struct event *event = NEW(struct event);
    *event = (struct event){base, fd, wanted, .callback = callback, .context = context};
    return event;
}

void event_free(struct event *event)
{
    event_del(event);
    free(event);
}

int event_add(struct event *event, const struct timeval *timeout)
{
    if (!event->added)
        arrput(event->base->added, event);
    event->added = true;
    event->due_us = timeout ? now_us() + timeout->tv_sec * SECOND + timeout->tv_usec : FOREVER;
    return 0;
}

static void unlist(struct event **list, const struct event *event)
{
    for (ptrdiff_t i = arrlen(list) - 1; i >= 0; i--)
        if (list[i] == event)
            arrdelswap(list, i);
}

int event_del(struct event *event)
{
    unlist(event->base->added, event);
    unlist(event->base->active, event);
    event->added = false;
    return 0;
}

int event_pending(const struct event *event, short kinds, struct timeval *)
{
    return event->added ? kinds & (event->wanted | (event->due_us != FOREVER ? EV_TIMEOUT : 0)) : 0;
}

/* Returns when the next timer is due. */
static uint64_t gather(struct event_base *base)
{
    uint64_t next_us = FOREVER;
    ARRAY_FOREACH (each, base->added) {
        struct event *event = *each;
        struct descriptor *d = event->fd >= 0 ? descriptor_get(event->fd, nullptr) : nullptr;
        event->fired = (short)((d ? d->ops->poll(d) & event->wanted : 0) |
                               (event->due_us <= now_us() ? EV_TIMEOUT : 0));
        if (event->fired)
            arrput(base->active, event);
        next_us = MIN(next_us, event->due_us);
    }
    return next_us;
}

int event_base_loop(struct event_base *base, int flags)
{
    INVARIANT(flags & EVLOOP_ONCE);
    fiber_sleep(base->empty_turns > SPINNING_TURNS ? MS : random_scale(10, MAX_TURN_US));
    for (;;) {
        uint64_t next_us = gather(base);
        if (arrlen(base->active) > 0 || flags & EVLOOP_NONBLOCK)
            break;
        fiber_wait(next_us);
    }
    base->empty_turns = arrlen(base->active) > 0 ? 0 : base->empty_turns + 1;
    while (arrlen(base->active) > 0) {
        size_t at = random_below(arrlenu(base->active));
        struct event *event = base->active[at];
        arrdelswap(base->active, at);
        if (!(event->wanted & EV_PERSIST))
            event_del(event);
        event->callback(event->fd, event->fired, event->context);
    }
    return 0;
}
