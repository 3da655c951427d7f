/* broker/catalog/policy.h: which policies apply to a queue or an exchange, and to what effect.
 *
 * The catalog's state holds only the policies. Their effect is worked out for one queue or exchange
 * at a time, when it is next needed, so a change costs the same however many there are. */
#pragma once
#include "broker/catalog/arguments.h"

/* The catalog's version at the last change to any policy. */
uint64_t catalog_policy_version(const struct catalog *catalog);

/* These bring `settings` and `counts_deliveries`, or `alternate`, up to date, and the policies in
 * its destination. */
struct queue_info *queue_follow_policies(struct queue_info *queue);
struct exchange *exchange_follow_policies(struct exchange *exchange);

/* Appends the table of what its policy and its operator policy say together. */
void policy_write_effective(struct writer *w, const struct governors *governors);

/* What a queue that is about to be declared asks of its shard, by its arguments and its policies.
 * Refuses with 406. */
enum status queue_wishes_for(const struct vhost *vhost, const Pb__QueueDefinition *definition,
                             struct queue_wishes *out, struct amqp_error *err);
/* Appends a new queue's arguments, with the vhost's default type if they name none. */
void queue_write_typed_arguments(struct writer *w, const struct vhost *vhost,
                                 const Pb__QueueDefinition *definition);

static inline bool is_policy(const Pb__Definition *definition)
{
    return definition->kind_case == PB__DEFINITION__KIND_POLICY ||
           definition->kind_case == PB__DEFINITION__KIND_OPERATOR_POLICY;
}
