/* broker/store/checkpoint.h: gathers what has changed on the event loop, then writes it
 * on another thread: first the pages, then all the state in one write batch. */
#pragma once
#include "broker/store/store.h"

struct checkpoint;

struct checkpoint *checkpoint_new(struct store *store);
/* For one that is not to be written. */
void checkpoint_free(struct checkpoint *cp);

void checkpoint_put_node(struct checkpoint *cp, const Pb__NodeState *state);
void checkpoint_put_group(struct checkpoint *cp, uint32_t group, const Pb__GroupState *state);
/* With all its records, blocks and pages. */
void checkpoint_delete_group(struct checkpoint *cp, uint32_t group);
void checkpoint_put(struct checkpoint *cp, struct keyspace space, struct record_key key,
                    const ProtobufCMessage *record);
void checkpoint_delete(struct checkpoint *cp, struct keyspace space, struct record_key key);

/* `sweep` says that messages which an earlier checkpoint stored have gone. */
void checkpoint_put_block(struct checkpoint *cp, struct keyspace space, uint64_t lane,
                          uint64_t number, const Pb__Block *block, bool sweep);
void checkpoint_delete_block(struct checkpoint *cp, struct keyspace space, uint64_t lane,
                             uint64_t number);
/* Takes a reference. The messages of a block must be added together, in order. */
void checkpoint_add_message(struct checkpoint *cp, uint32_t group, uint64_t lane, uint64_t offset,
                            struct span message);

/* Calls `done` once all of it is durable, and frees the checkpoint. */
void checkpoint_write(struct checkpoint *cp, void (*done)(void *context), void *context);
/* The same on this thread, for a node that has yet to serve. It takes no pages. */
void checkpoint_write_now(struct checkpoint *cp);
