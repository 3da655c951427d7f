/* cluster-tests/simulator/system/database.h: what stands in for RocksDB with its write-ahead log
 * off: an ordered map, of which a crash keeps some version no older than the last flush.
 * Ownership: a version never changes and is never freed. */
#pragma once
#include "cluster-tests/simulator/system/disk.h"

struct record {
    struct bytes key, value;
    bool damaged; /* Its checksum fails. */
};

/* A treap whose versions share their nodes. nullptr is the empty one. */
struct version;

struct database {
    const struct version *latest;
    const struct version **earlier; /* From the last flush on. */
    const struct version **history; /* Those that were flushed before that. */
    struct record **damaged;
};

/* nullptr if there is none. */
struct database *database_on(const struct disk *disk);
/* Among the keys with this prefix; also if only a crash would bring it back. `db` may be null. */
bool database_has_damage(const struct database *db, struct bytes prefix);
void database_crash(struct database *db);

const struct version *version_put(const struct version *v, struct record *record);
/* Removes the keys from `first` to just before `end`. */
const struct version *version_delete(const struct version *v, struct bytes first, struct bytes end);
/* The first record at or after `key`, or only after it; or nullptr. */
struct record *version_seek(const struct version *v, struct bytes key, bool after);
