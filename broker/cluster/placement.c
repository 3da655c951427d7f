/* Which shard a new queue goes to, and which node its clients are best sent to. */
#include "broker/cluster/cluster_internal.h"

static bool takes_queues(const struct cluster *c, uint32_t node)
{
    return cluster_roster(c)->members[node].standing == STANDING_ACTIVE &&
           member_is_alive(c, node) && !member_is_draining(c, node) && !c->members[node].leaving;
}

static uint32_t least_loaded(const struct cluster *c)
{
    uint64_t queues[MAX_NODES + 1] = {};
    GROUP_FOREACH (g, c)
        queues[group_placement(c, g)->home] += catalog_queues_in(c->catalog, g->id);
    uint32_t least = c->ctx->node;
    MEMBER_FOREACH (node, c)
        if (takes_queues(c, node) && queues[node] < queues[least])
            least = node;
    return least;
}

static uint32_t choose_home(const struct cluster *c, struct queue_wishes wishes)
{
    if (wishes.balanced)
        return least_loaded(c);
    uint32_t next = member_after(c, c->ctx->node);
    return !c->ctx->settings->place_queues_remotely ? c->ctx->node
           : next                                   ? next
                                                    : member_after(c, 0);
}

/* One of the shards of that size at `home`, or at any home for 0; or 0 if there is none. */
static uint32_t choose_shard(const struct cluster *c, uint32_t home, uint32_t size,
                             uint64_t connection)
{
    uint32_t chosen = 0;
    uint64_t best = 0;
    GROUP_FOREACH (g, c) {
        const struct placement *p = group_placement(c, g);
        /* A shard that is still on its way to its home comes last. */
        uint64_t rank = (uint64_t)(g->leader == p->home) << 63 |
                        XXH3_64bits_withSeed(&connection, sizeof connection, g->id) >> 1;
        if (g->id != CATALOG_GROUP && p->size == size && (!home || p->home == home) &&
            rank >= best) {
            chosen = g->id;
            best = rank;
        }
    }
    return chosen;
}

uint32_t cluster_place_queue(struct cluster *c, uint64_t connection, struct queue_wishes wishes)
{
    uint32_t most = MAX(SHARD_REPLICAS, (uint32_t)__builtin_popcountll(c->present));
    uint32_t size = wishes.replicas ? MIN(wishes.replicas, most) : SHARD_REPLICAS;
    if (wishes.anywhere && size == SHARD_REPLICAS)
        return choose_shard(c, 0, size, connection);
    uint32_t home = choose_home(c, wishes), shard = choose_shard(c, home, size, connection);
    if (shard || size == SHARD_REPLICAS)
        return shard ? shard : choose_shard(c, 0, size, connection);
    if (cluster_roster(c)->members[home].standing != STANDING_ACTIVE ||
        member_health(c, home) == HEALTH_DEAD)
        home = c->ctx->node;
    shard = choose_shard(c, home, size, connection);
    if (!shard && planner_is_free(c) && takes_queues(c, home)) {
        struct plan plan = planner_draft(c);
        plan_add_shard(&plan, home, size);
        planner_propose(c, &plan);
    }
    return shard;
}

const char *cluster_redirection(const struct cluster *c, uint32_t shard)
{
    const struct group *g = c->groups[shard];
    const Pb__Card *card = c->members[g->leader].card;
    /* A broken connection is the first sign of a death. */
    bool reachable = card && context_backlog(c->ctx, g->leader) != SIZE_MAX;
    return reachable && group_is_led(c, g) && takes_queues(c, g->leader) ? card->amqp : nullptr;
}
