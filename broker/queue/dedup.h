/* broker/queue/dedup.h: the digests of a queue's latest messages, oldest first. */
#pragma once
#include "broker/store/checkpoint.h"
#include "proto/containers.h"

struct dedup {
    struct dedup_entry *entries;
    uint64_t first;                  /* Entries are numbered as they come. */
    uint64_t saved_first, saved_end; /* Those in the last checkpoint. */
};

void dedup_free(struct dedup *d);
/* Forgets the entries made at or before `time_ms`. */
void dedup_expire(struct dedup *d, uint64_t time_ms);
bool dedup_contains(const struct dedup *d, const uint64_t digest[2]);
void dedup_add(struct dedup *d, const uint64_t digest[2], uint64_t time_ms, uint64_t max_entries);

/* The entries are stored in runs, under `key` with a `part` for each, so that a checkpoint writes
 * only the new ones. */
void dedup_save(struct dedup *d, struct checkpoint *cp, struct keyspace space,
                struct record_key key);
/* Appends the keys of the stored runs to an stb_ds array. */
void dedup_list_records(const struct dedup *d, struct record_key key, struct record_key **keys);
/* Needs `first` set, and the runs in order. */
void dedup_load(struct dedup *d, struct bytes run);
