/* broker/store/store.h: what lasts: each group's records, blocks and pages as of the
 * last checkpoint. Calls come from the event loop; those with a callback run on other threads and
 * answer in store_collect. A damaged page is noted; see failure.h for any other error. */
#pragma once
#include "proto/buffer.h"
#include "proto/protobuf.h"
#include "proto/shard.pb-c.h"
#include "proto/state.pb-c.h"

struct store;

/* Where one replica's state lies. */
struct keyspace {
    struct store *store;
    uint32_t group, generation;
};

/* Records of a type are scanned in the order of `id` and `part`. */
struct record_key {
    uint8_t type;
    uint64_t id, part;
};

/* Writes to the eventfd `wake_fd` when store_collect has something to do. */
struct store *store_open(const char *data_dir, uint64_t checkpoint_bytes, int wake_fd);
/* Finishes what is under way, with its callbacks. */
void store_close(struct store *store);
void store_collect(struct store *store);

/* The getters return nullptr for what is not there. Free the result with protobuf_free. */
Pb__NodeState *store_get_node(struct store *store);
Pb__GroupState *store_get_group(struct store *store, uint32_t group);
Pb__Block *store_get_block(struct keyspace space, uint64_t lane, uint64_t number);
/* The groups that have a state, as an stb_ds array. */
uint32_t *store_list_groups(struct store *store);
/* For a record that has to be there. */
[[noreturn]] void store_damaged(const struct store *store, const char *what);
/* Durable on return. */
void store_put_node(struct store *store, const Pb__NodeState *state);

/* These two run in the background. */
void store_save_members(struct store *store, const ProtobufCMessage *members);
void store_drop_set_aside(struct store *store);
/* Calls `done` once every read that was asked for before has been answered. */
void store_after_reads(struct store *store, void (*done)(void *context), void *context);

typedef void record_fn(void *context, struct record_key key, struct bytes value);
void store_scan_records(struct keyspace space, uint8_t type, record_fn *visit, void *context);

/* `pages` is an stb_ds array, borrowed for the call; it is empty if the message is not stored. */
typedef void pages_fn(void *context, uint64_t lane, uint64_t offset, struct buffer **pages);
/* Reads the page that holds `offset`, and those that follow until there are `ahead_bytes`. */
void store_read_pages(struct keyspace space, uint64_t lane, uint64_t offset, size_t ahead_bytes,
                      pages_fn *done, void *context);

/* Removes what the live records do not account for: the leavings of an interrupted checkpoint,
 * and of a snapshot that was given up or has replaced them. Later checkpoints wait for it. */
void store_tidy(struct keyspace space);

/* Reads the next part of the files back in the background, one at a time. Returns false, and reads
 * nothing, after the last part; the next call then begins again. */
enum { SCRUB_PART_BYTES = 16 * MIB };
bool store_scrub(struct store *store);
bool store_is_scrubbing(const struct store *store);

struct damaged_page {
    uint32_t group;
    uint64_t lane, first, last;
    uint32_t size;
    char problem[256];
};

/* Takes one of those that reads have come across. One that stays damaged is found again. */
bool store_take_damaged_page(struct store *store, struct damaged_page *out);
/* Replaces the page that is stored under `last`, if `page` has every live message of it, and then
 * adds one to `mended`. */
void store_mend_page(struct keyspace space, uint64_t lane, uint64_t last, struct span page,
                     uint64_t *mended);
