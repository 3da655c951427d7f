/* Changes to the catalog that take many entries to carry out: imports, and policies. */
#include "broker/cluster/rollout.h"
#include "broker/catalog/imports.h"
#include "broker/cluster/cluster_internal.h"

bool cluster_policies_are_in_force(const struct cluster *c, uint64_t version)
{
    GROUP_FOREACH (g, c)
        if (catalog_queues_in(c->catalog, g->id) > 0 && g->policy_version < version)
            return false;
    return true;
}

bool cluster_is_preloading(const struct cluster *c)
{
    return c->is_preloading;
}

void cluster_set_preloading(struct cluster *c, bool is_preloading)
{
    c->is_preloading = is_preloading;
}

bool cluster_needs_checkpoint(const struct cluster *c)
{
    return checkpointer_is_behind(&c->checkpointer);
}

/* An import goes no faster than the slowest node that routes, which would otherwise fall behind
 * and then apply many parts in one turn. */
void rollout_poll(struct cluster *c)
{
    struct group *g = c->groups[CATALOG_GROUP];

    if (!catalog_is_importing(c->catalog) || cluster_needs_checkpoint(c) ||
        !replica_is_serving(g->replica) || cluster_visible_version(c) < c->import.version ||
        (c->import.term == g->term && replica_applied(g->replica) < c->import.index))
        return;
    c->import.term = g->term;
    c->import.version = catalog_version(c->catalog);
    c->import.index =
        replica_propose_command(g->replica, &COMMAND(CONTINUE_IMPORT, continue_import, true)->base);
}
