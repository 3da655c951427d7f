/* broker/meter.h: counts of what has happened on this node, and their recent rates.
 * A meter needs no timer: whoever first touches it in a new period takes its sample. */
#pragma once
#include "proto/base.h"

/* A meter has the first so many. */
enum count {
    COUNT_PUBLISH,
    COUNT_ROUTED, /* Once for each queue that a message reaches. */
    EXCHANGE_COUNTS,
    COUNT_DELIVER = EXCHANGE_COUNTS,
    COUNT_DELIVER_NO_ACK,
    COUNT_GET,
    COUNT_GET_NO_ACK,
    COUNT_GET_EMPTY,
    COUNT_REDELIVER,
    COUNT_ACK,
    QUEUE_COUNTS,
    COUNT_CONFIRM = QUEUE_COUNTS,
    COUNT_RETURN_UNROUTABLE,
    COUNT_DROP_UNROUTABLE,
    CHANNEL_COUNTS, /* A vhost has these too. */
    COUNT_PUBLISH_TO_CONFIRM = CHANNEL_COUNTS,
    COUNT_CONNECTION_CREATED,
    COUNT_CONNECTION_CLOSED,
    COUNT_CHANNEL_CREATED,
    COUNT_CHANNEL_CLOSED,
    COUNT_QUEUE_DECLARED,
    COUNT_QUEUE_CREATED,
    COUNT_QUEUE_DELETED,
    NODE_COUNTS,
};

/* Those of a connection. */
enum { OCTETS_RECEIVED, OCTETS_SENT, OCTET_COUNTS };

/* A rate is the average of the last one to two periods. */
enum { METER_PERIOD_MS = 2500 };

struct meter {
    uint32_t refs, width;
    uint64_t period_ends_ms;
    uint64_t totals[]; /* And then what they were when this period began, and the one before. */
};

struct meter *meter_new(uint32_t width);
/* Takes nullptr too. */
void meter_unref(struct meter *m);
void meter_begin_period(struct meter *m, uint64_t now_ms);
/* Per second. */
double meter_rate(struct meter *m, uint32_t count, uint64_t now_ms);

/* What is never used costs only its pointer. */
static inline struct meter *meter_at(struct meter **slot, uint32_t width)
{
    if (__builtin_expect(*slot == nullptr, 0))
        *slot = meter_new(width);
    return *slot;
}

static inline struct meter *meter_ref(struct meter *m)
{
    m->refs++;
    return m;
}

static inline void meter_add(struct meter *m, uint32_t count, uint64_t amount, uint64_t now_ms)
{
    if (__builtin_expect(now_ms >= m->period_ends_ms, 0))
        meter_begin_period(m, now_ms);
    m->totals[count] += amount;
}
