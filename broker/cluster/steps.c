#include "broker/cluster/steps.h"
#include "broker/cluster/cluster_internal.h"
#include "broker/settings_values.h"

enum { DIAL_PATIENCE_MS = 1500, INVITE_PERIOD_MS = 500 };

#define SAY(step, result, ...) (snprintf((step)->text, sizeof(step)->text, __VA_ARGS__), result)

static enum step_result propose(struct cluster *c, struct step *step, struct plan *plan)
{
    if (!planner_propose(c, plan))
        return STEP_RECORDED;
    step->acted_ms = c->ctx->now_ms;
    return SAY(step, STEP_WAITING, "the catalog has yet to take the change");
}

static enum step_result add(struct cluster *c, struct step *step)
{
    uint64_t now_ms = c->ctx->now_ms;
    struct address_text address = address_format(&step->address);
    struct peer_sighting sighting = peers_seek(c->ctx->peers, &step->address);
    struct stranger *s = stranger_find(c, sighting.uid);
    uint32_t node = cluster_node_of(c, sighting.uid);
    if (node && cluster_roster(c)->members[node].id == c->members[node].id) {
        snprintf(step->name, sizeof step->name, "%s", member_name(c, node));
        return STEP_RECORDED;
    }
    if (!s) {
        bool hopeless =
            !step->acted_ms && sighting.problem && now_ms > step->began_ms + DIAL_PATIENCE_MS;
        return SAY(step, hopeless ? STEP_REFUSED : STEP_WAITING, "cannot add the node at %s: %s",
                   address.text, sighting.problem ? sighting.problem : "it has yet to answer");
    }
    const char *obstacle = step->acted_ms && s->refusal ? s->refusal : joining_obstacle(c, s->card);
    if (obstacle)
        return SAY(step, STEP_REFUSED, "cannot add %s at %s: %s", s->card->name, address.text,
                   obstacle);

    bool has_applied = s->card->cluster_id == c->state->cluster_id && !s->card->member_id;
    if (!has_applied && (!step->acted_ms || now_ms > step->acted_ms + INVITE_PERIOD_MS)) {
        free(s->refusal);
        s->refusal = nullptr;
        joining_invite(c, sighting.uid);
        step->acted_ms = now_ms;
    }
    return SAY(step, STEP_WAITING, "%s has yet to join", s->card->name);
}

/* A voter that is away, other than `node`, if the group has no majority without those; or `node`
 * itself, if it has none without that one alone; or else 0. */
static uint32_t majority_needs(const struct cluster *c, const struct roster *roster, uint32_t group,
                               bool as_wanted, uint32_t node)
{
    uint32_t voters = 0, staying = 0, away = node;
    SEAT_FOREACH (seat, &roster->placements[group]) {
        uint32_t holder = seat_node(seat->id);
        if ((as_wanted ? seat->wants : seat->has) != ROLE_VOTER)
            continue;
        voters++;
        if (holder != node && roster_seat_is_held(roster, seat->id) && member_is_alive(c, holder) &&
            !member_is_draining(c, holder))
            staying++;
        else if (holder != node)
            away = holder;
    }
    return 2 * staying > voters ? 0 : away;
}

static const char *absence_of(const struct cluster *c, uint32_t node)
{
    return !member_is_alive(c, node)     ? "down"
           : member_is_draining(c, node) ? "draining"
                                         : "catching up";
}

static enum step_result refuse_for(const struct cluster *c, struct step *step, uint32_t away)
{
    return SAY(
        step, member_health(c, away) == HEALTH_SUSPECT ? STEP_WAITING : STEP_REFUSED,
        "without %s there would be no majority, as %s is %s; bring that back or remove it first",
        step->name, member_name(c, away), absence_of(c, away));
}

static enum step_result check_drain(const struct cluster *c, struct step *step, uint32_t node)
{
    const struct roster *roster = cluster_roster(c);
    uint32_t unprotected = 0;
    GROUP_FOREACH (g, c) {
        if (!roster_seat(roster, g->id, node))
            continue;
        uint32_t away = majority_needs(c, roster, g->id, true, node);
        if (group_placement(c, g)->size < SHARD_REPLICAS)
            unprotected += catalog_queues_in(c->catalog, g->id);
        else if (away == node)
            return SAY(step, STEP_REFUSED,
                       "without %s there would be no majority; it takes three members to spare one",
                       step->name);
        else if (away)
            return refuse_for(c, step, away);
        else if (majority_needs(c, roster, g->id, false, node))
            return SAY(step, STEP_WAITING,
                       "replicas are on the move, and there is no majority without %s until they "
                       "have arrived",
                       step->name);
    }
    if (unprotected)
        return SAY(step, STEP_RECORDED,
                   "%u queues with fewer than three replicas will be unavailable while %s is down",
                   unprotected, step->name);
    return STEP_RECORDED;
}

bool steps_can_spare(const struct cluster *c, uint32_t node)
{
    return check_drain(c, &(struct step){}, node) == STEP_RECORDED;
}

static enum step_result drain(struct cluster *c, struct step *step, uint32_t node)
{
    if (!member_is_alive(c, node) || !member_card(c, node))
        return SAY(step, member_health(c, node) == HEALTH_DEAD ? STEP_REFUSED : STEP_WAITING,
                   "%s is down, so there is nothing to drain", step->name);
    enum step_result result = check_drain(c, step, node);
    if (result != STEP_RECORDED || member_is_draining(c, node))
        return result;
    struct plan plan = planner_draft(c);
    plan.roster->members[node].drained_boot = member_card(c, node)->boot;
    plan.changed = true;
    return propose(c, step, &plan);
}

static enum step_result resume(struct cluster *c, struct step *step, uint32_t node)
{
    struct plan plan = planner_draft(c);
    struct roster_member *m = &plan.roster->members[node];
    plan.changed = m->drained_boot || m->standing == STANDING_REMOVING;
    m->drained_boot = 0;
    m->standing = STANDING_ACTIVE;
    if (plan.changed && member_is_alive(c, node)) {
        plan.presence[node] = PRESENCE_UP;
        plan_spread(&plan);
    }
    return propose(c, step, &plan);
}

/* A group can change its members only while it has a majority. One with no queues is replaced. */
static enum step_result check_movable(const struct cluster *c, struct step *step, uint32_t node,
                                      struct plan *plan)
{
    GROUP_FOREACH (g, c) {
        uint32_t queues = catalog_queues_in(c->catalog, g->id);
        if (!roster_seat(cluster_roster(c), g->id, node) || group_is_led(c, g))
            continue;
        if (!group_is_lost(c, g) || g->id == CATALOG_GROUP)
            return SAY(step, STEP_WAITING, "group %u has no leader", g->id);
        if (queues > 0)
            return SAY(step, STEP_REFUSED,
                       "%s has %s of %u queues in shard %u; bring the dead back or, if their data "
                       "is gone for good, see 'tercetctl recover'",
                       step->name,
                       recovery_survivor(c, g) ? "a copy that is needed for the majority"
                                               : "the last copy",
                       queues, g->id);
        plan_restart(plan, g->id, 0);
    }
    return STEP_RECORDED;
}

static enum step_result check_outcome(const struct cluster *c, struct step *step, uint32_t node,
                                      const struct roster *next)
{
    for (uint32_t group = 0; group < arrlenu(next->placements); group++) {
        if (!roster_seat(next, group, node))
            continue;
        uint32_t away = majority_needs(c, next, group, true, node);
        if (away)
            return refuse_for(c, step, away);
        SEAT_FOREACH (seat, &next->placements[group]) {
            uint32_t holder = seat_node(seat->id);
            if (seat->wants == ROLE_VOTER && seat->has != ROLE_VOTER && !member_is_alive(c, holder))
                return SAY(step,
                           member_health(c, holder) == HEALTH_DEAD ? STEP_REFUSED : STEP_WAITING,
                           "%s is down, and would have to take over replicas of %s; bring it back "
                           "or remove it first",
                           member_name(c, holder), step->name);
        }
    }
    return STEP_RECORDED;
}

static enum step_result remove_member(struct cluster *c, struct step *step, uint32_t node)
{
    uint32_t active = 0;
    if (cluster_roster(c)->members[node].standing == STANDING_REMOVING)
        return STEP_RECORDED;
    MEMBER_FOREACH (other, c)
        active += cluster_roster(c)->members[other].standing == STANDING_ACTIVE;
    if (active == 1)
        return SAY(step, STEP_REFUSED, "%s is the last member, and has the last copy of everything",
                   step->name);

    struct plan plan = planner_draft(c);
    enum step_result result = check_movable(c, step, node, &plan);
    if (result == STEP_RECORDED) {
        plan.roster->members[node].standing = STANDING_REMOVING;
        plan.changed = true;
        plan_spread(&plan);
        result = check_outcome(c, step, node, plan.roster);
    }
    if (result == STEP_RECORDED)
        return propose(c, step, &plan);
    plan_free(&plan);
    return result;
}

static enum step_result recover(struct cluster *c, struct step *step)
{
    const struct group *catalog = c->groups[CATALOG_GROUP];
    if (recovery_is_under_way(c) || !recovery_is_clear(c))
        return SAY(step, STEP_WAITING, "it is not yet clear which members and groups are lost");
    bool needed = false;
    GROUP_FOREACH (g, c)
        needed |= group_is_lost(c, g);
    if (!needed)
        return step->acted_ms ? STEP_RECORDED
                              : SAY(step, STEP_REFUSED,
                                    "no majority is lost; a dead member can simply be removed");

    if (group_is_lost(c, catalog)) {
        uint32_t survivor = seat_node(recovery_survivor(c, catalog));
        if (survivor != c->ctx->node)
            return SAY(step, STEP_REFUSED, "%s has the newest copy of the catalog; run this there",
                       survivor ? member_name(c, survivor) : "no member within reach");
        recovery_force_catalog(c);
        step->acted_ms = c->ctx->now_ms;
    } else if (planner_is_free(c)) {
        recovery_propose(c);
        step->acted_ms = c->ctx->now_ms;
    }
    return SAY(step, STEP_WAITING, "the recovery is under way");
}

static bool was_removed(const struct cluster *c, const char *name)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (cluster_roster(c)->members[node].id && strcmp(member_name(c, node), name) == 0)
            return true;
    return false;
}

enum step_result step_advance(struct cluster *c, struct step *step)
{
    step->text[0] = '\0';
    step->began_ms = step->began_ms ? step->began_ms : c->ctx->now_ms;
    if (!c->groups)
        return SAY(step, STEP_WAITING, "this node has yet to join a cluster");
    if (step->kind == STEP_RECOVER)
        return recover(c, step);
    /* It may be a member that has moved, and the very one that the majority lacks. */
    if (step->kind == STEP_ADD)
        peers_seek(c->ctx->peers, &step->address);
    if (!planner_is_free(c) || !group_is_led(c, c->groups[CATALOG_GROUP]))
        return SAY(step, STEP_WAITING, "this node does not reach a majority of the cluster");
    if (step->kind == STEP_ADD)
        return add(c, step);
    if (step->kind == STEP_REBALANCE) {
        struct plan plan = planner_draft(c);
        planner_follow_cards(c, &plan);
        plan_rebalance(&plan, 0);
        return propose(c, step, &plan);
    }

    uint32_t node = roster_find(cluster_roster(c), step->name);
    if (!node && step->kind == STEP_REMOVE && was_removed(c, step->name))
        return STEP_RECORDED;
    if (!node)
        return SAY(step, STEP_NO_SUCH_MEMBER, "no member is called '%s'", step->name);
    if (step->kind == STEP_REMOVE)
        return remove_member(c, step, node);
    return step->kind == STEP_DRAIN ? drain(c, step, node) : resume(c, step, node);
}
