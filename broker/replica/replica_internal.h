/* broker/replica/replica_internal.h: the inside of a replica, shared by this folder. */
#pragma once
#include "broker/replica/replica.h"
#include "broker/replica/subscription.h"

enum { MAX_UNSYNCED_BYTES = 32 * MIB };

/* What the host keeps with each Raft entry. */
struct entry {
    struct span payload; /* Empty once dropped from memory; the log still has it. */
    uint64_t time_ms;
    struct log_position position; /* Zero until it is logged. */
};

struct pending_write {
    uint64_t frame, write_id;
};

/* The batches of one link that this leader has already taken. */
struct submitted {
    uint64_t term, epoch, first, last;
};

/* What links have submitted, and the leader has yet to propose. */
struct inbox {
    struct span *batches;
    uint64_t due_ms; /* They wait for company until then at most. */
    bool is_awaited;
    struct submitted submitted[MAX_NODES + 1];

    uint64_t timed_index, timed_us; /* An entry whose commit is being timed, or 0. */
    uint64_t commit_us;             /* Near the least that one has taken of late. */
};

enum fetch_state {
    FETCH_IDLE,
    FETCH_SETTLING, /* Until a checkpoint has all that is applied. */
    FETCH_STORING,  /* The store is at work for us. */
    FETCH_WAITING,  /* For a chunk. */
    FETCH_STAGED,   /* All of it is here, and the next checkpoint switches to it. */
    FETCH_SWITCHING,
};

/* Fetching a snapshot. Nothing is applied meanwhile. */
struct fetch {
    enum fetch_state state;
    uint32_t from;
    uint64_t commit; /* When Raft last asked for it. */
    uint64_t asked_ms;
    unsigned doublings; /* Of the wait for a chunk. */
    uint64_t transfer, next_chunk;
    uint64_t bytes;
    bool last;
    Pb__Applied *staged; /* What the staged pages are as of. */
};

struct replica {
    struct context *ctx;
    uint32_t group, seat;
    struct raft *raft;
    struct machine *machine;
    uint64_t applied;
    uint64_t reloads;
    uint64_t won_term; /* The last in which it led, and committed. */

    struct pending_write *writes;
    uint64_t dropped;  /* Entries up to here have no payload in memory. */
    size_t kept_bytes; /* Of those after it that are applied, and kept for followers. */

    struct gate *gate;
    struct inbox inbox;
    uint64_t clock_offset_ms; /* From the monotonic clock to replica_clock_ms. */

    /* As of the last finished checkpoint, and of the one under way. */
    uint64_t stored_index, stored_replay_from;
    uint64_t saving_index, saving_replay_from;

    struct fetch fetch;
    struct offer *offers[MAX_NODES + 1];
    bool owes_checkpoint;           /* An offer waits for one. */
    struct subscriber *subscribers; /* Links on other nodes that we feed. */
};

static inline bool replica_leads(const struct replica *r)
{
    return raft_leader(r->raft) == r->seat;
}

/* inbox.c */
void inbox_propose(struct replica *r);
void inbox_drop(struct replica *r);

/* replica.c */
/* Takes over the reference, and returns the entry's index. */
uint64_t replica_propose(struct replica *r, struct span command);
struct entry *replica_entry(const struct replica *r, uint64_t index);
/* A new reference, read back from the log if need be. */
struct span replica_payload(const struct replica *r, uint64_t index);
void replica_log_entry(struct replica *r, uint64_t index);
/* Makes a Raft entry out of a stored or received one. */
struct raft_entry replica_make_entry(uint64_t term, uint32_t kind, struct bytes payload,
                                     struct entry entry);

/* replica_wire.c */
void replica_send_raft(struct replica *r, const struct raft_message *message);
void replica_receive_raft(struct replica *r, uint32_t from, const Pb__RaftMessage *message,
                          struct span payload);

/* The stored form of a config, with the arrays that it points to. */
struct config_record {
    Pb__RaftConfig message;
    uint32_t voters[RAFT_MAX_MEMBERS], learners[RAFT_MAX_MEMBERS];
};

void config_to_record(const struct raft_config *config, struct config_record *out);
void config_from_record(const Pb__RaftConfig *record, struct raft_config *out);
void snapshot_from_record(const Pb__Applied *record, struct raft_snapshot *out);

/* snapshot.c */
void fetch_needed(struct replica *r, uint32_t from);
void fetch_receive(struct replica *r, uint32_t from, const Pb__SnapshotChunk *chunk,
                   struct span payload);
void fetch_advance(struct replica *r);
bool fetch_can_switch(const struct replica *r);
/* True if the checkpoint that is starting is to switch to the staged snapshot. */
bool fetch_begin_switch(struct replica *r);
void fetch_end_switch(struct replica *r);
void offer_receive(struct replica *r, uint32_t from, const Pb__SnapshotRequest *request);
/* Starts those that waited for the checkpoint that has just ended. */
void offers_resume(struct replica *r);
void offers_expire(struct replica *r);
void offers_withdraw(struct replica *r);
/* The way to the node has broken or is new, so what was under way is lost. */
void transfers_interrupt(struct replica *r, uint32_t node);
