/* raft/raft.h: Raft consensus as a library. Events and the time go in, effects come out; it
 * touches no socket, disk or clock, and never looks inside a command.
 *
 * The host feeds in any number of events, then calls raft_flush and carries out its effects:
 * it sends the messages at once, writes what is asked, and calls raft_synced when that is
 * durable. Whatever must wait for the disk is held back in here until then. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { RAFT_NOBODY = 0, RAFT_MAX_MEMBERS = 64 };

struct raft_member {
    uint32_t id;
    bool voter; /* Otherwise a learner: it gets the log and counts for nothing. */
};

struct raft_config {
    uint32_t count;
    struct raft_member members[RAFT_MAX_MEMBERS];
    uint64_t stamp; /* The host's. Raft only carries it along. */
};

/* The values are stored on disk. */
enum raft_entry_kind { RAFT_COMMAND = 0, RAFT_NOOP = 1, RAFT_CONFIG = 2 };

struct raft_entry {
    uint64_t term;
    enum raft_entry_kind kind;
    uint32_t size;              /* Bytes, for flow control. */
    struct raft_config *config; /* From malloc; RAFT_CONFIG only. */
    void *data; /* The host's. nullptr in entries that Raft makes, until it sets it. */
};

/* The values go over the wire. */
enum raft_message_type {
    RAFT_PRE_VOTE = 0,
    RAFT_PRE_VOTE_REPLY = 1,
    RAFT_VOTE = 2,
    RAFT_VOTE_REPLY = 3,
    RAFT_APPEND = 4,
    RAFT_APPEND_REPLY = 5,
    RAFT_HEARTBEAT = 6, /* May overtake appends, so it can travel on another connection. */
    RAFT_HEARTBEAT_REPLY = 7,
    RAFT_TIMEOUT_NOW = 8,
    /* "My log no longer has what you need: fetch my snapshot." Best sent behind the appends. */
    RAFT_SNAPSHOT = 9,
};

/* Every field must reach the peer, whatever the type: a heartbeat's reply is also an ack. */
struct raft_message {
    enum raft_message_type type;
    uint32_t from, to;
    uint64_t term;
    uint64_t index, log_term; /* In an append, the entry before the first one carried. */
    uint64_t commit;
    uint64_t hint;
    bool flag; /* In a reply: granted or accepted. In a pre-vote: asked for by the leader. */
    /* Outgoing, `entries` is nullptr: the host sends raft_entry_at(index + 1) onwards. Incoming,
     * raft_step takes over the `data` and `config` of all of them. */
    uint32_t entry_count;
    struct raft_entry *entries;
};

/* The state that a snapshot or checkpoint stands for. */
struct raft_snapshot {
    uint64_t index, term;
    struct raft_config config;
};

struct raft_options {
    uint32_t id;
    uint64_t seed;
    uint32_t heartbeat_ms;
    /* Silence from the leader starts an election after 1 to 1.5 times this, and a leader that
     * has heard from no majority for this long steps down. */
    uint32_t election_ms;
    uint32_t stagger_ms;         /* Between the candidacies of those who saw the leader go. */
    uint32_t max_append_bytes;   /* Per message; a larger entry travels alone. */
    uint32_t max_inflight_bytes; /* Sent to one follower and not yet acknowledged. */
    void (*release)(void *data); /* Called on the non-nullptr data of each entry dropped. */
};

/* Valid until the next call that changes the Raft. */
struct raft_effects {
    bool save_vote;
    uint64_t term;
    uint32_t voted_for;
    /* Entries to write after the vote. They replace any stored from append_from onwards. */
    uint64_t append_from, append_count;
    uint64_t write_id; /* For raft_synced. It grows, and is 0 when there is nothing to write. */
    const struct raft_message *messages;
    size_t message_count;
    /* Not RAFT_NOBODY: fetch this member's snapshot, unless already doing so. It is repeated
     * about once a heartbeat for as long as the need lasts. */
    uint32_t fetch_snapshot_from;
};

struct raft_progress {
    uint64_t match;     /* The follower's log is ours up to here. */
    uint64_t lag_bytes; /* What our log holds beyond that. */
    bool active;        /* Heard from within election_ms. */
    bool needs_snapshot;
};

struct raft;

/* Starts as a follower whose log ends at `base`. The sole voter of a group stands at its
 * first tick, and leads once that vote is synced. A member that joins may start with an empty
 * base, but learns the founders' config only from a snapshot: found groups at index 1 or later. */
struct raft *raft_new(const struct raft_options *options, const struct raft_snapshot *base,
                      uint64_t now_ms);
void raft_free(struct raft *r);

/* Recovery, before any event; all that is restored counts as durable. A vote older than one
 * already restored is ignored. An entry drops those restored at or after its index, and is
 * itself dropped when the base covers it. False, and dropped, if it would leave a gap.
 * Restore nothing from a log that the base replaced: that is, entries written before a snapshot
 * was installed, or ones whose overwriting had not been synced when a checkpoint passed them. */
void raft_restore_vote(struct raft *r, uint64_t term, uint32_t voted_for);
bool raft_restore_entry(struct raft *r, uint64_t index, struct raft_entry entry);

/* Events. */
void raft_step(struct raft *r, const struct raft_message *message, uint64_t now_ms);
void raft_tick(struct raft *r, uint64_t now_ms);
/* All writes up to this one are durable. */
void raft_synced(struct raft *r, uint64_t write_id);
/* The connection to `id` broke. If it led, an election starts without waiting for silence. */
void raft_peer_lost(struct raft *r, uint32_t id, uint64_t now_ms);
/* There is a new connection to `id`: whatever was sent before may be lost. */
void raft_peer_connected(struct raft *r, uint32_t id);
/* Stands for election now, pre-vote first. */
void raft_campaign(struct raft *r, uint64_t now_ms);

/* True on a leader that is not handing over. */
bool raft_can_propose(const struct raft *r);
/* Needs raft_can_propose. Takes over `data` and returns the entry's index. */
uint64_t raft_propose(struct raft *r, void *data, uint32_t size);
/* False unless this leader has committed in its term, no change is pending, and at most one
 * voter comes or goes. A leader that removes itself steps down once that commits. */
bool raft_propose_config(struct raft *r, const struct raft_config *config);
/* For a group whose majority is gone for good: this member becomes its only one. Whatever the
 * others committed without it is lost, and none with a newer log may ever be heard from again. */
void raft_force_sole_voter(struct raft *r, uint64_t stamp, uint64_t now_ms);
/* Brings voter `to` up to date and has it stand at once. Gives up after election_ms, and then
 * appends a RAFT_NOOP. False if `to` is not another voter or a transfer is under way. */
bool raft_transfer(struct raft *r, uint32_t to, uint64_t now_ms);

/* False if raft_flush has nothing to report. Any event, raft_synced too, can make it true. */
bool raft_has_effects(const struct raft *r);
void raft_flush(struct raft *r, struct raft_effects *out);
/* When raft_tick is next due. */
uint64_t raft_deadline_ms(const struct raft *r);

/* Describes the log up to a committed `index`, at or after the base. */
void raft_snapshot_at(const struct raft *r, uint64_t index, struct raft_snapshot *out);
/* Drops the entries up to `index`, which the host has applied and stored in a checkpoint. */
void raft_compact(struct raft *r, uint64_t index);
/* False if the log has already reached this snapshot, which must then not be installed. */
bool raft_snapshot_is_needed(const struct raft *r, const struct raft_snapshot *snapshot);
/* The host has durably replaced its state and whole log by a needed snapshot, and has fed in
 * no event but raft_synced since it asked. */
void raft_snapshot_installed(struct raft *r, const struct raft_snapshot *snapshot, uint64_t now_ms);

uint64_t raft_term(const struct raft *r);
uint32_t raft_voted_for(const struct raft *r);
uint32_t raft_leader(const struct raft *r); /* RAFT_NOBODY if unknown. */
/* True on a leader that has committed an entry of its own term. */
bool raft_is_established(const struct raft *r);
uint64_t raft_base_index(const struct raft *r); /* Entries follow this index. */
uint64_t raft_last_index(const struct raft *r);
uint64_t raft_commit_index(const struct raft *r); /* May be ahead of the local disk. */
/* `index` is after the base and at most the last. Valid until the log next changes. */
struct raft_entry *raft_entry_at(const struct raft *r, uint64_t index);
const struct raft_config *raft_config(const struct raft *r); /* The latest, committed or not. */
bool raft_config_is_committed(const struct raft *r);
uint64_t raft_last_term(const struct raft *r);
/* False unless this is the leader and `id` another member. */
bool raft_progress(const struct raft *r, uint32_t id, struct raft_progress *out);
