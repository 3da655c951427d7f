/* broker/ctl/perf/plan.h: what a run of `tercetctl perf` is to do, read from its options. */
#pragma once
#include "broker/ctl/ctl.h"
#include "proto/bytes.h"

enum routing { ROUTING_DEFAULT, ROUTING_DIRECT, ROUTING_FANOUT, ROUTING_TOPIC, ROUTING_HEADERS };
enum churn { CHURN_NONE, CHURN_CONNECTIONS, CHURN_QUEUES };

extern const char *const ROUTING_NAMES[], *const CHURN_NAMES[];

struct plan {
    char name[sizeof "perf-0123456789abcdef"]; /* Random. All that the run makes starts with it. */
    uint64_t salt;                             /* The same as a number. */
    /* Each is 0 if it is not given and has no default. */
    uint64_t count, rate, size, queues, producers, consumers, window, prefetch, ack_every, headers,
        transaction, priorities;
    uint64_t time_ms, ttl_ms, delay_ms, patience_ms, grace_ms;
    enum routing routing;
    enum churn churn;
    bool amqp10, properties, transient, no_confirms, no_ack, get, dead_letter, stream, backlog,
        keep;
    json_t *arguments; /* Of each queue. */

    /* Subscription S is consumer S % consumers reading queue S % queues. */
    uint64_t subscriptions;
    uint64_t copies; /* How many deliveries each message should give. */
};

/* `plan` must be freed even after a failure. */
enum outcome plan_read(struct ctl *ctl, struct plan *plan);
void plan_free(struct plan *plan);

static inline uint32_t plan_subscriptions_of(const struct plan *plan, uint32_t consumer)
{
    return (uint32_t)howmany(plan->subscriptions - consumer, plan->consumers);
}
