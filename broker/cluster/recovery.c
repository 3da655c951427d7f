/* Going on when a majority is gone for good, on an operator's word.
 *
 * Each group that has lost its majority goes on from the newest copy that is left, alone, and then
 * grows again. The dead are struck off at once, so they are turned away should they come back. The
 * catalog goes first: its survivor stamps the forced config with a version far ahead, which tells
 * whoever leads it that the rest is still to do. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

enum { LOST_MS = 3000, SKIPPED_SERIALS = 4096 };

/* More than the lost majority can have used without the survivor. */
static constexpr uint64_t SKIPPED_VERSIONS = UINT64_C(1) << 32;

static bool lacks_a_member(const struct cluster *c, const struct group *g)
{
    SEAT_FOREACH (seat, group_placement(c, g))
        if (!roster_seat_is_held(cluster_roster(c), seat->id) ||
            !member_is_alive(c, seat_node(seat->id)))
            return true;
    return false;
}

bool group_is_lost(const struct cluster *c, const struct group *g)
{
    return c->ctx->now_ms > g->led_ms + LOST_MS && lacks_a_member(c, g);
}

bool recovery_is_clear(const struct cluster *c)
{
    MEMBER_FOREACH (node, c)
        if (member_health(c, node) == HEALTH_SUSPECT)
            return false;
    GROUP_FOREACH (g, c)
        if (!group_is_led(c, g) && lacks_a_member(c, g) && !group_is_lost(c, g))
            return false;
    return true;
}

/* By Raft's rule for votes, so it has all that any of the others knows to be committed. */
uint32_t recovery_survivor(const struct cluster *c, const struct group *g)
{
    struct log_tip best = {};
    MEMBER_FOREACH (node, c) {
        struct log_tip tip = g->tips[node];
        const struct seat *seat = roster_seat(cluster_roster(c), g->id, node);
        if (node == c->ctx->node && g->replica) {
            const struct raft *raft = replica_raft(g->replica);
            tip = (struct log_tip){replica_seat(g->replica), raft_last_term(raft),
                                   raft_last_index(raft)};
        }
        bool newer = tip.term > best.term ||
                     (tip.term == best.term && tip.index + (node == c->ctx->node) > best.index);
        if (seat && seat->id == tip.seat && tip.index > 0 && member_is_alive(c, node) && newer)
            best = tip;
    }
    return best.seat;
}

void recovery_force_catalog(struct cluster *c)
{
    struct group *g = c->groups[CATALOG_GROUP];
    uint64_t stamp = MAX(raft_config(replica_raft(g->replica))->stamp, cluster_roster(c)->version);
    log_warn("recovering: the catalog goes on from this node's copy alone");
    replica_force(g->replica, stamp + SKIPPED_VERSIONS);
}

static uint64_t catalog_stamp(const struct cluster *c)
{
    return raft_config(replica_raft(c->groups[CATALOG_GROUP]->replica))->stamp;
}

bool recovery_is_under_way(const struct cluster *c)
{
    return catalog_stamp(c) > cluster_roster(c)->version + SKIPPED_VERSIONS / 2;
}

void recovery_propose(struct cluster *c)
{
    struct plan plan = planner_draft(c);
    bool forced = recovery_is_under_way(c);
    if (forced) {
        plan.roster->version = catalog_stamp(c);
        plan.roster->last_serial += SKIPPED_SERIALS;
    }
    MEMBER_FOREACH (node, c) {
        if (member_is_alive(c, node) || plan.roster->members[node].standing == STANDING_VACANT)
            continue;
        log_warn("recovering: %s is taken to be gone for good", member_name(c, node));
        plan_vacate(&plan, node);
    }
    if (forced)
        plan_restart(&plan, CATALOG_GROUP, c->ctx->member_id);
    GROUP_FOREACH (g, c)
        if (g->id != CATALOG_GROUP && group_is_lost(c, g))
            plan_restart(&plan, g->id, recovery_survivor(c, g));
    /* A member that was being removed may now be the only one. */
    MEMBER_FOREACH (node, c) {
        if (plan.roster->members[node].standing == STANDING_REMOVING)
            plan.roster->members[node].standing = STANDING_ACTIVE;
    }
    plan_spread(&plan);
    planner_propose(c, &plan);
}
