/* A leader's chores: closing the links of silent nodes, and passing leadership on. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

enum { SETTLE_MS = 1000, MAX_TRANSFER_LAG_BYTES = 4 * MIB };

/* By now the node has closed the link's clients itself, if it is running at all. */
static void close_silent_links(struct cluster *c, struct group *g)
{
    const struct machine *machine = replica_machine(g->replica);
    uint64_t patience_ms = 2 * c->ctx->settings->link_timeout_ms;
    for (uint32_t node = 1; node <= MAX_NODES; node++) {
        const struct session *session = &machine->sessions[node];
        if (session->epoch == 0 || session->closed ||
            MIN(member_silence_ms(c, node), c->ctx->now_ms - g->since_ms) < patience_ms)
            continue;
        if (c->members[node].id)
            log_warn("group %u closes the link of %s, which has gone silent", g->id,
                     member_name(c, node));
        replica_propose_close(g->replica, node);
    }
}

static bool is_meant_to_lead(const struct cluster *c, const struct group *g, uint32_t node)
{
    const struct seat *seat = roster_seat(cluster_roster(c), g->id, node);
    return !c->members[node].leaving && !c->members[node].stalled && !member_is_draining(c, node) &&
           seat && seat->wants == ROLE_VOTER;
}

/* What the voter lacks of our log, or UINT64_MAX if it cannot take over. */
static uint64_t successor_lag(const struct cluster *c, const struct group *g, struct raft_member m)
{
    struct raft_progress progress;
    uint32_t node = seat_node(m.id);
    bool able = m.voter && member_is_alive(c, node) && !c->members[node].leaving &&
                raft_progress(replica_raft(g->replica), m.id, &progress) && progress.active &&
                !progress.needs_snapshot;
    return able ? progress.lag_bytes : UINT64_MAX;
}

/* The voter that is least behind, of those meant to lead or else of any; `only` narrows it to a
 * node. */
static uint32_t choose_successor(const struct cluster *c, const struct group *g, bool meant,
                                 uint32_t only, uint64_t max_lag)
{
    const struct raft_config *config = raft_config(replica_raft(g->replica));
    uint32_t best = RAFT_NOBODY;
    for (uint32_t i = 0; i < config->count; i++) {
        uint32_t node = seat_node(config->members[i].id);
        uint64_t lag = successor_lag(c, g, config->members[i]);
        if (lag < max_lag && (!only || node == only) && (!meant || is_meant_to_lead(c, g, node))) {
            best = config->members[i].id;
            max_lag = lag;
        }
    }
    return best;
}

uint32_t leadership_successor(const struct cluster *c, const struct group *g)
{
    uint32_t meant = choose_successor(c, g, true, 0, UINT64_MAX);
    return meant ? meant : choose_successor(c, g, false, 0, UINT64_MAX);
}

static uint32_t next_leader(const struct cluster *c, const struct group *g)
{
    const struct context *ctx = c->ctx;
    uint32_t home = group_placement(c, g)->home;
    if (c->members[ctx->node].leaving)
        return leadership_successor(c, g);

    bool must_go = !is_meant_to_lead(c, g, ctx->node);
    bool home_is_due = must_go || (g->home_is_current && ctx->now_ms > g->since_ms + SETTLE_MS);
    uint32_t next = home && home_is_due ? choose_successor(c, g, true, home, MAX_TRANSFER_LAG_BYTES)
                                        : RAFT_NOBODY;
    return next || !must_go ? next : choose_successor(c, g, true, 0, MAX_TRANSFER_LAG_BYTES);
}

void leadership_tick(struct cluster *c, struct group *g)
{
    /* Spares a group that is new the wait for an election timeout. */
    if (g->replica && g->term == 0 && MAX(group_placement(c, g)->home, 1) == c->ctx->node)
        replica_campaign(g->replica);
    if (!group_is_ours(c, g) || !replica_is_serving(g->replica))
        return;
    if (group_is_confirmed(c, g))
        close_silent_links(c, g);
    raft_transfer(replica_raft(g->replica), next_leader(c, g), c->ctx->now_ms);
}
