/* broker/cluster/steward.h: what a shard's leader adds to its log: the queues that the catalog has
 * gained or lost, ticks when something falls due, and, through its courier, dead letters. */
#pragma once
#include "broker/cluster/cluster_internal.h"

struct steward *steward_new(struct cluster *c, struct group *g);
void steward_free(struct steward *s);

/* Each turn, whether or not this node leads. */
void steward_poll(struct steward *s);
void steward_tick(struct steward *s);
/* On the node's monotonic clock; UINT64_MAX if nothing is due. */
uint64_t steward_deadline_ms(const struct steward *s);

/* The catalog has lost this queue of the shard. */
void steward_review(struct steward *s, uint64_t queue);
/* A snapshot has replaced the catalog, so anything may have changed. */
void steward_review_all(struct steward *s);
