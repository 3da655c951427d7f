/* What must hold of a roster after any history of joins, losses, removals and moves. */
#include "broker/cluster/plan_internal.h"
#include "proto/codec_testkit.h"

enum { SEEDS = 300, STEPS = 40, MOST_MEMBERS = 12 };

#define NODE_FOREACH(node) for (uint32_t node = 1; node <= MAX_NODES; node++)
#define REQUIRE(w, condition)                                                                      \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("seed %u, step %d: %s", (w)->seed, (w)->step, #condition);                    \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

struct world {
    unsigned seed, random;
    int step;
    uint32_t zones, names;
    struct roster *roster;
    enum presence presence[MAX_NODES + 1];
    uint32_t *queues;
};

static uint32_t below(struct world *w, size_t bound)
{
    return (uint32_t)pick_below(&w->random, bound);
}

static bool is_active(const struct roster *roster, uint32_t node)
{
    return roster->members[node].standing == STANDING_ACTIVE;
}

static uint32_t count_active(const struct roster *roster)
{
    uint32_t count = 0;
    NODE_FOREACH (node)
        count += is_active(roster, node);
    return count;
}

static uint32_t any_active(struct world *w)
{
    uint32_t node = 0;
    while (!is_active(w->roster, node))
        node = 1 + below(w, MAX_NODES);
    return node;
}

static const struct seat *seat_with_id(const struct roster *roster, uint32_t group, uint32_t id)
{
    if (group >= arrlenu(roster->placements))
        return nullptr;
    SEAT_FOREACH (seat, &roster->placements[group])
        if (seat->id == id)
            return seat;
    return nullptr;
}

static struct plan draft(struct world *w)
{
    struct plan plan = plan_begin(w->roster);
    memcpy(plan.presence, w->presence, sizeof plan.presence);
    while (arrlenu(w->queues) < plan_groups(&plan))
        arrput(w->queues, below(w, 2) * below(w, 100));
    ARRAY_FOREACH (count, w->queues)
        arrput(plan.queues, *count);
    return plan;
}

static void check_group(const struct world *w, const struct roster *next, uint32_t group)
{
    const struct placement *p = &next->placements[group];
    uint32_t voters = 0;
    SEAT_FOREACH (seat, p) {
        const struct seat *before = seat_with_id(w->roster, group, seat->id);
        bool seats_are_never_used_again = before || seat_serial(seat->id) > w->roster->last_serial;
        REQUIRE(w, seats_are_never_used_again);
        bool only_new_groups_are_founded =
            !seat->founder || (before ? before->founder : group >= arrlenu(w->roster->placements));
        REQUIRE(w, only_new_groups_are_founded);
        bool a_change_unsettles = !p->settled || seat->has == seat->wants;
        REQUIRE(w, a_change_unsettles);
        if (seat->wants != ROLE_VOTER)
            continue;
        voters++;
        REQUIRE(w, is_active(next, seat_node(seat->id)));
        REQUIRE(w, roster_seat(next, group, seat_node(seat->id)) == seat);
    }
    uint32_t gone = 0;
    NODE_FOREACH (node)
        gone += is_active(next, node) && w->presence[node] == PRESENCE_GONE;
    REQUIRE(w, voters <= MIN(p->size, count_active(next)));
    REQUIRE(w, voters >= MIN(p->size, count_active(next) - gone));
    const struct seat *at_home = p->home ? roster_seat(next, group, p->home) : nullptr;
    REQUIRE(w, group == CATALOG_GROUP || (at_home && at_home->wants == ROLE_VOTER));
}

static void adopt(struct world *w, struct plan *plan)
{
    for (uint32_t group = 0; group < plan_groups(plan); group++)
        if (!plan_placement(plan, group)->successor)
            check_group(w, plan->roster, group);
    NODE_FOREACH (node) {
        const struct seat *in_catalog = roster_seat(plan->roster, CATALOG_GROUP, node);
        if (is_active(plan->roster, node))
            REQUIRE(w, in_catalog && in_catalog->id == plan->roster->members[node].id &&
                           in_catalog->wants != ROLE_NONE);
    }
    roster_free(w->roster);
    w->roster = roster_copy(plan->roster);
    plan_free(plan);
}

/* For every step but those that end a move or give a majority up. */
static void adopt_keeping_copies(struct world *w, struct plan *plan)
{
    for (uint32_t group = 0; group < arrlenu(w->roster->placements); group++) {
        SEAT_FOREACH (seat, &w->roster->placements[group]) {
            const struct seat *after = seat_with_id(plan->roster, group, seat->id);
            REQUIRE(w, seat->has == ROLE_NONE || (after && after->has == seat->has));
        }
    }
    adopt(w, plan);
}

static uint32_t admit_as(struct world *w, const char *name)
{
    char zone[16] = "";
    if (w->zones)
        snprintf(zone, sizeof zone, "z%u", below(w, w->zones));
    struct plan plan = draft(w);
    uint32_t node = plan_admit(&plan, (uint64_t)rand_r(&w->random), name, zone, "");
    w->presence[node] = PRESENCE_UP;
    adopt_keeping_copies(w, &plan);
    return node;
}

static uint32_t admit_newcomer(struct world *w)
{
    char name[16];
    snprintf(name, sizeof name, "n%u", ++w->names);
    return admit_as(w, name);
}

static void join(struct world *w)
{
    if (count_active(w->roster) < MOST_MEMBERS)
        REQUIRE(w, admit_newcomer(w) != 0);
}

static void return_wiped(struct world *w)
{
    uint32_t node = any_active(w);
    struct roster_member before = w->roster->members[node];
    REQUIRE(w, admit_as(w, before.name) == node);
    REQUIRE(w, !roster_seat_is_held(w->roster, before.id));
}

static void begin_removal(struct world *w)
{
    if (count_active(w->roster) == 1)
        return;
    struct plan plan = draft(w);
    plan.roster->members[any_active(w)].standing = STANDING_REMOVING;
    plan_spread(&plan);
    adopt_keeping_copies(w, &plan);
}

static void change_presence(struct world *w)
{
    w->presence[any_active(w)] = below(w, PRESENCE_UP + 1);
    struct plan plan = draft(w);
    plan_spread(&plan);
    adopt_keeping_copies(w, &plan);
}

static void add_shard(struct world *w)
{
    struct plan plan = draft(w);
    plan_add_shard(&plan, any_active(w), 1 + below(w, 7));
    adopt_keeping_copies(w, &plan);
}

static int64_t unevenness(const struct world *w)
{
    int64_t led[MAX_NODES + 1] = {}, sum = 0;
    for (uint32_t group = CATALOG_GROUP + 1; group < arrlenu(w->queues); group++)
        if (w->roster->placements[group].size == SHARD_REPLICAS)
            led[w->roster->placements[group].home] += w->queues[group];
    NODE_FOREACH (node)
        sum += led[node] * led[node];
    return sum;
}

static void rebalance(struct world *w)
{
    struct plan plan = draft(w);
    int64_t before = unevenness(w);
    plan_rebalance(&plan, 0);
    adopt_keeping_copies(w, &plan);
    REQUIRE(w, unevenness(w) <= before);
}

static void lose_majority(struct world *w)
{
    struct plan plan = draft(w);
    uint32_t group = roster_resolve(w->roster, 1 + below(w, plan_groups(&plan) - 1));
    const struct seat *survivor = roster_seat(w->roster, group, any_active(w));
    plan_restart(&plan, group, survivor ? survivor->id : 0);
    plan_spread(&plan);
    adopt(w, &plan);
}

static void end_moves(struct world *w, bool all)
{
    struct plan plan = draft(w);
    for (uint32_t group = 0; group < plan_groups(&plan); group++)
        if (!plan_placement(&plan, group)->settled && (all || below(w, 2)))
            plan_settle(&plan, group);
    NODE_FOREACH (node)
        if (all && plan.roster->members[node].standing == STANDING_REMOVING)
            plan_vacate(&plan, node);
    adopt(w, &plan);
}

static void end_some_moves(struct world *w)
{
    end_moves(w, below(w, 2));
}

/* The catalog's leader spreads every second, so anything else would move replicas for ever. */
static void check_nothing_is_left_to_do(struct world *w)
{
    struct plan plan = draft(w);
    plan_spread(&plan);
    REQUIRE(w, !plan.changed);
    plan_free(&plan);
}

static uint32_t zone_bit(const struct roster *roster, uint32_t node)
{
    return 1U << (roster->members[node].zone[1] & 7);
}

static void check_spread(const struct world *w)
{
    const struct roster *roster = w->roster;
    uint32_t homes[MAX_NODES + 1] = {}, replicas[MAX_NODES + 1] = {}, all_zones = 0;
    NODE_FOREACH (node)
        all_zones |= is_active(roster, node) ? zone_bit(roster, node) : 0;
    ARRAY_FOREACH (p, roster->placements) {
        uint32_t zones = 0;
        homes[p->home] += p->size == SHARD_REPLICAS;
        SEAT_FOREACH (seat, p) {
            replicas[seat_node(seat->id)] += p->size == SHARD_REPLICAS;
            zones |= seat->wants == ROLE_VOTER ? zone_bit(roster, seat_node(seat->id)) : 0;
        }
        REQUIRE(w, __builtin_popcount(zones) == MIN((int)p->size, __builtin_popcount(all_zones)));
    }
    NODE_FOREACH (a) {
        NODE_FOREACH (b) {
            if (!is_active(roster, a) || !is_active(roster, b))
                continue;
            REQUIRE(w, homes[a] >= SHARDS_PER_NODE && homes[a] <= homes[b] + 1);
            REQUIRE(w, w->zones || replicas[a] <= replicas[b] + 1);
        }
    }
}

static struct world found(unsigned seed)
{
    struct world w = {seed, seed, .roster = NEW(struct roster)};
    w.zones = below(&w, 2) * (2 + below(&w, 3));
    w.names = 1 + below(&w, 7);
    for (uint32_t node = 1; node <= w.names; node++) {
        struct roster_member *m = &w.roster->members[node];
        *m = (struct roster_member){seat_make(0, node), node, .standing = STANDING_ACTIVE};
        snprintf(m->name, sizeof m->name, "n%u", node);
        if (w.zones)
            snprintf(m->zone, sizeof m->zone, "z%u", below(&w, w.zones));
        w.presence[node] = PRESENCE_UP;
    }
    plan_found(w.roster, w.names);
    struct plan plan = draft(&w);
    plan_spread(&plan);
    REQUIRE(&w, w.zones || !plan.changed);
    adopt_keeping_copies(&w, &plan);
    return w;
}

static void come_to_rest(struct world *w)
{
    NODE_FOREACH (node)
        w->presence[node] = PRESENCE_UP;
    struct plan plan = draft(w);
    plan_spread(&plan);
    adopt_keeping_copies(w, &plan);
    end_moves(w, true);
    check_nothing_is_left_to_do(w);
    check_spread(w);
    roster_free(w->roster);
    arrfree(w->queues);
}

static void test_any_history_keeps_the_rules(void **)
{
    void (*const events[])(struct world *) = {join,      return_wiped,    begin_removal,
                                              add_shard, change_presence, end_some_moves,
                                              rebalance, lose_majority,   end_some_moves};
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        struct world w = found(seed);
        for (; w.step < STEPS; w.step++) {
            events[below(&w, ARRAY_LEN(events))](&w);
            check_nothing_is_left_to_do(&w);
        }
        come_to_rest(&w);
    }
}

static void test_a_full_cluster_admits_only_its_own(void **)
{
    struct world w = found(1);
    while (count_active(w.roster) < MAX_NODES) {
        assert_int_not_equal(admit_newcomer(&w), 0);
        end_moves(&w, true);
    }
    assert_int_equal(admit_newcomer(&w), 0);
    return_wiped(&w);
    come_to_rest(&w);
}

static uint32_t groups_wanting(const struct world *w, uint32_t node)
{
    uint32_t count = 0;
    for (uint32_t group = 0; group < arrlenu(w->roster->placements); group++) {
        const struct seat *seat = roster_seat(w->roster, group, node);
        count += seat && seat->wants == ROLE_VOTER && seat->has != ROLE_VOTER;
    }
    return count;
}

static void test_only_a_handover_waits_for_a_newcomer_that_has_gone(void **)
{
    unsigned seed = 1;
    struct world w = found(seed);
    for (; w.names != SHARD_REPLICAS; w = found(++seed))
        come_to_rest(&w);
    uint32_t newcomer = admit_newcomer(&w);
    assert_int_not_equal(groups_wanting(&w, newcomer), 0);

    w.presence[newcomer] = PRESENCE_GONE;
    struct plan plan = draft(&w);
    plan_spread(&plan);
    adopt_keeping_copies(&w, &plan);
    assert_int_equal(groups_wanting(&w, newcomer), 0);

    plan = draft(&w);
    plan.roster->members[1].standing = STANDING_REMOVING;
    plan_spread(&plan);
    adopt_keeping_copies(&w, &plan);
    assert_int_not_equal(groups_wanting(&w, newcomer), 0);
    come_to_rest(&w);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_history_keeps_the_rules),
        cmocka_unit_test(test_a_full_cluster_admits_only_its_own),
        cmocka_unit_test(test_only_a_handover_waits_for_a_newcomer_that_has_gone),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
