/* broker/queue/lookahead.h: reads a batch a few operations ahead of their applying, and has the
 * processor fetch what they are about. Thousands of queues do not fit in its cache, and waiting for
 * each in turn would be most of the work. It changes nothing. */
#pragma once
#include "broker/queue/queue.h"

struct lookahead {
    struct reader reader; /* Empty in a shard with few queues. */
    uint64_t queue;       /* Of the last publish. */
};

struct lookahead lookahead_begin(const struct shard *shard, struct bytes operations);
/* Once for each operation. */
void lookahead_step(struct lookahead *l, const struct shard *shard);
