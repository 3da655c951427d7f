#include "broker/ctl/perf/latency.h"

static uint64_t top_of(uint64_t bucket)
{
    uint64_t shift = MAX(bucket >> LATENCY_STEP_BITS, 1) - 1;
    return ((bucket - (shift << LATENCY_STEP_BITS) + 1) << shift) - 1;
}

uint64_t latency_percentile_us(const struct latency *latency, const struct latency *earlier,
                               double share)
{
    double wanted = share * (double)(latency->count - (earlier ? earlier->count : 0));
    for (uint64_t bucket = 0, below = 0; bucket < LATENCY_BUCKETS; bucket++) {
        below += latency->buckets[bucket] - (earlier ? earlier->buckets[bucket] : 0);
        if ((double)below >= wanted)
            return MIN(top_of(bucket), latency->most_us);
    }
    return latency->most_us;
}
