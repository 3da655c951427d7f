/* What neither a script nor an honest peer can provoke: recovery's edge cases, and nonsense. */
#include "raft/cluster_testkit.h"

static struct raft_entry command_in(uint64_t term)
{
    return entry_of(&(struct record){.term = term, .kind = RAFT_COMMAND});
}

static void test_recovery_replays_overwrites(void **)
{
    const struct {
        const char *name;
        uint64_t index, term;
        bool accepted;
        uint64_t last;
    } steps[] = {
        {"covered by the base", 10, 2, true, 10},
        {"follows the base", 11, 2, true, 11},
        {"follows that", 12, 2, true, 12},
        {"leaves a gap", 14, 2, false, 12},
        {"overwrites two", 11, 3, true, 11},
        {"overwrites from within the base", 9, 2, true, 10},
    };
    struct cluster c;
    cluster_init(&c, 1, FIRST_NODES(3), 0);
    struct node *n = &c.nodes[1];
    node_crash(n, 0);
    n->disk.base.index = 10;
    n->disk.base.term = 2;
    node_start(&c, n);
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        if (raft_restore_entry(n->raft, steps[i].index, command_in(steps[i].term)) !=
                steps[i].accepted ||
            raft_last_index(n->raft) != steps[i].last)
            fail_msg("%s", steps[i].name);
    assert_false(raft_has_effects(n->raft));
    cluster_destroy(&c);
}

static void test_recovery_keeps_the_latest_vote(void **)
{
    struct cluster c;
    cluster_init(&c, 1, FIRST_NODES(3), 0);
    struct raft *r = c.nodes[1].raft;
    raft_restore_vote(r, 5, 2);
    raft_restore_vote(r, 4, 3);
    raft_restore_vote(r, 5, RAFT_NOBODY);
    assert_int_equal(raft_term(r), 5);
    assert_int_equal(raft_voted_for(r), 2);
    cluster_destroy(&c);
}

/* n1 leads n2 and n3 in term 1, and all have committed two entries. */
static void start_group(struct cluster *c, uint64_t seed)
{
    cluster_init(c, seed, FIRST_NODES(3), 0);
    raft_campaign(c->nodes[1].raft, c->now_ms);
    cluster_run(c, 20);
    node_propose(c, &c->nodes[1], 1);
    cluster_run(c, 20);
}

static void test_nonsense_changes_nothing(void **)
{
    const struct {
        const char *name;
        enum raft_message_type type;
        uint32_t from, to;
        uint64_t term, index, log_term;
        struct record entry; /* Carried if it has a term. */
    } cases[] = {
        {"unknown type", 99, 1, 2, 9, 0, 0, {}},
        {"from itself", RAFT_HEARTBEAT, 2, 2, 9, 0, 0, {}},
        {"from nobody", RAFT_HEARTBEAT, RAFT_NOBODY, 2, 9, 0, 0, {}},
        {"last possible term", RAFT_HEARTBEAT, 1, 2, UINT64_MAX, 0, 0, {}},
        {"a stranger's reply", RAFT_APPEND_REPLY, 7, 1, 9, 2, 1, {}},
        {"a stranger stands", RAFT_VOTE, 7, 2, 9, 9, 8, {}},
        {"second leader of a term", RAFT_APPEND, 3, 1, 1, 2, 1, {.term = 1}},
        {"ack beyond the log", RAFT_APPEND_REPLY, 2, 1, 1, 99, 1, {}},
        {"index that wraps", RAFT_APPEND, 1, 2, 1, UINT64_MAX, 1, {.term = 1}},
        {"entry from the future", RAFT_APPEND, 1, 2, 1, 2, 1, {.term = 2}},
        {"unknown kind of entry", RAFT_APPEND, 1, 2, 1, 2, 1, {.term = 1, .kind = 9}},
        {"config of nobody", RAFT_APPEND, 1, 2, 1, 2, 1, {.term = 1, .kind = RAFT_CONFIG}},
        {"commit beyond the log", RAFT_HEARTBEAT, 1, 2, 1, 0, 0, {}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct cluster c;
        start_group(&c, 1);
        struct raft_entry entry = {};
        if (cases[i].entry.term)
            entry = entry_of(&cases[i].entry);
        struct raft_message m = {.type = cases[i].type,
                                 .from = cases[i].from,
                                 .to = cases[i].to,
                                 .term = cases[i].term,
                                 .index = cases[i].index,
                                 .log_term = cases[i].log_term,
                                 .commit = UINT64_MAX,
                                 .flag = true,
                                 .entry_count = entry.term ? 1 : 0,
                                 .entries = &entry};
        struct raft *r = c.nodes[m.to].raft;
        raft_step(r, &m, c.now_ms);
        cluster_run(&c, 2 * HEARTBEAT_MS);
        if (raft_term(r) != 1 || raft_leader(r) != 1 || raft_last_index(r) != 2 ||
            raft_commit_index(r) != 2)
            fail_msg("%s", cases[i].name);
        cluster_destroy(&c);
    }
}

/* Of five, n1 to n3 go for good, and n5 lacks an entry of n4's. */
static void force_survivor(uint64_t seed)
{
    enum { STAMP = 77 };
    struct cluster c;
    cluster_init(&c, seed, FIRST_NODES(5), 0);
    struct node *survivor = &c.nodes[4], *other = &c.nodes[5];
    raft_campaign(c.nodes[1].raft, c.now_ms);
    cluster_run(&c, 20);
    node_crash(other, 0);
    uint64_t kept = node_propose(&c, &c.nodes[1], 1);
    cluster_run(&c, 20);
    for (uint32_t id = 1; id <= 3; id++)
        node_crash(&c.nodes[id], 0);
    node_start(&c, other);
    cluster_run(&c, 3 * ELECTION_MS);
    REQUIRE(&c, cluster_leader(&c) == nullptr);

    raft_force_sole_voter(survivor->raft, STAMP, c.now_ms);
    node_flush(&c, survivor);
    REQUIRE(&c, raft_commit_index(survivor->raft) == kept);
    node_begin_sync(survivor);
    node_finish_sync(&c, survivor);
    REQUIRE(&c, raft_config(survivor->raft)->stamp == STAMP);
    if (seed % 2) {
        node_crash(survivor, 0);
        node_start(&c, survivor);
    }
    cluster_run(&c, 20);
    REQUIRE(&c, raft_is_established(survivor->raft) && raft_commit_index(survivor->raft) > kept);

    /* The other follows, and a lost member that comes back after all disturbs neither. */
    uint64_t term = raft_term(survivor->raft);
    struct raft_config grown = config_of(NODE_BIT(4), NODE_BIT(5));
    REQUIRE(&c, raft_propose_config(survivor->raft, &grown));
    node_flush(&c, survivor);
    node_start(&c, &c.nodes[1]);
    cluster_run(&c, 3 * ELECTION_MS);
    REQUIRE(&c, cluster_leader(&c) == survivor && raft_term(survivor->raft) == term);
    REQUIRE(&c, raft_commit_index(other->raft) == raft_last_index(survivor->raft));
    cluster_destroy(&c);
}

static void test_a_forced_survivor_goes_on_alone(void **)
{
    for_each_seed(4, force_survivor);
}

static uint64_t near(struct cluster *c, uint64_t value)
{
    return cluster_random(c, 20) == 0 ? UINT64_MAX : value + cluster_random(c, 4) - 2;
}

/* A member that lies can break the group's promises, but must not crash the process. */
static void feed_random_messages(uint64_t seed)
{
    struct cluster c;
    start_group(&c, seed);
    uint32_t id = 1 + seed % 2;
    struct raft *r = c.nodes[id].raft;
    for (int i = 0; i < 200; i++) {
        struct raft_entry entries[2];
        struct raft_message m = {.to = id, .entries = entries};
        m.type = cluster_random(&c, RAFT_SNAPSHOT + 1);
        m.from = cluster_random(&c, 5);
        m.term = cluster_random(&c, 8) ? raft_term(r) : near(&c, raft_term(r));
        m.index = near(&c, raft_last_index(r));
        m.log_term = near(&c, raft_term(r));
        m.commit = near(&c, raft_commit_index(r));
        m.hint = near(&c, m.index);
        m.flag = cluster_random(&c, 2);
        for (uint32_t count = cluster_random(&c, 3); m.entry_count < count;)
            entries[m.entry_count++] = command_in(near(&c, m.term));
        raft_step(r, &m, c.now_ms);

        struct raft_effects effects;
        raft_flush(r, &effects);
        raft_synced(r, effects.write_id);
        REQUIRE(&c, raft_commit_index(r) <= raft_last_index(r));
        if (raft_can_propose(r))
            node_propose(&c, &c.nodes[id], APPEND_BYTES);
        if (cluster_random(&c, 10) == 0)
            raft_compact(r, raft_commit_index(r));
    }
    cluster_destroy(&c);
}

static void test_random_messages_crash_nothing(void **)
{
    for_each_seed(1000, feed_random_messages);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_recovery_replays_overwrites),
        cmocka_unit_test(test_recovery_keeps_the_latest_vote),
        cmocka_unit_test(test_nonsense_changes_nothing),
        cmocka_unit_test(test_a_forced_survivor_goes_on_alone),
        cmocka_unit_test(test_random_messages_crash_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
