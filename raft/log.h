/* raft/log.h: the entries in memory, which follow a snapshot, and the configs among them.
 * Ownership: the log owns the `data` and `config` of every entry appended to it. */
#pragma once
#include "raft/raft.h"

struct raft_log_slot {
    struct raft_entry entry;
    uint64_t bytes_through; /* A running total, so the size of any range is one subtraction. */
};

struct raft_log {
    struct raft_snapshot base;
    uint64_t base_bytes;
    uint64_t last;
    struct raft_log_slot *ring; /* An entry lies at its index modulo the capacity. */
    size_t capacity;            /* A power of two. */
    uint64_t *config_indexes;   /* Array, ascending. */
    void (*release)(void *data);
};

void raft_log_init(struct raft_log *log, const struct raft_snapshot *base,
                   void (*release)(void *data));
void raft_log_destroy(struct raft_log *log);

void raft_log_append(struct raft_log *log, struct raft_entry entry);
/* Releases an entry that is not in the log. */
void raft_log_discard(const struct raft_log *log, const struct raft_entry *entry);
/* Drops the entries after `index`. */
void raft_log_truncate(struct raft_log *log, uint64_t index);
/* Drops the entries up to `index`, which becomes the base. */
void raft_log_compact(struct raft_log *log, uint64_t index);
/* Drops every entry and starts again from `base`. */
void raft_log_reset(struct raft_log *log, const struct raft_snapshot *base);

struct raft_entry *raft_log_entry(const struct raft_log *log, uint64_t index);

/* These take any index from the base to the last. */
uint64_t raft_log_term(const struct raft_log *log, uint64_t index);
uint64_t raft_log_bytes_through(const struct raft_log *log, uint64_t index);
const struct raft_config *raft_log_config_at(const struct raft_log *log, uint64_t index);

/* Where the latest config took effect; the base if no entry holds one. */
uint64_t raft_log_config_index(const struct raft_log *log);
/* False also for an index before the base, whose term is forgotten. */
bool raft_log_has(const struct raft_log *log, uint64_t index, uint64_t term);
/* The last index at which we could agree with a log that has `term` at `index`. It is before the
 * base if even the base cannot. */
uint64_t raft_log_possible_match(const struct raft_log *log, uint64_t index, uint64_t term);
