/* broker/catalog/rights.h: what a user may do in a vhost, with RabbitMQ's refusals.
 * Ownership: rights are good for as long as catalog_access_epoch stays the same. */
#pragma once
#include "broker/catalog/tenants.h"

enum right { RIGHT_CONFIGURE, RIGHT_WRITE, RIGHT_READ, RIGHTS };

struct rights {
    const struct catalog *catalog;
    struct user *user;
    struct vhost *vhost;
    struct rule *permission;
};

/* Refuses with 530 unless the user has a permission in the vhost. */
enum status rights_open(const struct catalog *catalog, struct user *user, struct vhost *vhost,
                        struct rights *out, struct amqp_error *err);

/* All of these refuse with 403. The queue or the exchange need not exist. */
enum status rights_queue(const struct rights *r, enum right right, struct bytes name,
                         struct amqp_error *err);
enum status rights_exchange(const struct rights *r, enum right right, struct bytes name,
                            struct amqp_error *err);
/* A passive declare takes any one right. */
enum status rights_passive(const struct rights *r, bool is_exchange, struct bytes name,
                           struct amqp_error *err);
/* All that it takes to declare an exchange or a queue, or to make or remove a binding. */
enum status rights_definition(const struct rights *r, const Pb__Definition *definition,
                              struct amqp_error *err);
/* Call it for each key, those of CC and BCC too. It remembers its verdicts, so that a stream of
 * messages runs no expression. */
enum status rights_publish(const struct rights *r, const struct exchange *exchange,
                           struct bytes key, struct amqp_error *err);
/* Refuses with 406 a user-id property that is another's, unless the user is an impersonator. */
enum status rights_user_id(const struct rights *r, struct bytes user_id, struct amqp_error *err);

/* For the catalog: the rule is changing or going. */
void rights_forget(struct rule *rule);
