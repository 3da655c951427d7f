/* broker/seeding.h: offers the `user` and `password` settings to the catalog, once at each start.
 * broker/catalog/seeds.c decides what comes of it. */
#pragma once
#include "broker/cluster/cluster.h"
#include "broker/store/worker.h"

struct seeding;

struct seeding *seeding_new(struct context *ctx, struct cluster *cluster, struct worker *worker);
/* After the worker. */
void seeding_free(struct seeding *s);
void seeding_advance(struct seeding *s);
bool seeding_is_done(const struct seeding *s);
/* Whether a login under this name should wait, as its user may be about to come or change. */
bool seeding_is_under_way(const struct seeding *s, struct bytes user);
/* Whether the name is that of an administrator whom the catalog would make, if it had a majority.
 * Recovering from the loss of one takes an administrator. */
bool seeding_stands_in(const struct seeding *s, struct bytes user);
bool seeding_has_password(const struct seeding *s, struct bytes password);
