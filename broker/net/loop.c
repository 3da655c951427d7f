#include "broker/net/loop.h"

#include "broker/net/tls.h"

#include <time.h>

static void on_timer(evutil_socket_t, short, void *context)
{
    ((struct loop *)context)->timer_ms = UINT64_MAX;
}

struct loop *loop_new(uint64_t *now_ms, uint64_t *wall_ms)
{
    struct loop *loop = NEW(struct loop);
    loop->base = event_base_new();
    INVARIANT(loop->base != nullptr);
    loop->now_ms = now_ms;
    loop->wall_ms = wall_ms;
    loop->scratch = must_realloc(nullptr, LOOP_SCRATCH_BYTES);
    loop->tls_buffers = tls_buffers_new();
    loop->timer = evtimer_new(loop->base, on_timer, loop);
    loop->timer_ms = UINT64_MAX;
    loop_read_clocks(loop);
    return loop;
}

void loop_free(struct loop *loop)
{
    event_free(loop->timer);
    event_base_free(loop->base);
    tls_buffers_free(loop->tls_buffers);
    spares_free(&loop->spares);
    free(loop->scratch);
    free(loop);
}

static uint64_t clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void loop_read_clocks(struct loop *loop)
{
    /* Unlike the monotonic clock it runs while the machine sleeps, as leases must. */
    *loop->now_ms = clock_ms(CLOCK_BOOTTIME);
    *loop->wall_ms = clock_ms(CLOCK_REALTIME);
}

void loop_wait(struct loop *loop, uint64_t deadline_ms)
{
    bool waits = deadline_ms > *loop->now_ms;
    if (waits && deadline_ms < loop->timer_ms) {
        uint64_t wait_ms = deadline_ms - *loop->now_ms;
        loop->timer_ms = deadline_ms;
        evtimer_add(loop->timer, (&(struct timeval){(time_t)(wait_ms / 1000),
                                                    (suseconds_t)(wait_ms % 1000 * 1000)}));
    }
    INVARIANT(event_base_loop(loop->base, EVLOOP_ONCE | (waits ? 0 : EVLOOP_NONBLOCK)) >= 0);
    loop_read_clocks(loop);
}

void loop_watch(struct event *event, bool wanted)
{
    if (wanted != (event_pending(event, EV_READ | EV_WRITE, nullptr) != 0))
        INVARIANT((wanted ? event_add(event, nullptr) : event_del(event)) == 0);
}
