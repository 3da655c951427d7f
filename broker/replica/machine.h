/* broker/replica/machine.h: what a replica asks of its state machine, a shard or the catalog.
 * Applying is deterministic: it reads only the command, the machine and the machine's clock. */
#pragma once
#include "broker/store/checkpoint.h"
#include "proto/batch.h"
#include "proto/containers.h"
#include "proto/seat.h"

/* Limits on the memory that a node's queued messages take. */
enum {
    RESIDENT_EVICT_BYTES = 8 * MIB,       /* A finished checkpoint drops what it has stored. */
    RESIDENT_CHECKPOINT_BYTES = 24 * MIB, /* A checkpoint starts. */
    RESIDENT_BUFFER_BYTES = 32 * MIB,     /* The most that one batch or page counts for. */
    RESIDENT_CONGESTED_BYTES = 44 * MIB,  /* Publishers slow down. */
    RESIDENT_MAX_BYTES = 60 * MIB,        /* Applying and paging in wait. */
};

enum { SAVE_AHEAD_RECORDS = 128 };

/* The replicated side of one node's link: it makes each batch count once, and keeps the answers
 * until the link has them. */
struct session {
    uint64_t epoch;
    bool closed;
    uint64_t applied;
    uint64_t first_event;
    Pb__Event *events;
};

enum sink_result {
    SINK_TAKEN,
    SINK_PAUSED, /* Not for this consumer, until it asks again. */
    SINK_FULL,   /* Not for any consumer, this turn. */
};

/* Where deliveries go: the link on this node, or a message to one elsewhere. */
struct sink {
    enum sink_result (*deliver)(struct sink *sink, const struct delivery *delivery);
};

struct machine {
    const struct machine_ops *ops;
    struct keyspace space;
    uint64_t time_ms; /* The leader's wall clock at the last entry. It never goes back. */
    struct session sessions[MAX_NODES + 1];
};

struct machine_ops {
    void (*apply_batch)(struct machine *m, uint32_t node, struct span operations);
    void (*apply_command)(struct machine *m, struct bytes command);
    void (*close_session)(struct machine *m, uint32_t node);

    /* Adds what has changed since the last time. */
    void (*save)(struct machine *m, struct checkpoint *cp);
    /* The same for records alone, if SAVE_AHEAD_RECORDS have gathered. Returns how many. */
    size_t (*save_ahead)(struct machine *m, struct checkpoint *cp);
    /* Forgets everything, then reads the records in m->space. */
    void (*reload)(struct machine *m);

    /* The rest is nullptr for a machine that has no consumers. None of it is replicated. */
    /* Whether, as things stand, no delivery depends on these operations. */
    bool (*can_wait)(struct machine *m, struct bytes operations);

    /* Hands over a node's new deliveries, for consumers announced before event `next_event`. */
    void (*feed)(struct machine *m, uint32_t node, uint64_t next_event, struct sink *sink);
    void (*want)(struct machine *m, uint64_t consumer, uint64_t from);
    void (*pause)(struct machine *m, uint64_t consumer);
    void (*read)(struct machine *m, const struct stream_window *window);
    /* Drops from memory what is stored. No checkpoint may be under way. */
    void (*evict)(struct machine *m);
};

/* These answer a node's link. The text is copied. */
void machine_emit(struct machine *m, uint32_t node, Pb__EventKind kind, uint64_t subject,
                  uint64_t first, uint64_t second);
void machine_emit_text(struct machine *m, uint32_t node, Pb__EventKind kind, uint64_t subject,
                       uint64_t first, struct bytes text);
uint64_t session_next_event(const struct session *s);

void machine_apply(struct machine *m, uint64_t time_ms, struct span command);
void machine_save(struct machine *m, struct checkpoint *cp);
void machine_reload(struct machine *m, struct keyspace space, uint64_t time_ms);
void machine_free_sessions(struct machine *m);
