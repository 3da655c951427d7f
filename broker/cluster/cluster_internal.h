/* broker/cluster/cluster_internal.h: the inside of a node's cluster, shared by this folder. */
#pragma once
#include "broker/cluster/cluster.h"
#include "broker/queue/shard.h"
#include "broker/replica/checkpointer.h"

enum { SHARDS_PER_NODE = 2, SHARD_REPLICAS = 3, MAX_CATALOG_VOTERS = 5 };

/* What we know of another member. Times are on our clock, but for `sent_ms`. */
struct member {
    bool trusted; /* It has shown that it belongs to the same founding. */
    bool owed_status;
    uint64_t heard_ms;
    uint64_t sent_ms; /* Of its last status, to echo. */
    uint64_t catalog_version;
    uint64_t may_route_until_ms; /* Kept by the catalog's leader. */
    uint64_t direct_heard_ms;
    uint64_t reaches, losses; /* As in its status. */
    uint64_t relay_losses;    /* Those of its relay, when we last sent it everything again. */
    bool congested, leaving, has_served, disk_alarm;
};

struct group {
    uint32_t id, home;
    struct raft_config founders;
    struct link *link;

    /* NULL where this node has no replica; the last two also in the catalog's group. */
    struct replica *replica;
    struct shard *shard;
    struct steward *steward;

    uint32_t leader;
    uint64_t term, since_ms;
    /* While we lead: when each member last showed that it follows us, and when a majority had. */
    uint64_t follows_ms[MAX_NODES + 1], confirmed_ms;
    uint64_t lagging_since_ms;
    bool home_is_current; /* It has applied, and not only logged, nearly all that we have. */
    /* While we follow: the leader's commit index a moment ago, and since when we trail it. */
    uint64_t leader_commit, behind_since_ms;
};

/* The right to route, from the catalog's leader. */
struct routing_lease {
    uint64_t until_ms;
    uint64_t offered_until_ms, offered_version; /* Counts once we have applied that version. */
    uint64_t visible_version;
    uint64_t reported_version;

    /* While we lead the catalog. */
    uint64_t granting_term;
    uint64_t reset_term, reset_index; /* Of our proposal to drop what is not durable. */
    uint64_t recent_version, older_version, sampled_ms;
};

struct cluster {
    struct context *ctx;
    Pb__NodeState *state;
    struct catalog *catalog;
    struct group *groups; /* An stb_ds array, by id; empty until the cluster is founded. */
    uint64_t catalog_reloads;
    struct checkpointer checkpointer;

    uint32_t member_count;
    struct member members[MAX_NODES + 1]; /* By id, ourselves too. */
    struct routing_lease lease;
    uint64_t *empty_uids; /* Peers that say they have yet to found a cluster. */
    bool alarm;
    uint64_t complained_ms;
    uint64_t ticked_log_bytes;
};

static inline struct member *cluster_self(struct cluster *c)
{
    return &c->members[c->ctx->node];
}

static inline bool group_is_ours(const struct cluster *c, const struct group *g)
{
    return g->leader == c->ctx->node;
}

/* cluster.c */
/* Makes the groups of the founding in c->state. */
void cluster_start_groups(struct cluster *c);

/* peer_events.c */
/* What either side sent the other before now may have been lost. */
void cluster_resume_with(struct cluster *c, uint32_t node, enum peer_lane lane);
/* 0 if it is no member. */
uint32_t cluster_node_of(const struct cluster *c, uint64_t uid);

/* founding.c */
void founding_load(struct cluster *c);
void founding_announce(struct cluster *c, uint64_t uid, enum peer_lane lane);
void founding_receive(struct cluster *c, uint64_t uid, const Pb__Founding *founding);
void founding_forget(struct cluster *c, uint64_t uid);
void founding_tick(struct cluster *c);
void founding_lay_out(uint32_t member_count, struct group *g);

/* status.c */
void status_receive(struct cluster *c, uint32_t from, const Pb__Status *status);
/* Notices new leaders and congestion. */
void status_update(struct cluster *c);
void status_tick(struct cluster *c);
void status_owe_all(struct cluster *c);
void status_send_owed(struct cluster *c);
bool member_is_alive(const struct cluster *c, uint32_t node);
/* We lead, and a majority has said so within an election's time. */
bool group_is_confirmed(const struct cluster *c, const struct group *g);

/* lease.c */
void lease_update(struct cluster *c);
/* Whether our next status to `node` renews its lease. */
bool lease_grant(struct cluster *c, uint32_t node);
void lease_receive(struct cluster *c, const Pb__Status *status);

/* leadership.c: what a leader does a few times a second. */
void leadership_tick(struct cluster *c, struct group *g);
/* RAFT_NOBODY if no other voter could take over. */
uint32_t leadership_successor(const struct cluster *c, const struct group *g);

/* relay.c */
void relay_tick(struct cluster *c);
/* A bit for each node that we hear directly. */
uint64_t relay_reachable(const struct cluster *c);
void relay_forward(struct cluster *c, uint32_t from, enum peer_lane lane,
                   const Pb__Envelope *envelope, struct span payload);

/* replies.c */
void replies_receive(struct cluster *c, uint32_t from, const Pb__Envelope *envelope,
                     struct bytes payload);
