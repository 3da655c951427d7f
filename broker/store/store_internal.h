/* broker/store/store_internal.h: the layout of keys, and RocksDB calls that the store shares.
 *
 *   N                                   NodeState
 *   G group                             GroupState
 *   R group generation type id part     a record
 *   B group generation lane number      Block
 *   M group lane last-offset            a page's marker: first offset, message count, size, and
 *                                       for one in a file, that file, offset and checksum
 *   P group lane last-offset            a page that is too small for a file, or is of format 1
 *
 * An iterator would read every page that it passes, so searches go through the markers. */
#pragma once
#include "broker/store/page_files.h"
#include "broker/store/store.h"
#include "broker/store/worker.h"
#include "proto/page.h"

#include <limits.h>
#include <pthread.h>
#include <rocksdb/c.h>
#include <stdatomic.h>

enum key_space {
    KEY_NODE = 'N',
    KEY_GROUP = 'G',
    KEY_RECORD = 'R',
    KEY_BLOCK = 'B',
    KEY_MARKER = 'M',
    KEY_PAGE = 'P',
};

struct key {
    uint8_t data[32];
    size_t len;
};

struct store {
    const char *data_dir;
    char path[PATH_MAX + 8];
    rocksdb_t *db;
    rocksdb_readoptions_t *latest;
    rocksdb_writeoptions_t *no_wal;
    struct worker *writer, *reader, *compactor;
    struct page_files files;
    atomic_size_t deleted_bytes; /* Of pages, since space was last reclaimed. */
    uint64_t min_reclaim_bytes;
    uint32_t snapshot_sources;
    bool reclaiming, closing;

    struct key scrub_from; /* Empty between rounds. */
    bool scrubbing;
    pthread_mutex_t damage_lock;
    struct damaged_page *damaged_pages;
};

static inline struct bytes key_bytes(const struct key *key)
{
    return (struct bytes){key->data, key->len};
}

/* What all of a replica's keys in one space start with. */
struct key key_prefix(enum key_space kind, struct keyspace space);
struct key key_append(struct key key, struct bytes suffix);
/* The key of a block, marker or page. */
struct key key_in_lane(enum key_space kind, struct keyspace space, uint64_t lane, uint64_t number);
struct key key_of_record(struct keyspace space, struct record_key record);

/* Does not return if there is an error. */
void db_check(const struct store *store, char *error, const char *action);
bool db_error_is_damage(const char *error);
/* As db_check, but if the disk is full it clears the error, waits a moment and returns true. */
bool db_must_retry(const struct store *store, char **error, const char *action);
/* A second view of the files, which shares no cache and no descriptor with the first. */
rocksdb_t *db_open_afresh(const struct store *store);
/* For reading a snapshot through, past the cache. */
rocksdb_readoptions_t *db_view(const rocksdb_snapshot_t *snapshot);
/* nullptr if there is no such key. */
void *db_get_message(struct store *store, const rocksdb_readoptions_t *view, struct key key,
                     const ProtobufCMessageDescriptor *type);
void db_put(rocksdb_writebatch_t *batch, struct key key, struct bytes value);
void db_put_message(rocksdb_writebatch_t *batch, struct key key, const ProtobufCMessage *message);
void db_delete(rocksdb_writebatch_t *batch, struct key key);
/* Writes the batch and empties it. Nothing is durable before db_flush. */
void db_write(struct store *store, rocksdb_writebatch_t *batch);
void db_flush(struct store *store);
/* Gives deleted pages' disk space back, in the background, if there is enough of it. */
void store_reclaim(struct store *store);

/* Walks the keys that have a prefix. */
struct cursor {
    const struct store *store;
    rocksdb_iterator_t *iterator;
    struct key prefix;
    struct bytes suffix, value;
};

struct cursor cursor_open(struct store *store, const rocksdb_readoptions_t *view,
                          struct key prefix);
void cursor_close(struct cursor *c);
/* Each returns false once past the prefix. */
bool cursor_seek(struct cursor *c, struct key key);
bool cursor_next(struct cursor *c);

struct marker {
    uint64_t lane, first, last;
    uint32_t count, size;
    struct page_place place;
};

/* For a cursor over markers, of one group or of all. */
struct marker marker_at(const struct cursor *c);
/* nullptr if it is gone, or is damaged and has been noted as such. */
struct buffer *page_get(struct keyspace space, rocksdb_t *db, const rocksdb_readoptions_t *view,
                        struct marker marker);
/* Stores a page and its marker under `last`, which is no lower than any offset in it. */
void page_put(rocksdb_writebatch_t *batch, struct keyspace space, uint64_t lane, uint64_t last,
              struct bytes page);
/* A message that fills a page by itself, without copying it into one. */
void page_put_alone(rocksdb_writebatch_t *batch, struct keyspace space, uint64_t lane,
                    struct page_item item);
void page_delete(rocksdb_writebatch_t *batch, struct keyspace space, struct marker marker);
/* db_write, for the writing thread. The pages that the batch names are synced first. */
void pages_write(struct store *store, rocksdb_writebatch_t *batch);
/* That, if the batch has grown large. */
void pages_write_if_full(struct store *store, rocksdb_writebatch_t *batch);
bool slot_is_live(struct bytes states, uint64_t offset);
/* Deletes the pages of a block that hold nothing live, and rewrites those that are mostly dead.
 * `states` has a byte for each message of the block, 0 for one that is gone. */
void pages_sweep(rocksdb_writebatch_t *batch, struct keyspace space, struct cursor *markers,
                 uint64_t lane, uint64_t number, struct bytes states);
/* Deletes the records and blocks of a generation. */
void generation_clear(struct keyspace space);
