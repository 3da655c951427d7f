/* broker/ctl/perf/latency.h: a histogram of waits, exact to 1 part in 128. */
#pragma once
#include "proto/base.h"

enum { LATENCY_STEP_BITS = 7, LATENCY_BUCKETS = (65 - LATENCY_STEP_BITS) << LATENCY_STEP_BITS };

struct latency {
    uint64_t count, most_us;
    uint64_t buckets[LATENCY_BUCKETS];
};

static inline void latency_add(struct latency *latency, uint64_t us)
{
    int shift = 63 - __builtin_clzll(us | 1 << LATENCY_STEP_BITS) - LATENCY_STEP_BITS;
    latency->buckets[((uint64_t)shift << LATENCY_STEP_BITS) + (us >> shift)]++;
    latency->count++;
    latency->most_us = MAX(latency->most_us, us);
}

/* The wait that `share` of them did not exceed, leaving out those that `earlier` had already. */
uint64_t latency_percentile_us(const struct latency *latency, const struct latency *earlier,
                               double share);
