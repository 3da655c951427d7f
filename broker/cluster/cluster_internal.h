/* broker/cluster/cluster_internal.h: the inside of a node's cluster, shared by this folder. */
#pragma once
#include "broker/cluster/cluster.h"
#include "broker/cluster/plan.h"
#include "broker/cluster/surveys.h"
#include "broker/queue/shard.h"
#include "broker/replica/checkpointer.h"

/* What we know of a member. Times are on our clock, but for `sent_ms`. */
struct member {
    uint32_t id;    /* 0 where there is none. */
    Pb__Card *card; /* nullptr until gossip brings one. */
    bool owed_status;
    uint64_t known_since_ms, heard_ms;
    uint64_t sent_ms; /* Of its last status, to echo. */
    uint64_t catalog_version;
    uint64_t may_route_until_ms; /* Kept by the catalog's leader. */
    uint64_t direct_heard_ms;
    uint64_t relay_losses; /* Those of its relay, when we last sent it everything again. */
    bool owed_resumption;  /* What we sent may be lost, and there has been no way to it since. */

    /* As in its status. */
    uint64_t reaches, losses, write_rate, copied_bytes, damaged_queue;
    uint32_t connections, behind;
    bool congested, leaving, has_served, disk_alarm, drained, stalled;
};

/* A connected peer that is no member; or any, while this node is none. */
struct stranger {
    Pb__Card *card;
    Pb__Gossip *gossip;    /* Its last, or nullptr. */
    bool knows_our_name;   /* Its cluster has a member that is called as we are. */
    uint32_t cluster_size; /* As far as its gossip shows. */
    char *refusal;         /* Why it declined our invitation. */
};

/* Where the log of a replica with no leader ends. */
struct log_tip {
    uint32_t seat;
    uint64_t term, index;
};

struct group {
    uint32_t id;
    struct link *link;
    bool retired; /* It has a successor. Its link stays, as others may still point to it. */

    /* nullptr where this node has no replica; the last two also in the catalog's group. */
    struct replica *replica;
    struct shard *shard;
    struct steward *steward;
    bool arriving; /* The checkpoint under way stores a new replica. */
    bool insider;  /* Ours is a voter and stays one, so Raft keeps it informed. */
    uint32_t recoveries;

    uint32_t leader;
    uint64_t term, since_ms;
    uint64_t led_ms;          /* When it last had a leader with a majority, or became known. */
    uint64_t settled_version; /* The placement that its leader has brought about. */
    uint64_t policy_version;  /* The policies that all its queues are known to follow. */
    struct log_tip tips[MAX_NODES + 1];

    /* While we lead: when each member last showed that it follows us, and when a majority had. */
    uint64_t follows_ms[MAX_NODES + 1], confirmed_ms;
    uint32_t follower_seats[MAX_NODES + 1];
    uint64_t lagging_since_ms;
    bool home_is_current; /* It has applied, and not only logged, nearly all that we have. */

    /* While we follow: the leader's commit index a moment ago, and since when we trail it. */
    uint64_t leader_commit, behind_since_ms;
    uint64_t current_ms; /* When our replica was last up to date. */
};

/* The right to route, from the catalog's leader. */
struct routing_lease {
    uint64_t until_ms;
    uint64_t offered_until_ms, offered_version; /* Counts once we have applied that version. */
    uint64_t visible_version;
    uint64_t reported_version;
    uint64_t roster_seen_version; /* Whoever has applied this one has our roster. */

    /* While we lead the catalog. */
    uint64_t granting_term;
    uint64_t reset_term, reset_index; /* Of our proposal to drop what is not durable. */
    uint64_t recent_version, older_version, sampled_ms;
};

/* A replica that has left this node, while the store may still be at work for it. */
struct departure {
    struct replica *replica;
    struct shard *shard;
};

struct scrubbing {
    uint64_t round_ms; /* When the round began, or will. */
    uint64_t bytes_read, frame, last_frame;
};

struct disk_watch {
    uint64_t synced_frame, synced_ms; /* When the log was last seen to advance. */
};

/* One damaged page at a time is watched, to see whether mending it fails. */
struct mending {
    struct damaged_page watched;
    uint64_t since_ms; /* 0 if there is none. */
    uint64_t found_ms, checked_ms, complained_ms;
};

struct cluster {
    struct context *ctx;
    Pb__NodeState *state;
    enum cluster_fate fate;
    uint64_t started_ms;
    struct catalog *catalog;

    struct group **groups; /* An stb_ds array, by id; empty unless this node is a member. */
    uint64_t catalog_reloads, roster_version; /* That the groups have been brought in line with. */
    struct {
        uint64_t term, index, version;
    } import; /* The last step that we proposed, and the catalog's version before it. */
    bool is_preloading;
    struct checkpointer checkpointer;
    struct departure *departures;

    struct member members[MAX_NODES + 1]; /* By node, ourselves too. */
    uint64_t present;                     /* A bit for each of them. */
    struct stranger *strangers;
    Pb__Card *card; /* Our own. */
    Pb__Gossip
        *remembered; /* The members as of our last run, or the first that we met; or nullptr. */
    bool members_changed; /* Since they were last saved. */
    uint64_t gossiped_ms, gossip_rounds;
    uint64_t wanted_cluster, proposal; /* While this node is empty. */

    struct quota *quotas;
    uint64_t last_ticket;

    struct routing_lease lease;
    uint64_t plan_mark, spread_ms; /* Of our last proposal in the catalog's link; our last look. */
    uint64_t routable_ms;          /* When this node could first route. */
    struct scrubbing scrubbing;
    struct disk_watch disk_watch;
    struct mending mending;
    bool has_dropped_set_aside;
    bool alarm;
    uint64_t complained_ms;
    uint64_t ticked_log_bytes, rate_log_bytes, rate_ms;
    survey_listener_fn *survey_listener;
    void *survey_context;
};

static inline struct member *cluster_self(struct cluster *c)
{
    return &c->members[c->ctx->node];
}

static inline const struct roster *cluster_roster(const struct cluster *c)
{
    return catalog_roster(c->catalog);
}

static inline uint64_t node_bit(uint32_t node)
{
    return UINT64_C(1) << (node - 1);
}

static inline uint32_t member_after(const struct cluster *c, uint32_t node)
{
    uint64_t rest = node < MAX_NODES ? c->present >> node : 0;
    return rest ? node + 1 + (uint32_t)__builtin_ctzll(rest) : 0;
}

#define MEMBER_FOREACH(node, c)                                                                    \
    for (uint32_t node = member_after(c, 0); node; node = member_after(c, node))

static inline struct group *group_from(const struct cluster *c, uint32_t id)
{
    while (id < arrlenu(c->groups) && c->groups[id]->retired)
        id++;
    return id < arrlenu(c->groups) ? c->groups[id] : nullptr;
}

#define GROUP_FOREACH(g, c)                                                                        \
    for (struct group *g = group_from(c, 0); g; g = group_from(c, g->id + 1))

static inline bool group_is_ours(const struct cluster *c, const struct group *g)
{
    return g->leader == c->ctx->node;
}

/* groups.c: keeping this node's links and replicas as the roster says. */
/* Opens what is stored, once c->state names a member. */
void groups_start(struct cluster *c);
void groups_follow_roster(struct cluster *c);
void groups_free(struct cluster *c);
/* An empty, settled one on a new member that has yet to get the roster. */
const struct placement *group_placement(const struct cluster *c, const struct group *g);
/* Stores the replica that `seat` of a placement calls for. */
void groups_create_replica(struct checkpoint *cp, const struct placement *p, uint32_t group,
                           const struct seat *seat, uint64_t log_frame);

/* members.c */
enum health { HEALTH_ALIVE, HEALTH_SUSPECT, HEALTH_DEAD };
/* Learns of a member. False if it has been removed or replaced. */
bool members_note(struct cluster *c, uint32_t id, uint64_t uid);
void members_follow_roster(struct cluster *c);
/* 0 if it is no member. */
uint32_t cluster_node_of(const struct cluster *c, uint64_t uid);
bool member_is_alive(const struct cluster *c, uint32_t node);
enum health member_health(const struct cluster *c, uint32_t node);
uint64_t member_silence_ms(const struct cluster *c, uint32_t node);
/* It has been drained, or is being removed. */
bool member_is_draining(const struct cluster *c, uint32_t node);
const char *member_name(const struct cluster *c, uint32_t node);
/* nullptr until gossip brings one. */
const Pb__Card *member_card(const struct cluster *c, uint32_t node);

/* quota.c */
void quota_receive(struct cluster *c, uint32_t from, const Pb__Census *census);

/* peer_events.c */
struct peer_handlers cluster_peer_handlers(struct cluster *c);
/* What either side sent the other before now may have been lost. */
void cluster_resume_with(struct cluster *c, uint32_t node, enum peer_lane lane);

/* gossip.c */
void gossip_load(struct cluster *c);
void gossip_free(struct cluster *c);
/* Brings our card up to date, and sends it to every peer if that changes it. */
void gossip_refresh(struct cluster *c);
/* This node has just become a member. */
void gossip_meet_members(struct cluster *c);
void gossip_send_card(struct cluster *c, uint64_t uid, enum peer_lane lane);
void gossip_send_members(struct cluster *c, uint64_t uid, enum peer_lane lane, bool wants_reply);
void gossip_receive(struct cluster *c, uint64_t uid, enum peer_lane lane, const Pb__Gossip *gossip);
/* Stores the way to these members, durably. They have no address of a newcomer until it shows its
 * card as one of them, so after a crash it has to find them. */
void gossip_remember_now(struct cluster *c, Pb__Card **members, size_t count);
void gossip_tick(struct cluster *c);
void gossip_seek(struct cluster *c, const char *address);
struct stranger *stranger_find(const struct cluster *c, uint64_t uid);
/* Takes over the card. */
struct stranger *stranger_add(struct cluster *c, Pb__Card *card);
void stranger_forget(struct cluster *c, uint64_t uid);

/* founding.c */
void founding_load(struct cluster *c);
/* While this node is empty: founds a cluster, or chooses one to join. */
void founding_advance(struct cluster *c);
/* nullptr once the roster has changed. Free it with protobuf_free. */
Pb__Founding *founding_describe(const struct cluster *c);
/* Founds the cluster that a member has described. False unless this node is among its founders. */
bool founding_follow(struct cluster *c, const Pb__Founding *founding);

/* joining.c */
/* Answers the strangers that want to join, or think that they are members. */
void joining_tick(struct cluster *c);
void joining_invite(struct cluster *c, uint64_t uid);
void joining_receive(struct cluster *c, uint64_t uid, const Pb__Verdict *verdict);
/* nullptr, or why the node with this card cannot be a member now. */
const char *joining_obstacle(const struct cluster *c, const Pb__Card *card);
void joining_note_removal(struct cluster *c);

/* planner.c */
/* A draft of the next roster, with what we know of health and load. */
struct plan planner_draft(const struct cluster *c);
/* Takes in the names and zones that members have now. */
void planner_follow_cards(const struct cluster *c, struct plan *plan);
/* Whether our roster is fresh, with no proposal of ours under way. */
bool planner_is_free(const struct cluster *c);
/* The roster is about to change: a step spreads replicas only over the members that are heard at
 * that moment, and leaves the rest to the next look of the catalog's leader. */
bool planner_has_work(const struct cluster *c);
/* Frees the plan. Returns whether it changes anything; if so it may or may not take effect. */
bool planner_propose(struct cluster *c, struct plan *plan);
/* What the catalog's leader does by itself. */
void planner_tick(struct cluster *c);

/* mover.c */
/* The Raft members of a new group. */
struct raft_config mover_founders(const struct placement *p, uint32_t group);
void mover_poll(struct cluster *c, struct group *g);

/* recovery.c */
/* It has had no leader for longer than elections take, and lacks a member. */
bool group_is_lost(const struct cluster *c, const struct group *g);
/* False while it is too early to say who is dead, and which groups are lost. */
bool recovery_is_clear(const struct cluster *c);
/* The seat of the newest copy that we can reach, or 0. */
uint32_t recovery_survivor(const struct cluster *c, const struct group *g);
void recovery_force_catalog(struct cluster *c);
/* The catalog's majority was given up, and the roster has yet to follow. */
bool recovery_is_under_way(const struct cluster *c);
void recovery_propose(struct cluster *c);

/* steps.c */
/* Every group of three or more keeps its majority without the node. */
bool steps_can_spare(const struct cluster *c, uint32_t node);

/* status.c */
void status_receive(struct cluster *c, uint32_t from, const Pb__Status *status);
/* Notices new leaders and congestion. */
void status_update(struct cluster *c);
void status_tick(struct cluster *c);
void status_owe_all(struct cluster *c);
void status_send_owed(struct cluster *c);
void group_set_leader(struct cluster *c, struct group *g, uint32_t leader, uint64_t term);
/* We lead, and a majority has said so within an election's time. */
bool group_is_confirmed(const struct cluster *c, const struct group *g);
/* The same of any leader. */
bool group_is_led(const struct cluster *c, const struct group *g);

/* rollout.c */
void rollout_poll(struct cluster *c);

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

/* vouching.c */
/* At start-up: before the log is recovered, and after. */
void vouching_check_log(struct cluster *c);
void vouching_note_log(struct cluster *c);
void vouching_begin_checkpoint(struct cluster *c, struct checkpoint *cp);
void vouching_end_checkpoint(struct cluster *c);
void vouching_replay_checkpoint(const struct cluster *c, const struct log_record *record);

/* mending.c */
void mending_receive(struct cluster *c, uint32_t from, const struct group *g, const Pb__Mend *mend,
                     struct span page);
void mending_tick(struct cluster *c);

/* scrubbing.c */
void scrubbing_tick(struct cluster *c);

/* disk_watch.c */
void disk_watch_tick(struct cluster *c);

/* replies.c */
void replies_receive(struct cluster *c, uint32_t from, const Pb__Envelope *envelope,
                     struct bytes payload);

/* surveys.c */
void surveys_receive(struct cluster *c, uint32_t from, const Pb__Survey *head, struct bytes text);

/* tally.c */
void tally_receive(struct cluster *c, uint32_t from, const struct group *g, const Pb__Tally *tally);
