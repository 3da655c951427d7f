/* broker/queue/model_testkit.h: what queues with no settings should do, as plainly as possible:
 * the oldest ready message goes to the consumer with credit that has waited longest. */
#pragma once
#include "proto/batch.h"
#include "proto/containers.h"

enum { PLAIN_QUEUES = 2 }; /* Their ids start at 1. */

struct model_message {
    uint64_t serial;
    uint64_t holder, number; /* No holder while it is ready. */
    uint32_t returns;
};

struct model_consumer {
    uint64_t id, queue, credit, next_number, turn, purged_before;
    uint32_t node;
    bool subscribed;
};

struct model {
    struct model_message *queues[PLAIN_QUEUES + 1];
    struct model_consumer *consumers; /* By rising id. */
    uint64_t turns;
};

/* These ignore what concerns other queues. */
void model_publish(struct model *m, uint64_t queue, uint64_t serial);
void model_apply(struct model *m, uint32_t node, const struct op *op);
void model_close_session(struct model *m, uint32_t node);
void model_free(struct model *m);
