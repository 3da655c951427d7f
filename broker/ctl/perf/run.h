/* broker/ctl/perf/run.h: one run of `tercetctl perf`, which takes its crews of connections through
 * its phases on one event loop. */
#pragma once
#include "broker/ctl/perf/audit.h"
#include "broker/ctl/perf/brokers.h"
#include "broker/ctl/perf/latency.h"
#include "broker/ctl/progress.h"

enum phase {
    PHASE_DECLARING,
    PHASE_CONNECTING,
    PHASE_PUBLISHING,
    PHASE_DRAINING,
    PHASE_CLOSING, /* So that the broker has taken the last acks. */
    PHASE_DELETING,
    PHASE_OVER,
};

/* Connections with the same job. */
struct crew {
    const struct role *role;
    const struct brokers *brokers;
    size_t first_broker;
    struct connection **members;
    uint32_t size, started, ready, finished;
};

/* The measures as they were when the progress was last shown. */
struct glance {
    uint64_t at_us, published, arrived;
    struct latency latency;
};

struct run {
    const struct plan *plan;
    struct bodies bodies;
    struct publishes *publishes;
    struct event_base *base;
    struct event *step;
    struct crew keepers, producers, consumers;
    enum phase phase;
    enum outcome outcome;
    struct failure *failure;
    char problem[512];  /* Why a connection last broke. */
    bool has_logged_in; /* Somewhere, at some time. */
    bool is_ending;     /* Nothing new is to be published. */
    bool is_checked;    /* All that will arrive has arrived. */
    bool has_failed;    /* In this phase. */
    bool is_abrupt;     /* It is not to wait for answers first. */
    unsigned ticks;
    uint64_t declarable; /* Queues below this may exist. */

    /* Times count from the start of the program, and `now_us` is that of the current event. */
    uint64_t origin_us, now_us, progressed_us;
    uint64_t declared_us, began_us, drain_began_us, last_confirm_us, last_arrival_us;

    struct audit audit;
    struct latency confirms, deliveries;
    uint64_t confirmed, refused, reconnects, left_over;
    uint64_t most_owed, written_off; /* For holding producers back. */
    uint64_t chores;                 /* Queues declared or deleted in this phase. */
    struct progress progress;
    struct glance glance;
};

/* Carries out the plan, prints the report, and says how it went. */
enum outcome run_plan(struct ctl *ctl, const struct plan *plan, const struct brokers *keeping,
                      const struct brokers *publishing, const struct brokers *consuming);

/* Sets `now_us`. */
void run_read_clock(struct run *run);
/* Has the run look, after this event, at whether its phase is over. */
void run_nudge(struct run *run);
/* Books a message that a consumer has had in whole. */
void run_take_delivery(struct run *run, uint32_t subscription, const struct body_check *body,
                       bool is_redelivery);
/* Gives up, for good. The first reason is the one that is reported. */
[[gnu::format(printf, 3, 4)]]
void run_fail(struct run *run, enum outcome outcome, const char *format, ...);
