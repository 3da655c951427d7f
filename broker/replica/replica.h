/* broker/replica/replica.h: drives one Raft group and its state machine on this node: carries out
 * Raft's effects on the log and the network, applies what commits, and takes part in checkpoints
 * and snapshots. */
#pragma once
#include "broker/context.h"
#include "raft/raft.h"

enum { HEARTBEAT_MS = 100, ELECTION_MS = 600 };

/* Lets a leader hold a batch back until the state machine can know the queues that it names. */
struct gate {
    bool (*admit)(struct gate *gate, uint64_t newest_queue);
};

struct replica;

/* Has a checkpoint store a new replica, which must be durable before it is opened. It starts empty
 * unless it is one of the group's `founders`. */
void replica_create(struct checkpoint *cp, uint32_t group, uint32_t seat,
                    const struct raft_config *founders, uint64_t log_frame);
/* Loads the group from the last checkpoint. Borrows the machine. */
struct replica *replica_new(struct context *ctx, uint32_t group, struct machine *machine);
/* Lets go of the store. Close that next, and only then free the replica. */
void replica_stop(struct replica *r);
void replica_free(struct replica *r);
void replica_set_gate(struct replica *r, struct gate *gate);

/* Recovery: the first log frame that it needs, and then its records. */
uint64_t replica_replay_from(const struct replica *r);
void replica_replay(struct replica *r, const struct log_record *record,
                    struct log_position position);

void replica_receive(struct replica *r, uint32_t from, const Pb__Envelope *envelope,
                     struct span payload);
void replica_peer_connected(struct replica *r, uint32_t node, enum peer_lane lane);
void replica_peer_lost(struct replica *r, uint32_t node);

/* A batch from a link. Dropped unless this is the leader. */
void replica_submit(struct replica *r, struct span batch, bool is_awaited);
/* The leader's own commands. These need replica_is_serving, and return the entry's index. */
uint64_t replica_propose_command(struct replica *r, const ProtobufCMessage *command);
uint64_t replica_propose_close(struct replica *r, uint32_t node);

/* What an entry proposed now is stamped with. It runs on from the wall clock at start-up, or from a
 * later stamp, so a wall clock that jumps makes nothing fall due. */
uint64_t replica_clock_ms(struct replica *r);

/* The two halves of a turn: applies what has committed; proposes, sends and logs what is new. */
void replica_apply(struct replica *r);
void replica_flush(struct replica *r);
void replica_tick(struct replica *r);
uint64_t replica_deadline_ms(const struct replica *r);
/* Stands for election if it knows of no leader. */
void replica_campaign(struct replica *r);

/* See raft_force_sole_voter. Does nothing while a snapshot is being switched in. */
void replica_force(struct replica *r, uint64_t stamp);

uint32_t replica_seat(const struct replica *r);
bool replica_is_fetching(const struct replica *r);
/* Of the snapshot that it is fetching. */
uint64_t replica_copied_bytes(const struct replica *r);
struct raft *replica_raft(const struct replica *r);
struct machine *replica_machine(const struct replica *r);
uint64_t replica_applied(const struct replica *r);
/* It leads, can propose, and has applied all that earlier leaders committed. */
bool replica_is_serving(const struct replica *r);
/* Counts the times that a snapshot has replaced the state machine. */
uint64_t replica_reloads(const struct replica *r);
