/* broker/cluster/courier.h: carries a shard's dead letters and delayed messages to their queues,
 * on the node that leads it. It logs each letter's targets, then publishes it to them, and has the
 * shard let go of it once they all have it. A new leader's courier starts over, and the targets
 * drop what they already have. */
#pragma once
#include "broker/cluster/cluster_internal.h"

struct courier *courier_new(struct cluster *c, struct group *g);
void courier_free(struct courier *courier);
void courier_restart(struct courier *courier);
/* Only on the leader. */
void courier_poll(struct courier *courier);
