/* broker/cluster/plan_internal.h: shared by the plan's steps and its search for a good spread. */
#pragma once
#include "broker/catalog/catalog.h"
#include "broker/cluster/plan.h"

static inline struct placement *plan_placement(const struct plan *plan, uint32_t group)
{
    return &plan->roster->placements[group];
}

static inline uint32_t plan_groups(const struct plan *plan)
{
    return (uint32_t)arrlenu(plan->roster->placements);
}

/* A node that is no voter stays in the catalog's group as a learner, and leaves any other. */
void plan_want_voter(struct plan *plan, uint32_t group, uint32_t node, bool voter);
/* Returns its id. It has no seats until plan_spread. */
uint32_t plan_new_shard(struct plan *plan, uint32_t home, uint32_t size);
/* Makes the voters of the shards that are new in this plan their founders. */
void plan_found_new_shards(struct plan *plan);
