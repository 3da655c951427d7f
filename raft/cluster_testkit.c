#include "raft/cluster_testkit.h"

#include <signal.h>
#include <unistd.h>

void cluster_init(struct cluster *c, uint64_t seed, uint32_t voters, uint32_t learners)
{
    *c = (struct cluster){.random_state = seed * UINT64_C(0x9E3779B97F4A7C15)};
    snprintf(c->context, sizeof(c->context), "RAFT_SEED=%" PRIu64, seed);
    for (EACH_NODE(n, c)) {
        n->id = (uint32_t)(n - c->nodes);
        n->disk.base.config = config_of(voters, learners);
        node_start(c, n);
    }
}

void cluster_destroy(struct cluster *c)
{
    for (EACH_NODE(n, c)) {
        node_crash(n, 0);
        arrfree(n->disk.log);
    }
    ARRAY_FOREACH (packet, c->wire)
        arrfree(packet->records);
    arrfree(c->wire);
    safety_forget(&c->history);
}

uint32_t cluster_random(struct cluster *c, uint32_t below)
{
    c->random_state = c->random_state * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((c->random_state >> 32) * below >> 32);
}

void cluster_take(struct cluster *c, size_t position, bool arrives)
{
    struct packet packet = c->wire[position];
    arrdel(c->wire, position);
    struct node *to = &c->nodes[packet.message.to];
    if (arrives && to->raft)
        node_step(c, to, &packet);
    arrfree(packet.records);
}

static void deliver_due(struct cluster *c)
{
    for (size_t i = 0; i < arrlenu(c->wire);) {
        const struct raft_message *m = &c->wire[i].message;
        if (c->wire[i].due_ms > c->now_ms || c->nodes[m->to].frozen) {
            i++;
            continue;
        }
        bool lost = c->cut[m->from][m->to] || cluster_random(c, 100) < c->weather.loss_percent;
        cluster_take(c, i, !lost);
    }
}

static void run_node(struct cluster *c, struct node *n)
{
    if (n->syncing_write_id && c->now_ms >= n->sync_due_ms)
        node_finish_sync(c, n);
    if (n->fetching_from != RAFT_NOBODY && c->now_ms >= n->fetch_due_ms)
        node_install(c, n, &c->nodes[n->fetching_from]);
    if (c->now_ms >= raft_deadline_ms(n->raft)) {
        raft_tick(n->raft, c->now_ms);
        REQUIRE(c, raft_deadline_ms(n->raft) > c->now_ms);
    }
    if (raft_has_effects(n->raft))
        node_flush(c, n);
    if (!n->syncing_write_id && arrlenu(n->unsynced) > 0) {
        node_begin_sync(n);
        n->sync_due_ms = c->now_ms + cluster_random(c, c->weather.sync_ms + 1);
    }
}

/* A hop or a sync takes a millisecond at the least. */
void cluster_run(struct cluster *c, uint32_t duration_ms)
{
    for (uint32_t i = 0; i < duration_ms; i++) {
        c->now_ms++;
        deliver_due(c);
        for (EACH_NODE(n, c))
            if (n->raft && !n->frozen)
                run_node(c, n);
    }
}

struct node *cluster_leader(struct cluster *c)
{
    struct node *leader = nullptr;
    for (EACH_NODE(n, c))
        if (n->raft && !n->frozen && raft_leader(n->raft) == n->id &&
            (!leader || raft_term(n->raft) > raft_term(leader->raft)))
            leader = n;
    return leader;
}

/* A broken INVARIANT aborts without passing through REQUIRE, and needs its seed told too. */
static char abort_note[64];

static void print_abort_note(int)
{
    (void)!write(STDERR_FILENO, abort_note, strlen(abort_note));
}

void for_each_seed(uint64_t count, void (*test)(uint64_t seed))
{
    const char *one = getenv("RAFT_SEED"), *many = getenv("RAFT_SEEDS");
    uint64_t first = 1, last = many ? strtoull(many, nullptr, 10) : count;
    if (one)
        first = last = strtoull(one, nullptr, 10);

    signal(SIGABRT, print_abort_note);
    for (uint64_t seed = first; seed <= last; seed++) {
        snprintf(abort_note, sizeof(abort_note), "RAFT_SEED=%" PRIu64 "\n", seed);
        test(seed);
    }
    signal(SIGABRT, SIG_DFL);
}
