/* How long a failover takes, and what must not cause one, over many seeded interleavings. */
#include "raft/cluster_testkit.h"

enum { SEEDS = 300 };

static void run_under_load(struct cluster *c, uint32_t duration_ms)
{
    for (uint32_t i = 0; i < duration_ms; i++) {
        struct node *leader = cluster_leader(c);
        if (leader && raft_can_propose(leader->raft) && cluster_random(c, 4) == 0)
            node_propose(c, leader, 1);
        cluster_run(c, 1);
    }
}

static uint32_t voters_for(uint64_t seed)
{
    return seed % 3 ? 3 : 5;
}

static struct node *any_voter(struct cluster *c, uint64_t seed, const struct node *except)
{
    struct node *n;
    do
        n = &c->nodes[1 + cluster_random(c, voters_for(seed))];
    while (n == except);
    return n;
}

/* Returns the leader. On odd seeds it is busy, so the logs differ. */
static struct node *start_group(struct cluster *c, uint64_t seed)
{
    cluster_init(c, seed, FIRST_NODES(voters_for(seed)), 0);
    c->weather = (struct weather){.latency_ms = 2, .sync_ms = 2};
    raft_campaign(any_voter(c, seed, nullptr)->raft, c->now_ms);
    cluster_run(c, 50 + cluster_random(c, 2 * HEARTBEAT_MS));
    if (seed % 2)
        run_under_load(c, 20);
    struct node *leader = cluster_leader(c);
    REQUIRE(c, leader);
    return leader;
}

/* Some of what it sent last never arrives. */
static void kill_node(struct cluster *c, struct node *dead)
{
    node_crash(dead, 0);
    for (EACH_NODE(n, c))
        c->cut[dead->id][n->id] = cluster_random(c, 3) == 0;
}

/* Each node notices each of its two connections break at a moment of its own. */
static void notice_death(struct cluster *c, const struct node *dead, uint32_t from_ms)
{
    enum { SPREAD_MS = 5 };
    uint32_t at_ms[NODES + 1][2];
    for (EACH_NODE(n, c))
        for (size_t i = 0; i < 2; i++)
            at_ms[n->id][i] = from_ms + cluster_random(c, SPREAD_MS);
    for (uint32_t ms = 0; ms < from_ms + SPREAD_MS; ms++) {
        for (EACH_NODE(n, c))
            if (n->raft && (at_ms[n->id][0] == ms || at_ms[n->id][1] == ms))
                raft_peer_lost(n->raft, dead->id, c->now_ms);
        cluster_run(c, 1);
    }
}

static struct node *await_leader(struct cluster *c, uint64_t deadline_ms)
{
    while (!cluster_leader(c) && c->now_ms < deadline_ms)
        cluster_run(c, 1);
    REQUIRE(c, cluster_leader(c));
    return cluster_leader(c);
}

static void break_connections(uint64_t seed)
{
    /* An election is four hops and two syncs, which here take up to 2 ms each. */
    enum { ELECTING_MS = 12 };
    struct cluster c;
    struct node *leader = start_group(&c, seed);
    uint64_t died_ms = c.now_ms;
    kill_node(&c, leader);
    notice_death(&c, leader, 0);
    await_leader(&c, died_ms + 2 * STAGGER_MS + ELECTING_MS);
    cluster_destroy(&c);
}

static void fall_silent(uint64_t seed)
{
    struct cluster c;
    kill_node(&c, start_group(&c, seed));
    await_leader(&c, c.now_ms + ELECTION_MS * 4 / 3);
    cluster_destroy(&c);
}

static void transfer_and_exit(uint64_t seed)
{
    struct cluster c;
    struct node *leader = start_group(&c, seed), *heir = any_voter(&c, seed, leader);
    REQUIRE(&c, raft_transfer(leader->raft, heir->id, c.now_ms));
    node_flush(&c, leader);
    node_crash(leader, 0);
    notice_death(&c, leader, c.weather.latency_ms);
    REQUIRE(&c, await_leader(&c, c.now_ms + 2 * STAGGER_MS) == heir);
    cluster_destroy(&c);
}

static void require_undisturbed(struct cluster *c, const struct node *leader)
{
    run_under_load(c, 2 * ELECTION_MS);
    for (EACH_NODE(n, c))
        if (members_of(raft_config(leader->raft), true) & NODE_BIT(n->id))
            REQUIRE(c, raft_term(n->raft) == 1 && raft_leader(n->raft) == leader->id);
}

static void break_one_connection(uint64_t seed)
{
    struct cluster c;
    struct node *leader = start_group(&c, seed);
    raft_peer_lost(any_voter(&c, seed, leader)->raft, leader->id, c.now_ms);
    require_undisturbed(&c, leader);
    cluster_destroy(&c);
}

static void freeze_a_follower(uint64_t seed)
{
    struct cluster c;
    struct node *leader = start_group(&c, seed), *sleeper = any_voter(&c, seed, leader);
    sleeper->frozen = true;
    if (cluster_random(&c, 2))
        REQUIRE(&c, raft_transfer(leader->raft, sleeper->id, c.now_ms));
    cluster_run(&c, 3 * ELECTION_MS);
    sleeper->frozen = false;
    if (cluster_random(&c, 2))
        raft_tick(sleeper->raft, c.now_ms);
    require_undisturbed(&c, leader);
    cluster_destroy(&c);
}

static void slow_down(uint64_t seed)
{
    struct cluster c;
    struct node *leader = start_group(&c, seed);
    c.weather = (struct weather){.latency_ms = HEARTBEAT_MS, .sync_ms = 2 * ELECTION_MS};
    require_undisturbed(&c, leader);
    bool nothing_sent_twice =
        c.entries_sent <= raft_last_index(leader->raft) * (voters_for(seed) - 1);
    REQUIRE(&c, nothing_sent_twice);
    cluster_destroy(&c);
}

static void elect_on_slow_disks(uint64_t seed)
{
    struct cluster c;
    struct node *leader = start_group(&c, seed);
    c.weather.sync_ms = ELECTION_MS / 2;
    kill_node(&c, leader);
    notice_death(&c, leader, 0);
    await_leader(&c, c.now_ms + 5 * ELECTION_MS);
    cluster_destroy(&c);
}

static void require_few_entries(struct cluster *c, const struct node *,
                                const struct raft_effects *effects)
{
    uint32_t entries_to[NODES + 1] = {};
    for (size_t i = 0; i < effects->message_count; i++)
        entries_to[effects->messages[i].to] += effects->messages[i].entry_count;
    for (size_t id = 1; id <= NODES; id++)
        REQUIRE(c, entries_to[id] <= 128);
}

static void catch_up_on_tiny_entries(uint64_t seed)
{
    struct cluster c;
    struct node *leader = start_group(&c, seed);
    struct node *follower = any_voter(&c, seed, leader);
    c.observe = require_few_entries;
    node_crash(follower, 0);
    for (int i = 0; i < 2 * INFLIGHT_BYTES; i++)
        node_propose(&c, leader, 1);
    cluster_run(&c, ELECTION_MS);
    node_start(&c, follower);
    cluster_run(&c, ELECTION_MS);
    REQUIRE(&c, raft_commit_index(follower->raft) == raft_last_index(leader->raft));
    cluster_destroy(&c);
}

struct story {
    const char *name;
    void (*run)(uint64_t seed);
};

static void test_story(void **state)
{
    const struct story *story = *state;
    for_each_seed(SEEDS, story->run);
}

int main(void)
{
    static struct story stories[] = {
        {"broken connections bring a leader within two staggers", break_connections},
        {"silence brings a leader well within a second", fall_silent},
        {"a transfer outlives the leader", transfer_and_exit},
        {"one broken connection deposes nobody", break_one_connection},
        {"a follower that wakes deposes nobody", freeze_a_follower},
        {"slowness deposes nobody and repeats nothing", slow_down},
        {"an election finishes on slow disks", elect_on_slow_disks},
        {"a follower catches up a few entries at a time", catch_up_on_tiny_entries},
    };
    struct CMUnitTest tests[ARRAY_LEN(stories)];
    for (size_t i = 0; i < ARRAY_LEN(stories); i++)
        tests[i] = (struct CMUnitTest){
            .name = stories[i].name, .test_func = test_story, .initial_state = &stories[i]};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
