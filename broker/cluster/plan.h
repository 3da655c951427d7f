/* broker/cluster/plan.h: decides where replicas and leaders belong, by changing a draft of the next
 * roster. No I/O. Only the result is replicated, so the method may differ between releases. */
#pragma once
#include "broker/catalog/roster.h"

enum { SHARDS_PER_NODE = 2, SHARD_REPLICAS = 3, MAX_CATALOG_VOTERS = 5 };

enum presence {
    PRESENCE_DOWN, /* Or draining. It keeps what it has, and is given nothing. */
    PRESENCE_GONE, /* Down for so long that no move should wait for it. */
    PRESENCE_UP,
};

struct plan {
    struct roster *roster; /* The draft. */
    uint64_t based_on;
    bool changed;

    /* For the caller to fill in. */
    enum presence presence[MAX_NODES + 1];
    uint32_t *queues; /* An stb_ds array: how many each shard has. */
};

struct plan plan_begin(const struct roster *roster);
void plan_free(struct plan *plan);

/* Lays out the groups of a new cluster, whose members are nodes 1 to `count`. */
void plan_found(struct roster *roster, uint32_t count);

/* Gives every group the replicas that it should have, spread over zones and then evenly, and every
 * node shards of its own. Changes nothing where that is so already. */
void plan_spread(struct plan *plan);
/* That, and trades shards between homes so that they lead about as many queues each. With a
 * `newcomer` other than 0, only that node gains. */
void plan_rebalance(struct plan *plan, uint32_t newcomer);

/* A node with the name of a member takes that one's place, in new seats. 0 if there is no room. */
uint32_t plan_admit(struct plan *plan, uint64_t uid, const char *name, const char *zone,
                    const char *address);
void plan_vacate(struct plan *plan, uint32_t node);
/* The group's Raft members have become those that are wanted. */
void plan_settle(struct plan *plan, uint32_t group);
void plan_add_shard(struct plan *plan, uint32_t home, uint32_t size);
/* For a group that has lost its majority: it goes on from the seat `survivor` alone or, if that is
 * 0, hands its queues to a new, empty shard. Follow it with plan_spread. */
void plan_restart(struct plan *plan, uint32_t group, uint32_t survivor);
