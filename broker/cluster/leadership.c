/* A leader's chores: closing the links of silent nodes, and passing leadership on. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

enum { SETTLE_MS = 1000, MAX_TRANSFER_LAG_BYTES = 4 * MIB };

/* By now the node has closed the link's clients itself, if it is running at all. */
static void close_silent_links(struct cluster *c, struct group *g)
{
    const struct machine *machine = replica_machine(g->replica);
    uint64_t patience_ms = 2 * c->ctx->settings->link_timeout_ms;
    for (uint32_t node = 1; node <= c->member_count; node++) {
        const struct session *session = &machine->sessions[node];
        if (node == c->ctx->node || session->epoch == 0 || session->closed ||
            c->ctx->now_ms < MAX(c->members[node].heard_ms, g->since_ms) + patience_ms)
            continue;
        log_warn("group %u closes the link of %s, which has gone silent", g->id,
                 c->state->founding->members[node - 1]->name);
        replica_propose_close(g->replica, node);
    }
}

/* What the voter lacks of our log, or UINT64_MAX if it cannot take over. */
static uint64_t successor_lag(const struct cluster *c, const struct group *g, uint32_t node)
{
    struct raft_progress progress;
    const struct member *m = &c->members[node];
    bool able = member_is_alive(c, node) && !m->leaving &&
                raft_progress(replica_raft(g->replica), node, &progress) && progress.active &&
                !progress.needs_snapshot;
    return able ? progress.lag_bytes : UINT64_MAX;
}

uint32_t leadership_successor(const struct cluster *c, const struct group *g)
{
    const struct raft_config *config = raft_config(replica_raft(g->replica));
    uint32_t best = RAFT_NOBODY;
    uint64_t best_lag = UINT64_MAX;
    for (uint32_t i = 0; i < config->count; i++) {
        uint64_t lag = successor_lag(c, g, config->members[i].id);
        if (config->members[i].voter && lag < best_lag) {
            best = config->members[i].id;
            best_lag = lag;
        }
    }
    return best;
}

void leadership_tick(struct cluster *c, struct group *g)
{
    if (!group_is_ours(c, g) || !replica_is_serving(g->replica))
        return;
    struct raft *raft = replica_raft(g->replica);
    uint64_t now_ms = c->ctx->now_ms;
    if (group_is_confirmed(c, g))
        close_silent_links(c, g);
    if (cluster_self(c)->leaving)
        raft_transfer(raft, leadership_successor(c, g), now_ms);
    else if (g->id != CATALOG_GROUP && now_ms > g->since_ms + SETTLE_MS && g->home_is_current &&
             successor_lag(c, g, g->home) <= MAX_TRANSFER_LAG_BYTES)
        raft_transfer(raft, g->home, now_ms);
}
