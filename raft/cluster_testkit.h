/* raft/cluster_testkit.h: real Raft cores on a make-believe clock, network and disks. Raft's
 * safety properties are checked after every event, and a breach fails the running test. */
#pragma once
#include "proto/containers.h"
#include "raft/raft.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { NODES = 7, HEARTBEAT_MS = 100, ELECTION_MS = 600, STAGGER_MS = 10 };
enum { APPEND_BYTES = 100, INFLIGHT_BYTES = 300 };

/* An entry that owns no memory. */
struct record {
    uint64_t term;
    enum raft_entry_kind kind;
    uint32_t size;
    uint64_t command;
    uint32_t voters, learners; /* Sets of nodes. */
};

struct disk {
    struct raft_snapshot base;
    uint64_t term;
    uint32_t voted_for;
    struct record *log; /* Array. */
};

/* A vote if `index` is 0. A crash may fall between any two of these. */
struct unsynced {
    uint64_t index;
    uint32_t voted_for;
    struct record record;
};

struct node {
    uint32_t id;
    struct raft *raft; /* nullptr while it is down. */
    struct disk disk;
    struct unsynced *unsynced; /* Array. */
    size_t syncing;            /* How many of those the sync under way covers. */
    uint64_t write_id, syncing_write_id, sync_due_ms;
    uint32_t fetching_from;
    uint64_t fetch_due_ms;
    uint64_t applied;
    bool frozen;
};

struct packet {
    struct raft_message message;
    struct record *records; /* Array. */
    uint64_t due_ms;
};

/* Each delay is drawn between nothing and its limit. */
struct weather {
    uint32_t latency_ms, sync_ms, fetch_ms;
    uint32_t loss_percent, repeat_percent;
    bool reorder; /* Even within one connection. */
};

struct committed {
    struct record record;
    uint64_t in_term;
};

struct sighting {
    struct record record;
    uint64_t previous_term;
};

struct history {
    uint32_t *leaders;           /* Array, by term. */
    struct committed *committed; /* Array, from index 1. */
    struct sighting **written;   /* Array, by index, of arrays with one item a term. */
};

struct cluster {
    char context[128]; /* Starts every failure message. */
    uint64_t random_state, now_ms, last_command;
    struct node nodes[NODES + 1]; /* By id. */
    struct packet *wire;          /* Array, in order of sending. */
    struct weather weather;
    bool cut[NODES + 1][NODES + 1];
    uint64_t entries_sent;
    struct history history;
    void (*observe)(struct cluster *c, const struct node *n, const struct raft_effects *effects);
};

#define NODE_BIT(id) (UINT32_C(1) << (id))
#define FIRST_NODES(count) (NODE_BIT((count) + 1) - 2)
#define EACH_NODE(n, c)                                                                            \
    struct node *n = (c)->nodes + 1;                                                               \
    n <= (c)->nodes + NODES;                                                                       \
    n++
#define REQUIRE(c, condition)                                                                      \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg("%s, at %" PRIu64 " ms: %s", (c)->context, (c)->now_ms, #condition);          \
            abort(); /* Not reached, which cmocka does not declare. */                             \
        }                                                                                          \
    } while (0)

/* cluster_testkit.c */
/* Every node runs, a member or not. */
void cluster_init(struct cluster *c, uint64_t seed, uint32_t voters, uint32_t learners);
void cluster_destroy(struct cluster *c);
uint32_t cluster_random(struct cluster *c, uint32_t below);
/* Takes a packet off the wire, and hands it over if `arrives` and its node is up. */
void cluster_take(struct cluster *c, size_t position, bool arrives);
/* Lets time pass, with messages, syncs and fetches going as the weather has them. */
void cluster_run(struct cluster *c, uint32_t duration_ms);
/* The running leader of the latest term that has one, or nullptr. */
struct node *cluster_leader(struct cluster *c);
/* Runs `test` on seeds 1 to `count`, unless RAFT_SEED names one or RAFT_SEEDS another count. */
void for_each_seed(uint64_t count, void (*test)(uint64_t seed));

/* node_testkit.c */
struct raft_config config_of(uint32_t voters, uint32_t learners);
uint32_t members_of(const struct raft_config *config, bool voter);
struct record record_of(const struct raft_entry *entry);
struct raft_entry entry_of(const struct record *record);
void node_start(struct cluster *c, struct node *n);
/* The first `surviving` unsynced records turn out to have reached the disk. */
void node_crash(struct node *n, size_t surviving);
/* Carries out the effects of whatever was fed to the node. */
void node_flush(struct cluster *c, struct node *n);
void node_step(struct cluster *c, struct node *n, const struct packet *packet);
void node_begin_sync(struct node *n);
void node_finish_sync(struct cluster *c, struct node *n);
uint64_t node_propose(struct cluster *c, struct node *n, uint32_t size);
void node_checkpoint(struct cluster *c, struct node *n, uint64_t index);
/* Installs the last checkpoint of `from`, if that is needed. */
void node_install(struct cluster *c, struct node *n, const struct node *from);

/* safety_testkit.c */
void safety_check_written(struct cluster *c, const struct node *n, uint64_t index);
void safety_check_node(struct cluster *c, struct node *n);
void safety_forget(struct history *history);
