/* raft/core.h: the state of one member, and what the library's files call in each other.
 *
 * Messages that depend on the log or the disk are never queued. An event notes that one is due
 * and raft_flush makes it, so it is batched, and true of the moment it leaves. */
#pragma once
#include "proto/containers.h"
#include "raft/config.h"
#include "raft/log.h"
#include "raft/raft.h"

constexpr uint64_t RAFT_NEVER = UINT64_MAX;

enum raft_role { RAFT_FOLLOWER, RAFT_PRE_CANDIDATE, RAFT_CANDIDATE, RAFT_LEADER };

struct raft_write {
    uint64_t id;
    uint64_t last; /* Once it is synced, the disk has our log up to here. */
};

struct raft_disk {
    bool vote_changed;
    uint64_t vote_write_id; /* The unsynced write that holds the latest vote, or 0. */
    uint64_t written;       /* The host has been given our log up to here, */
    uint64_t synced;        /* and has made it durable up to here. */
    uint64_t last_write_id;
    struct raft_write *pending; /* Array, oldest first. */
};

struct raft_election {
    uint64_t deadline_ms;    /* When to stand. */
    uint64_t trust_until_ms; /* Pre-votes are denied until then; 0 once the leader is given up. */
    uint64_t doubt_until_ms; /* Until then the leader's messages may be a dead one's last. */
    uint64_t defer_until_ms; /* Until then another's candidacy is left to run its course. */
    uint64_t stood_ms;
    uint64_t retry_ms; /* When to ask again those who have not granted. */
    bool invited;      /* This candidacy is a transfer. */
    bool requests_due, grant_due;
    uint32_t *supporters; /* Array of the others who granted. */
};

/* What we have from the leader of this term. */
struct raft_following {
    uint64_t agreed; /* Our log is known to be the leader's up to here. */
    uint64_t acked;
    bool repeat_ack;
    uint32_t fetch_snapshot_from;
};

enum raft_flow {
    RAFT_FLOW_PROBE,     /* Looking for where the logs agree, one append at a time. */
    RAFT_FLOW_REPLICATE, /* Sending ahead of the replies, up to the window. */
    RAFT_FLOW_SNAPSHOT,  /* Waiting for the peer to reach our base. */
};

/* A leader's view of another member. */
struct raft_peer {
    uint32_t id;
    bool voter;
    enum raft_flow flow;
    uint64_t match, next;
    uint64_t probe;        /* The index that the current probe asks about. */
    uint64_t window_start; /* In the log's running total of bytes. */
    uint64_t commit_sent;
    bool send_due; /* Send something even with nothing new, to find out what was lost. */
    bool heard;
    uint64_t heard_ms; /* Until `heard`, when we began to listen. */
};

struct raft_leading {
    struct raft_peer *peers; /* Array. */
    uint64_t first_index;    /* Of this term. */
    uint64_t heartbeat_due_ms;
    bool flush_due;
    uint32_t transfer_to;
    uint64_t transfer_deadline_ms;
    bool invitation_due;
};

struct raft {
    struct raft_options options;
    uint64_t random_state;
    uint64_t now_ms; /* The latest time the host has told us. */

    enum raft_role role;
    uint64_t term;
    uint32_t voted_for;
    uint32_t term_leader; /* Who won this term, even if we have since given up on it. */
    uint64_t commit;
    struct raft_log log;

    struct raft_disk disk;
    struct raft_election election;
    struct raft_following following;
    struct raft_leading leading;

    struct raft_message *outbox;  /* Array, for the next flush. */
    struct raft_message *flushed; /* Array, lent to the host by the last one. */
};

/* raft.c */
/* Fills in `from`, and `term` unless it is set. */
void raft_send(struct raft *r, struct raft_message message);
/* Becomes a follower with no leader, in this term or a later one. */
void raft_become_follower(struct raft *r, uint64_t term);

/* disk.c */
bool raft_disk_has_vote(const struct raft *r);
bool raft_disk_write_is_due(const struct raft *r);
void raft_disk_flush(struct raft *r, struct raft_effects *out);
/* What was written after `index` is no longer our log. */
void raft_disk_truncate(struct raft *r, uint64_t index);
/* A checkpoint or snapshot has made everything up to the base durable. */
void raft_disk_cover_base(struct raft *r);

/* election.c */
void raft_election_restart_timer(struct raft *r);
void raft_election_tick(struct raft *r);
void raft_election_heard_leader(struct raft *r, uint32_t id);
/* Unlike just hearing it, this also ends any doubt. */
void raft_election_leader_is_alive(struct raft *r, uint32_t id);
void raft_election_peer_connected(struct raft *r, uint32_t id);
void raft_election_count(struct raft *r);
void raft_election_on_pre_vote(struct raft *r, const struct raft_message *m);
void raft_election_on_pre_vote_reply(struct raft *r, const struct raft_message *m);
void raft_election_on_vote(struct raft *r, const struct raft_message *m);
void raft_election_on_vote_reply(struct raft *r, const struct raft_message *m);
void raft_election_on_timeout_now(struct raft *r, const struct raft_message *m);
bool raft_election_trusts_leader(const struct raft *r);
bool raft_election_flush_is_due(const struct raft *r);
void raft_election_flush(struct raft *r);

/* follower.c */
/* Returns how many entries, from the end of the message, the log has taken over. */
uint32_t raft_follower_on_append(struct raft *r, const struct raft_message *m);
void raft_follower_on_heartbeat(struct raft *r, const struct raft_message *m);
void raft_follower_on_snapshot(struct raft *r, const struct raft_message *m);
bool raft_follower_ack_is_due(const struct raft *r);
void raft_follower_flush(struct raft *r, struct raft_effects *out);

/* leader.c */
void raft_leader_start(struct raft *r);
void raft_leader_tick(struct raft *r);
void raft_leader_peer_connected(struct raft *r, uint32_t id);
void raft_leader_on_reply(struct raft *r, const struct raft_message *m);
void raft_leader_advance_commit(struct raft *r);
void raft_leader_flush(struct raft *r);

/* replication.c */
void raft_replication_probe(struct raft *r, struct raft_peer *peer, uint64_t index);
void raft_replication_on_ack(struct raft *r, struct raft_peer *peer, const struct raft_message *m);
void raft_replication_on_refusal(struct raft *r, struct raft_peer *peer,
                                 const struct raft_message *m);
void raft_replication_flush(struct raft *r, struct raft_peer *peer);
