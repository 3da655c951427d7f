/* broker/histogram.h: how a quantity is distributed, for /metrics. */
#pragma once
#include "proto/base.h"

enum { HISTOGRAM_BUCKETS = 16 };

/* The highest value of each bucket. A scale ends with UINT64_MAX. */
static const uint64_t SYNC_SCALE_US[HISTOGRAM_BUCKETS] = {
    100,   250,    500,    1000,   2500,    5000,    10000,     25000,
    50000, 100000, 250000, 500000, 1000000, 2500000, UINT64_MAX};
static const uint64_t COMMIT_SCALE_MS[HISTOGRAM_BUCKETS] = {
    1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, UINT64_MAX};
/* The bounds that RabbitMQ's dashboard asks for. */
static const uint64_t MESSAGE_SCALE_BYTES[HISTOGRAM_BUCKETS] = {
    100, 1000, 10000, 100000, 1000000, 10000000, 50000000, 100000000, UINT64_MAX};

struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS], sum;
};

static inline void histogram_add(struct histogram *h, const uint64_t *scale, uint64_t value)
{
    size_t bucket = 0;
    while (value > scale[bucket])
        bucket++;
    h->counts[bucket]++;
    h->sum += value;
}
