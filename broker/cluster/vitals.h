/* broker/cluster/vitals.h: what this node alone can say, for /metrics. Each thing is counted where
 * it is led, so that a sum over the nodes has it once.
 * Ownership: names are borrowed, and good for this turn. */
#pragma once
#include "broker/cluster/cluster.h"
#include "broker/queue/shard.h"

/* What a follower's log lacks of ours. */
struct replica_lag {
    uint32_t group;
    const char *member;
    uint64_t entries, bytes;
};

/* An stb_ds array. */
struct replica_lag *vitals_lags(const struct cluster *c);
/* False unless this node leads the queue. */
bool vitals_count_queue(const struct cluster *c, const struct queue_info *queue,
                        struct queue_counts *out);
