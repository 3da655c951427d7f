#include "broker/ctl/perf/run.h"

#include "broker/ctl/perf/publishes.h"
#include "broker/ctl/perf/report.h"
#include "broker/ctl/perf/roles.h"
#include "broker/ctl/text.h"
#include "proto/clock.h"

#include <signal.h>
#include <stdarg.h>

enum {
    TICK_US = 250000,
    TICKS_PER_SECOND = 1000000 / TICK_US,
    KEEPERS_PER_BROKER = 8,
    MAX_DIALLING = 32, /* More could overflow a broker's backlog, and wait a second for it. */
};

void run_read_clock(struct run *run)
{
    run->now_us = monotonic_us() - run->origin_us;
}

void run_nudge(struct run *run)
{
    event_active(run->step, 0, 0);
}

void run_fail(struct run *run, enum outcome outcome, const char *format, ...)
{
    if (run->outcome == CTL_OK) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(run->failure->text, sizeof run->failure->text, format, arguments);
        va_end(arguments);
        run->outcome = outcome;
    }
    run->has_failed = true;
    run_nudge(run);
}

void run_take_delivery(struct run *run, uint32_t subscription, const struct body_check *body,
                       bool is_redelivery)
{
    const struct stamp *stamp = body_is_intact(&run->bodies, body) ? &body->stamp : nullptr;
    if (!audit_arrived(&run->audit, subscription, stamp, is_redelivery))
        return;
    latency_add(&run->deliveries, run->now_us - body->stamp.due_us);
    run->last_arrival_us = run->now_us;
    if (run->phase != PHASE_DRAINING)
        return;
    run->progressed_us = run->now_us;
    if (run->audit.owed == 0)
        run_nudge(run);
}

static void hire(struct crew *crew, const struct role *role, uint64_t size)
{
    crew->role = role;
    crew->size = (uint32_t)size;
    crew->members = must_calloc(size, sizeof *crew->members);
}

static void dismiss(struct crew *crew)
{
    for (uint32_t i = 0; i < crew->started; i++)
        connection_free(crew->members[i]);
    free(crew->members);
    *crew = (struct crew){.brokers = crew->brokers, .first_broker = crew->first_broker};
}

static void start_some(struct run *run, struct crew *crew)
{
    while (crew->started < crew->size && crew->started - crew->ready < MAX_DIALLING) {
        crew->members[crew->started] = connection_new(run, crew, crew->started);
        crew->started++;
    }
}

static void wake(struct crew *crew)
{
    for (uint32_t i = 0; i < crew->started; i++)
        connection_wake(crew->members[i], 0);
}

static void hire_keepers(struct run *run, uint64_t queues)
{
    run->chores = 0;
    hire(&run->keepers, &KEEPER, MIN(queues, KEEPERS_PER_BROKER * run->keepers.brokers->count));
}

static void hire_consumers(struct run *run)
{
    hire(&run->consumers, run->plan->amqp10 ? &RECEIVER : &CONSUMER, run->plan->consumers);
}

static void enter(struct run *run, enum phase phase)
{
    const struct plan *plan = run->plan;
    run->phase = phase;
    run->progressed_us = run->now_us;
    run->has_failed = false;
    switch (phase) {
    case PHASE_DECLARING:
        hire_keepers(run, plan->queues);
        break;
    case PHASE_CONNECTING:
        run->declared_us = run->now_us;
        dismiss(&run->keepers);
        hire(&run->producers,
             plan->churn    ? &CHURNER
             : plan->amqp10 ? &SENDER
                            : &PUBLISHER,
             plan->producers);
        if (!plan->backlog)
            hire_consumers(run);
        break;
    case PHASE_PUBLISHING:
        run->began_us = run->glance.at_us = run->now_us;
        wake(&run->producers);
        break;
    case PHASE_DRAINING:
        run->drain_began_us = run->now_us;
        if (plan->backlog)
            hire_consumers(run);
        break;
    case PHASE_CLOSING:
        run->is_checked = plan->consumers > 0;
        run->consumers.size = run->consumers.started;
        wake(&run->consumers);
        break;
    case PHASE_DELETING:
        dismiss(&run->keepers);
        dismiss(&run->producers);
        dismiss(&run->consumers);
        hire_keepers(run, plan->keep ? 0 : run->declarable);
        break;
    case PHASE_OVER:
        event_base_loopbreak(run->base);
    }
}

static bool is_finished(const struct crew *crew)
{
    return crew->finished == crew->size;
}

static bool has_waited(const struct run *run, uint64_t ms)
{
    return run->now_us - run->progressed_us > ms * 1000;
}

/* Only consumers that are there to receive a message can tell that it is missing. */
static bool has_given_up_on_the_missing(const struct run *run)
{
    for (uint32_t i = 0; i < run->consumers.size; i++)
        if (i >= run->consumers.started || !run->consumers.members[i]->is_ready)
            return false;
    return has_waited(run, run->plan->grace_ms + run->plan->delay_ms);
}

static bool is_phase_over(const struct run *run)
{
    switch (run->phase) {
    case PHASE_DECLARING:
    case PHASE_DELETING:
        return is_finished(&run->keepers);
    case PHASE_CONNECTING:
        return run->producers.ready == run->producers.size &&
               run->consumers.ready == run->consumers.size;
    case PHASE_PUBLISHING:
        return is_finished(&run->producers);
    case PHASE_DRAINING:
        return run->audit.owed == 0 || has_given_up_on_the_missing(run);
    case PHASE_CLOSING:
        return is_finished(&run->consumers);
    default:
        return false;
    }
}

/* A delete could overtake a declare that is still on its way, and leave that queue behind. */
static bool is_still_declaring(const struct run *run)
{
    for (uint32_t i = 0; run->phase == PHASE_DECLARING && i < run->keepers.started; i++)
        if (run->keepers.members[i]->is_ready)
            return true;
    return false;
}

static void on_step(evutil_socket_t, short, void *arg)
{
    struct run *run = arg;
    run_read_clock(run);
    if (run->has_failed && !run->is_abrupt && is_still_declaring(run))
        return;
    if (run->has_failed && run->phase < PHASE_OVER)
        enter(run, run->phase < PHASE_DELETING ? PHASE_DELETING : PHASE_OVER);
    while (is_phase_over(run))
        enter(run, run->phase + 1);
    start_some(run, &run->keepers);
    start_some(run, &run->consumers);
    start_some(run, &run->producers);
}

static void check_patience(struct run *run)
{
    const struct plan *plan = run->plan;
    uint64_t excused_ms = run->phase == PHASE_DRAINING ? plan->grace_ms + plan->delay_ms
                          : run->phase == PHASE_PUBLISHING && plan->rate ? 1000
                                                                         : 0;
    if (!has_waited(run, plan->patience_ms + excused_ms))
        return;
    run->is_abrupt = true;
    run_fail(run, CTL_TIMED_OUT, "nothing has moved for %g s while %s%s%s",
             (double)plan->patience_ms / 1000, PHASE_NAMES[run->phase],
             *run->problem ? "; the last problem was at " : "", run->problem);
}

static void on_tick(evutil_socket_t, short, void *arg)
{
    struct run *run = arg;
    run_read_clock(run);
    check_patience(run);
    run_nudge(run);
    if (++run->ticks % TICKS_PER_SECOND)
        return;
    const struct crew *crews[] = {&run->keepers, &run->producers, &run->consumers};
    for (size_t crew = 0; crew < ARRAY_LEN(crews); crew++)
        for (uint32_t i = 0; i < crews[crew]->started; i++)
            connection_count_second(crews[crew]->members[i]);
    report_progress(run);
}

/* The first only ends the publishing. Each further one gives up what the run is waiting for. */
static void on_interruption(evutil_socket_t, short, void *arg)
{
    struct run *run = arg;
    run->is_abrupt = run->is_ending;
    if (run->is_ending || run->phase < PHASE_PUBLISHING)
        run_fail(run, CTL_FAILED, "interrupted while %s", PHASE_NAMES[run->phase]);
    run->is_ending = true;
    wake(&run->producers);
}

/* A precise timer costs a system call for each turn of the loop, and only pacing needs it. */
static struct event_base *base_new(const struct plan *plan)
{
    struct event_config *config = event_config_new();
    event_config_set_flag(
        config, plan->rate ? EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME : 0);
    struct event_base *base = event_base_new_with_config(config);
    INVARIANT(base != nullptr);
    event_config_free(config);
    return base;
}

static void loop(struct run *run)
{
    run->base = base_new(run->plan);
    run->step = event_new(run->base, -1, 0, on_step, run);
    struct event *events[] = {event_new(run->base, -1, EV_PERSIST, on_tick, run),
                              evsignal_new(run->base, SIGINT, on_interruption, run),
                              evsignal_new(run->base, SIGTERM, on_interruption, run),
                              evsignal_new(run->base, SIGHUP, on_interruption, run)};
    bool is_under_nohup = signal(SIGHUP, SIG_IGN) == SIG_IGN;
    for (size_t i = 0; i < ARRAY_LEN(events) - is_under_nohup; i++)
        event_add(events[i], i == 0 ? &(struct timeval){.tv_usec = TICK_US} : nullptr);
    run->origin_us = monotonic_us();
    enter(run, PHASE_DECLARING);
    run_nudge(run);
    event_base_dispatch(run->base);

    progress_end(&run->progress);
    if (!is_finished(&run->keepers))
        text_line(stderr, "Queues that start with %s may be left.", run->plan->name);
    dismiss(&run->keepers);
    for (size_t i = 0; i < ARRAY_LEN(events); i++)
        event_free(events[i]);
    event_free(run->step);
    event_base_free(run->base);
}

enum outcome run_plan(struct ctl *ctl, const struct plan *plan, const struct brokers *keeping,
                      const struct brokers *publishing, const struct brokers *consuming)
{
    struct run *run = NEW(struct run);
    run->plan = plan;
    run->failure = &ctl->failure;
    run->bodies = bodies_new(plan->salt, plan->size);
    run->publishes = publishes_new(plan);
    run->audit = audit_new(plan);
    run->keepers.brokers = keeping;
    run->producers.brokers = publishing;
    run->consumers.brokers = consuming;
    run->consumers.first_broker = ctl_has(ctl, OPTION_CONSUME_URL) ? 0 : plan->producers;
    loop(run);
    enum outcome outcome =
        run->began_us ? report_results(run, ctl_has(ctl, OPTION_JSON)) : run->outcome;
    audit_free(&run->audit);
    publishes_free(run->publishes);
    bodies_free(&run->bodies);
    free(run);
    return outcome;
}
