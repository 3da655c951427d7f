/* broker/store/transfer.h: the disk's side of a snapshot: reading a group's last checkpoint in
 * chunks, and staging them on the receiver beside its own state.
 *
 * Records and blocks are staged in the generation that is not live. Pages go straight to their
 * place: a lane's message at an offset is the same on every replica. That is also why a receiver
 * needs only the pages beyond those it has, and so resumes where an earlier transfer broke off. */
#pragma once
#include "broker/store/store.h"

struct snapshot_source;

/* `applied` is nullptr if the checkpoint is older than the receiver can use, or damaged. All is
 * borrowed. */
typedef void chunk_fn(void *context, const Pb__Applied *applied, struct span chunk, bool last);

/* `have` holds pairs of a lane and an offset, as from snapshot_stage_begin. */
struct snapshot_source *snapshot_source_new(struct store *store, uint32_t group, uint64_t min_index,
                                            const uint64_t *have, size_t have_len);
/* One at a time. */
void snapshot_source_read(struct snapshot_source *e, chunk_fn *done, void *context);
/* Not while a chunk is being read. */
void snapshot_source_free(struct snapshot_source *e);

/* `have` is an stb_ds array, borrowed for the call. */
typedef void have_fn(void *context, uint64_t *have);
/* Empties the generation `staging`, and finds how far each lane's pages reach. */
void snapshot_stage_begin(struct keyspace staging, have_fn *done, void *context);
void snapshot_stage_chunk(struct keyspace staging, struct span chunk, void (*done)(void *context),
                          void *context);
