/* broker/catalog/rights.h: what a user may do in a vhost, with RabbitMQ's refusals.
 * Ownership: rights are good for as long as catalog_access_epoch stays the same. */
#pragma once
#include "broker/catalog/tenants.h"
#include "proto/message.h"
#include "proto/properties.h"

enum right { RIGHT_CONFIGURE, RIGHT_WRITE, RIGHT_READ, RIGHTS };

struct rights {
    const struct catalog *catalog;
    struct user *user;
    struct vhost *vhost;
    struct rule *permission;
    uint64_t edition, epoch; /* Of the permission; and of the catalog when these were opened. */
};

/* Refuses with 530 unless the user has a permission in the vhost. */
enum status rights_open(const struct catalog *catalog, struct user *user, struct vhost *vhost,
                        struct rights *out, struct amqp_error *err);

/* All of these refuse with 403. The queue or the exchange need not exist. */
enum status rights_queue(const struct rights *r, enum right right, struct bytes name,
                         struct amqp_error *err);
enum status rights_exchange(const struct rights *r, enum right right, struct bytes name,
                            struct amqp_error *err);
/* All that it takes to declare an exchange or a queue, or to make or remove a binding. */
enum status rights_definition(const struct rights *r, const Pb__Definition *definition,
                              struct amqp_error *err);
/* Finds the message's exchange, and makes every check of a publish: so it also refuses with 404,
 * and with 406 for another's user-id. `keys` is an stb_ds array, with those of CC and BCC. Verdicts
 * are remembered, so that a stream of messages runs no expression. */
enum status rights_publish(const struct rights *r, const struct message *message,
                           const struct properties *properties, const struct bytes *keys,
                           struct exchange **out, struct amqp_error *err);

/* For the catalog: the rule is changing or going. */
void rights_forget(struct rule *rule);
