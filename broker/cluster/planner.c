/* Proposing changes to the roster, and those that the catalog's leader makes by itself. */
#include "broker/cluster/cluster_internal.h"

enum { GONE_MS = 10 * 1000, SPREAD_PERIOD_MS = 1000 };

struct plan planner_draft(const struct cluster *c)
{
    struct plan plan = plan_begin(cluster_roster(c));
    MEMBER_FOREACH (node, c) {
        if (member_is_alive(c, node) && !member_is_draining(c, node) && !c->members[node].leaving)
            plan.presence[node] = PRESENCE_UP;
        else if (member_silence_ms(c, node) > GONE_MS)
            plan.presence[node] = PRESENCE_GONE;
    }
    for (uint32_t group = 0; group < arrlenu(plan.roster->placements); group++)
        arrput(plan.queues, catalog_queues_in(c->catalog, group));
    return plan;
}

static bool has_no_proposal(const struct cluster *c)
{
    return link_has_applied(c->groups[CATALOG_GROUP]->link, c->plan_mark);
}

bool planner_is_free(const struct cluster *c)
{
    return cluster_can_route(c) && has_no_proposal(c) && !recovery_is_under_way(c);
}

bool planner_propose(struct cluster *c, struct plan *plan)
{
    bool changed = plan->changed;
    if (changed) {
        Pb__SetRoster change = PB__SET_ROSTER__INIT;
        change.based_on = plan->based_on;
        change.roster = roster_to_record(plan->roster);
        Pb__Command command = PB__COMMAND__INIT;
        command.action_case = PB__COMMAND__ACTION_SET_ROSTER;
        command.set_roster = &change;

        struct link *link = c->groups[CATALOG_GROUP]->link;
        link_send_command(link, &command.base);
        c->plan_mark = link_mark(link);
        context_stay_awake(c->ctx);
        protobuf_free(change.roster);
    }
    plan_free(plan);
    return changed;
}

static bool can_be_vacated(const struct cluster *c, const struct roster *roster, uint32_t node)
{
    const struct member *m = &c->members[node];
    const struct seat *in_catalog = roster_seat(roster, CATALOG_GROUP, node);
    for (uint32_t shard = CATALOG_GROUP + 1; shard < arrlenu(roster->placements); shard++)
        if (roster_seat(roster, shard, node))
            return false;
    /* Word of an earlier drain is no use: it may have resumed since, out of our hearing. */
    bool is_drained = m->drained && c->roster_version == cluster_roster(c)->version &&
                      m->catalog_version >= c->lease.roster_seen_version;
    /* No declare will wait for it any more, so it must have stopped routing. */
    return in_catalog->has != ROLE_VOTER && node != c->ctx->node &&
           roster->placements[CATALOG_GROUP].settled &&
           (is_drained || c->ctx->now_ms >= m->may_route_until_ms);
}

static void follow_card(struct plan *plan, uint32_t node, const Pb__Card *card)
{
    struct roster_member *listed = &plan->roster->members[node];
    if (strcmp(listed->zone, card->zone) != 0 && strlen(card->zone) < sizeof listed->zone) {
        snprintf(listed->zone, sizeof listed->zone, "%s", card->zone);
        plan->changed = true;
    }
    if (!roster_find(plan->roster, card->name) && strlen(card->name) < sizeof listed->name) {
        snprintf(listed->name, sizeof listed->name, "%s", card->name);
        plan->changed = true;
    }
}

void planner_follow_cards(const struct cluster *c, struct plan *plan)
{
    MEMBER_FOREACH (node, c)
        if (member_card(c, node) && member_is_alive(c, node))
            follow_card(plan, node, member_card(c, node));
}

bool planner_has_work(const struct cluster *c)
{
    struct plan plan = planner_draft(c);
    planner_follow_cards(c, &plan);
    plan_spread(&plan);
    bool changed = plan.changed;
    plan_free(&plan);
    return changed || !has_no_proposal(c);
}

static bool is_moving(const struct cluster *c)
{
    bool moving = false;
    GROUP_FOREACH (g, c)
        moving |= !group_placement(c, g)->settled;
    MEMBER_FOREACH (node, c)
        moving |= cluster_roster(c)->members[node].standing == STANDING_REMOVING;
    return moving;
}

void planner_tick(struct cluster *c)
{
    if (!group_is_confirmed(c, c->groups[CATALOG_GROUP]) || !has_no_proposal(c) ||
        !replica_is_serving(c->groups[CATALOG_GROUP]->replica))
        return;
    if (recovery_is_under_way(c) && recovery_is_clear(c))
        recovery_propose(c);
    bool due = c->ctx->now_ms >= c->spread_ms + SPREAD_PERIOD_MS;
    if (!planner_is_free(c) || !(due || is_moving(c)))
        return;

    struct plan plan = planner_draft(c);
    GROUP_FOREACH (g, c)
        if (!group_placement(c, g)->settled && g->settled_version == group_placement(c, g)->version)
            plan_settle(&plan, g->id);
    MEMBER_FOREACH (node, c) {
        if (plan.roster->members[node].standing == STANDING_REMOVING &&
            can_be_vacated(c, plan.roster, node))
            plan_vacate(&plan, node);
    }
    planner_follow_cards(c, &plan);
    if (due) {
        c->spread_ms = c->ctx->now_ms;
        plan_spread(&plan);
    }
    planner_propose(c, &plan);
}
