/* broker/cluster/death.h: how a message changes when it is dead-lettered, or its delay ends. */
#pragma once
#include "broker/catalog/catalog.h"
#include "broker/queue/shard.h"

/* Scratch space that the rewritten message borrows from. */
struct death_buffers {
    struct writer headers, properties;
};

/* Adds RabbitMQ's x-death headers and readdresses the message as `queue` says. */
struct message death_rewrite(const struct message *message, const Pb__QueueSettings *queue,
                             const struct letter *letter, struct death_buffers *buffers);
/* Negates x-delay, so that the message is not held again. */
struct message death_end_delay(const struct message *message, uint64_t delay_ms,
                               struct death_buffers *buffers);
/* Readdresses a dead letter as it was before its latest death, and returns the queue in which that
 * was; or a nullptr pointer. The history stays in its headers. */
struct bytes death_undo(struct message *message);
/* Whether a rewritten message has been in the queue before, with no rejection since. Nothing but
 * dropping it would end such a loop. */
bool death_is_cycle(const struct message *message, struct bytes headers, struct bytes queue);
