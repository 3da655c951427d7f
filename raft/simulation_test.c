/* Random faults against a whole group. RAFT_SEED=n replays one run; RAFT_SEEDS=n does n of them. */
#include "raft/cluster_testkit.h"

enum { SEEDS = 400, STORM_MS = 20000, RECOVERY_MS = 5000 };

static struct node *any_node(struct cluster *c)
{
    return &c->nodes[1 + cluster_random(c, NODES)];
}

/* Leaders are where faults hurt. */
static struct node *victim(struct cluster *c)
{
    struct node *leader = cluster_leader(c);
    return leader && cluster_random(c, 3) == 0 ? leader : any_node(c);
}

static bool is_running(const struct node *n)
{
    return n->raft && !n->frozen;
}

static void change_weather(struct cluster *c)
{
    static const uint32_t delays_ms[] = {0, 0, 2, 10, 50, 300}, percents[] = {0, 0, 2, 20};
    c->weather.latency_ms = delays_ms[cluster_random(c, ARRAY_LEN(delays_ms))];
    c->weather.sync_ms = delays_ms[cluster_random(c, ARRAY_LEN(delays_ms))];
    c->weather.fetch_ms = cluster_random(c, 500);
    c->weather.loss_percent = percents[cluster_random(c, ARRAY_LEN(percents))];
    c->weather.repeat_percent = percents[cluster_random(c, ARRAY_LEN(percents))];
    c->weather.reorder = cluster_random(c, 2);
}

static void report_loss(struct cluster *c, const struct node *lost)
{
    for (EACH_NODE(n, c))
        if (is_running(n) && cluster_random(c, 4) > 0)
            raft_peer_lost(n->raft, lost->id, c->now_ms);
}

static void crash(struct cluster *c, struct node *n)
{
    if (!n->raft)
        return;
    node_crash(n, cluster_random(c, (uint32_t)arrlenu(n->unsynced) + 1));
    report_loss(c, n);
    if (cluster_random(c, 2))
        node_start(c, n);
}

static void crash_one(struct cluster *c)
{
    crash(c, victim(c));
}

static void cut_power(struct cluster *c)
{
    for (EACH_NODE(n, c))
        crash(c, n);
}

static void revive(struct cluster *c, struct node *n)
{
    n->frozen = false;
    if (!n->raft)
        node_start(c, n);
}

static void revive_one(struct cluster *c)
{
    struct node *n = any_node(c), *peer = any_node(c);
    revive(c, n);
    if (is_running(peer))
        raft_peer_connected(peer->raft, n->id);
}

static void freeze(struct cluster *c)
{
    victim(c)->frozen = true;
}

static void partition(struct cluster *c)
{
    struct node *n = victim(c);
    uint32_t side = NODE_BIT(n->id);
    for (uint32_t more = cluster_random(c, 3); more > 0; more--)
        side |= NODE_BIT(any_node(c)->id);
    for (uint32_t from = 1; from <= NODES; from++)
        for (uint32_t to = 1; to <= NODES; to++)
            c->cut[from][to] = !(side & NODE_BIT(from)) != !(side & NODE_BIT(to));
    report_loss(c, n);
}

static void cut_one_way(struct cluster *c)
{
    uint32_t from = victim(c)->id;
    c->cut[from][victim(c)->id] = true;
}

static void heal(struct cluster *c)
{
    memset(c->cut, 0, sizeof(c->cut));
}

static void campaign(struct cluster *c)
{
    struct node *n = any_node(c);
    if (is_running(n))
        raft_campaign(n->raft, c->now_ms);
}

static void checkpoint(struct cluster *c)
{
    struct node *n = victim(c);
    if (is_running(n)) {
        uint64_t behind = cluster_random(c, 4);
        node_checkpoint(c, n, n->applied - MIN(behind, n->applied - raft_base_index(n->raft)));
    }
}

/* Deposed leaders that do not know it yet take part in these too. */
static void propose(struct cluster *c)
{
    for (EACH_NODE(n, c))
        if (is_running(n) && raft_can_propose(n->raft))
            for (uint32_t count = 1 + cluster_random(c, 3); count > 0; count--)
                node_propose(c, n, cluster_random(c, APPEND_BYTES + 20));
}

static void transfer(struct cluster *c)
{
    for (EACH_NODE(n, c))
        if (is_running(n))
            raft_transfer(n->raft, any_node(c)->id, c->now_ms);
}

static void change_members(struct cluster *c)
{
    for (EACH_NODE(n, c)) {
        if (!is_running(n))
            continue;
        uint32_t changed = NODE_BIT(any_node(c)->id), role = cluster_random(c, 3);
        uint32_t voters = members_of(raft_config(n->raft), true) & ~changed;
        uint32_t learners = members_of(raft_config(n->raft), false) & ~changed;
        struct raft_config config =
            config_of(voters | (role == 0 ? changed : 0), learners | (role == 1 ? changed : 0));
        raft_propose_config(n->raft, &config);
    }
}

static const struct {
    void (*happen)(struct cluster *c);
    uint32_t weight;
} events[] = {
    {propose, 60},    {revive_one, 60}, {checkpoint, 12}, {change_members, 8}, {crash_one, 8},
    {campaign, 6},    {heal, 6},        {transfer, 4},    {partition, 4},      {change_weather, 3},
    {cut_one_way, 2}, {freeze, 2},      {cut_power, 1},
};

static void storm(struct cluster *c)
{
    /* Each run leaves out some kinds of event, which lets the others reach further. */
    size_t *lottery = nullptr;
    for (size_t i = 0; i < ARRAY_LEN(events); i++)
        if (events[i].happen == propose || events[i].happen == revive_one ||
            cluster_random(c, 4) > 0)
            for (uint32_t ticket = 0; ticket < events[i].weight; ticket++)
                arrput(lottery, i);

    uint32_t longest_calm_ms = 8U << cluster_random(c, 4);
    change_weather(c);
    while (c->now_ms < STORM_MS) {
        events[lottery[cluster_random(c, (uint32_t)arrlenu(lottery))]].happen(c);
        cluster_run(c, cluster_random(c, longest_calm_ms));
    }
    arrfree(lottery);
}

static bool all_have_applied(struct cluster *c, const struct raft_config *config, uint64_t index)
{
    for (uint32_t i = 0; i < config->count; i++)
        if (c->nodes[config->members[i].id].applied < index)
            return false;
    return true;
}

static void require_progress(struct cluster *c)
{
    c->weather = (struct weather){.latency_ms = 2, .sync_ms = 2, .fetch_ms = 50};
    heal(c);
    for (EACH_NODE(n, c))
        revive(c, n);
    cluster_run(c, RECOVERY_MS);

    struct node *leader = cluster_leader(c);
    REQUIRE(c, leader && raft_can_propose(leader->raft));
    uint64_t index = node_propose(c, leader, 1);
    cluster_run(c, HEARTBEAT_MS / 4);
    REQUIRE(c, all_have_applied(c, raft_config(leader->raft), index));
}

static void simulate(uint64_t seed)
{
    struct cluster c;
    uint32_t voters = (uint32_t[]){3, 5, 3, 2, 3, 4, 1}[seed % 7];
    cluster_init(&c, seed, FIRST_NODES(voters), seed % 2 ? NODE_BIT(NODES) : 0);
    storm(&c);
    require_progress(&c);
    cluster_destroy(&c);
}

static void test_a_group_is_safe_in_a_storm_and_recovers_after_it(void **)
{
    for_each_seed(SEEDS, simulate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_group_is_safe_in_a_storm_and_recovers_after_it),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
