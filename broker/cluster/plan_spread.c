/* Choosing homes and replicas. Every move strictly improves the spread, so the search ends, and a
 * second one finds nothing to do. Only shards of the usual size count toward a node's share. */
#include "broker/cluster/plan_internal.h"

#define NODE_FOREACH(node) for (uint32_t node = 1; node <= MAX_NODES; node++)

struct shares {
    int64_t homes[MAX_NODES + 1], led_queues[MAX_NODES + 1];
    int64_t replicas[MAX_NODES + 1], held_queues[MAX_NODES + 1];
};

/* Compared from the first figure on. Higher is better. */
struct merit {
    int64_t figures[4];
};

static bool improves(struct merit *best, struct merit merit)
{
    for (size_t i = 0; i < ARRAY_LEN(merit.figures); i++) {
        if (merit.figures[i] < best->figures[i])
            return false;
        if (merit.figures[i] > best->figures[i]) {
            *best = merit;
            return true;
        }
    }
    return false;
}

static const struct merit WORST = {{INT64_MIN}};

static bool is_active(const struct plan *plan, uint32_t node)
{
    return plan->roster->members[node].standing == STANDING_ACTIVE;
}

static bool is_up(const struct plan *plan, uint32_t node)
{
    return is_active(plan, node) && plan->presence[node] == PRESENCE_UP;
}

static bool is_usual(const struct plan *plan, uint32_t group)
{
    return group != CATALOG_GROUP && plan_placement(plan, group)->size == SHARD_REPLICAS;
}

static int64_t queues_in(const struct plan *plan, uint32_t group)
{
    return group < arrlenu(plan->queues) ? plan->queues[group] : 0;
}

static bool votes(const struct plan *plan, uint32_t group, uint32_t node)
{
    const struct seat *seat = roster_seat(plan->roster, group, node);
    return seat && seat->wants == ROLE_VOTER;
}

static bool has_data(const struct plan *plan, uint32_t group, uint32_t node)
{
    const struct seat *seat = roster_seat(plan->roster, group, node);
    return seat && seat->has == ROLE_VOTER;
}

static struct shares count_shares(const struct plan *plan)
{
    struct shares s = {};
    for (uint32_t group = 0; group < plan_groups(plan); group++) {
        const struct placement *p = plan_placement(plan, group);
        if (!is_usual(plan, group))
            continue;
        s.homes[p->home]++;
        s.led_queues[p->home] += queues_in(plan, group);
        SEAT_FOREACH (seat, p) {
            s.replicas[seat_node(seat->id)] += seat->wants == ROLE_VOTER;
            s.held_queues[seat_node(seat->id)] +=
                (seat->wants == ROLE_VOTER) * queues_in(plan, group);
        }
    }
    return s;
}

/* The group's voters, other than `node` and `except`, that are in the zone of `node`. */
static int64_t neighbours(const struct plan *plan, uint32_t group, uint32_t node, uint32_t except)
{
    const struct roster_member *members = plan->roster->members;
    int64_t count = 0;
    SEAT_FOREACH (seat, plan_placement(plan, group)) {
        uint32_t other = seat_node(seat->id);
        count += seat->wants == ROLE_VOTER && other != node && other != except &&
                 members[node].zone[0] && strcmp(members[node].zone, members[other].zone) == 0;
    }
    return count;
}

/* What the sum of the squares of two loads falls by, halved, when `amount` goes to the lower. */
static int64_t evening(int64_t from, int64_t to, int64_t amount)
{
    return amount * (from - to - amount);
}

/* Homes */

static void set_home(struct plan *plan, uint32_t group, uint32_t node)
{
    plan_placement(plan, group)->home = node;
    plan->changed = true;
}

static bool waits_in_vain(const struct plan *plan, uint32_t group, uint32_t node)
{
    return plan->presence[node] == PRESENCE_GONE && !has_data(plan, group, node);
}

static void adopt_orphans(struct plan *plan)
{
    for (uint32_t group = CATALOG_GROUP + 1; group < plan_groups(plan); group++) {
        const struct placement *p = plan_placement(plan, group);
        if (p->successor || (is_active(plan, p->home) && !waits_in_vain(plan, group, p->home)))
            continue;
        struct shares s = count_shares(plan);
        struct merit best = WORST;
        uint32_t home = p->home;
        NODE_FOREACH (node) {
            /* A shard of another size goes where its data is, if it can. */
            int64_t homes = is_usual(plan, group) ? s.homes[node] : 0;
            struct merit merit = {
                {is_up(plan, node), -homes, has_data(plan, group, node), -s.led_queues[node]}};
            if (is_active(plan, node) && improves(&best, merit))
                home = node;
        }
        if (home != p->home && (is_up(plan, home) || !is_active(plan, p->home)))
            set_home(plan, group, home);
    }
}

static bool even_homes_once(struct plan *plan)
{
    struct shares s = count_shares(plan);
    uint32_t poorest = 0, chosen = 0;
    NODE_FOREACH (node)
        if (is_up(plan, node) && (!poorest || s.homes[node] < s.homes[poorest]))
            poorest = node;
    if (!poorest)
        return false;

    struct merit best = WORST;
    for (uint32_t group = 0; group < plan_groups(plan); group++) {
        uint32_t home = plan_placement(plan, group)->home;
        if (is_usual(plan, group) && is_up(plan, home) &&
            s.homes[home] > MAX(SHARDS_PER_NODE, s.homes[poorest] + 1) &&
            improves(&best, (struct merit){{s.homes[home], has_data(plan, group, poorest)}}))
            chosen = group;
    }
    if (chosen)
        set_home(plan, chosen, poorest);
    else if (s.homes[poorest] < SHARDS_PER_NODE)
        plan_new_shard(plan, poorest, SHARD_REPLICAS);
    else
        return false;
    return true;
}

static bool trade_homes_once(struct plan *plan, uint32_t newcomer)
{
    struct shares s = count_shares(plan);
    struct merit best = {{0, INT64_MAX}};
    uint32_t given = 0, taken = 0;
    for (uint32_t heavy = 0; heavy < plan_groups(plan); heavy++) {
        for (uint32_t light = 0; light < plan_groups(plan); light++) {
            uint32_t from = plan_placement(plan, heavy)->home,
                     to = plan_placement(plan, light)->home;
            int64_t amount = queues_in(plan, heavy) - queues_in(plan, light);
            if (amount <= 0 || !is_usual(plan, heavy) || !is_usual(plan, light) ||
                !is_up(plan, from) || !is_up(plan, to) || (newcomer && to != newcomer))
                continue;
            int64_t gain = evening(s.led_queues[from], s.led_queues[to], amount);
            if (improves(&best, (struct merit){{gain, has_data(plan, heavy, to)}})) {
                given = heavy;
                taken = light;
            }
        }
    }
    if (!given)
        return false;
    uint32_t from = plan_placement(plan, given)->home;
    set_home(plan, given, plan_placement(plan, taken)->home);
    set_home(plan, taken, from);
    return true;
}

/* Replicas */

/* A member that is being removed, and is not gone, still has a vote to pass on. */
static bool is_handed_over(const struct plan *plan, uint32_t group)
{
    NODE_FOREACH (node)
        if (plan->roster->members[node].standing == STANDING_REMOVING &&
            plan->presence[node] != PRESENCE_GONE && has_data(plan, group, node))
            return true;
    return false;
}

/* A group does without a member that went before it had the data, or two such members would each
 * hold up the other's removal. But it rather waits than gives up a copy that it has. */
static bool is_eligible(const struct plan *plan, uint32_t group, uint32_t node)
{
    return is_active(plan, node) &&
           (node == plan_placement(plan, group)->home || !waits_in_vain(plan, group, node) ||
            is_handed_over(plan, group));
}

/* The node that should be the next to become a voter or, with `adding` false, to stop being one. */
static uint32_t choose_voter(const struct plan *plan, uint32_t group, bool adding)
{
    struct shares s = count_shares(plan);
    struct merit best = WORST;
    uint32_t chosen = 0;
    int64_t sign = adding ? 1 : -1;
    NODE_FOREACH (node) {
        if (!is_eligible(plan, group, node) || votes(plan, group, node) == adding ||
            node == plan_placement(plan, group)->home)
            continue;
        struct merit merit = {{sign * is_up(plan, node), -sign * neighbours(plan, group, node, 0),
                               sign * has_data(plan, group, node), -sign * s.replicas[node]}};
        chosen = improves(&best, merit) ? node : chosen;
    }
    return chosen;
}

static void fill_group(struct plan *plan, uint32_t group)
{
    const struct placement *p = plan_placement(plan, group);
    uint32_t eligible = 0, voters = 0;
    NODE_FOREACH (node) {
        bool wanted =
            is_eligible(plan, group, node) && (node == p->home || votes(plan, group, node));
        if (wanted != votes(plan, group, node))
            plan_want_voter(plan, group, node, wanted);
        eligible += is_eligible(plan, group, node);
        voters += wanted;
    }
    for (; voters < MIN(p->size, eligible); voters++)
        plan_want_voter(plan, group, choose_voter(plan, group, true), true);
    for (; voters > p->size; voters--)
        plan_want_voter(plan, group, choose_voter(plan, group, false), false);
}

struct move {
    uint32_t group, from, to;
    struct merit merit;
};

static void consider_moves(const struct plan *plan, const struct shares *s, uint32_t group,
                           uint32_t from, struct move *best)
{
    bool stuck = waits_in_vain(plan, group, from), all_up = true;
    SEAT_FOREACH (seat, plan_placement(plan, group))
        all_up &= seat->wants != ROLE_VOTER || is_up(plan, seat_node(seat->id));
    if (from == plan_placement(plan, group)->home || !(stuck || all_up))
        return;
    NODE_FOREACH (to) {
        if (!is_up(plan, to) || votes(plan, group, to))
            continue;
        int64_t zones = neighbours(plan, group, from, 0) - neighbours(plan, group, to, from);
        int64_t count = is_usual(plan, group) ? evening(s->replicas[from], s->replicas[to], 1) : 0;
        int64_t load = evening(s->held_queues[from], s->held_queues[to], queues_in(plan, group));
        bool helps = stuck || zones > 0 || (zones == 0 && count > 0);
        /* Of equal moves, one that has yet to be made, or that goes back, copies nothing more. */
        int64_t is_free = !has_data(plan, group, from) || has_data(plan, group, to);
        if (helps && improves(&best->merit, (struct merit){{zones, count, is_free, load}}))
            *best = (struct move){group, from, to, best->merit};
    }
}

static bool move_replica_once(struct plan *plan)
{
    struct shares s = count_shares(plan);
    struct move best = {.merit = WORST};
    for (uint32_t group = 0; group < plan_groups(plan); group++)
        SEAT_FOREACH (seat, plan_placement(plan, group))
            if (seat->wants == ROLE_VOTER)
                consider_moves(plan, &s, group, seat_node(seat->id), &best);
    if (!best.to)
        return false;
    plan_want_voter(plan, best.group, best.from, false);
    plan_want_voter(plan, best.group, best.to, true);
    return true;
}

static void give_homes(struct plan *plan)
{
    adopt_orphans(plan);
    while (even_homes_once(plan))
        continue;
}

void plan_spread(struct plan *plan)
{
    give_homes(plan);
    for (uint32_t group = 0; group < plan_groups(plan); group++)
        if (!plan_placement(plan, group)->successor)
            fill_group(plan, group);
    while (move_replica_once(plan))
        continue;
    plan_found_new_shards(plan);
}

void plan_rebalance(struct plan *plan, uint32_t newcomer)
{
    give_homes(plan);
    while (trade_homes_once(plan, newcomer))
        continue;
    plan_spread(plan);
}
