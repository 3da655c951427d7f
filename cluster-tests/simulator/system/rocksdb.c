/* The part of RocksDB's C API that nodes use, on a struct database. */
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/database.h"
#include "cluster-tests/simulator/system/host.h"
#include "cluster-tests/simulator/system/replace.h"

#include <rocksdb/c.h>

#define BYTES(pointer, len) ((struct bytes){(const uint8_t *)(pointer), len})

static const char NO_ROOM[] = "IO error: No space left on device",
                  MISSING[] = "Invalid argument: db/CURRENT: does not exist",
                  BAD_CHECKSUM[] = "Corruption: block checksum mismatch";

struct rocksdb_options_t {
    bool creates;
};

struct rocksdb_t {
    struct database *database, copy;
    struct disk *disk;
    bool has_failed_to_flush; /* It then refuses writes until there is room. */
};

struct rocksdb_snapshot_t {
    const struct version *version;
};

struct rocksdb_readoptions_t {
    const rocksdb_snapshot_t *snapshot;
};

struct rocksdb_iterator_t {
    const struct version *version;
    const struct record *record;
};

/* A put, or if it has an `end` the removal of the keys from `key` up to that. */
struct edit {
    struct bytes key, value, end;
};

struct rocksdb_writebatch_t {
    struct edit *edits;
    size_t bytes;
};

static void *fail_as(char **error, const char *text)
{
    *error = strdup(text);
    return nullptr;
}

rocksdb_options_t *rocksdb_options_create(void)
{
    return NEW(rocksdb_options_t);
}

void rocksdb_options_destroy(rocksdb_options_t *options)
{
    free(options);
}

void rocksdb_options_set_create_if_missing(rocksdb_options_t *options, unsigned char creates)
{
    options->creates = creates;
}

rocksdb_t *rocksdb_open(const rocksdb_options_t *options, const char *path, char **error)
{
    struct disk *disk = &process_self()->host->disk;
    if (disk->fillings)
        return fail_as(error, NO_ROOM);
    struct location at = disk_locate(disk, disk->root, path);
    struct inode *directory = at.inode ?: directory_create(disk, at.directory, at.name, true);
    struct inode *file = directory_find(directory, "CURRENT");
    if (!file && !options->creates)
        return fail_as(error, MISSING);
    if (!file) {
        file = directory_create(disk, directory, "CURRENT", false);
        file->database = NEW(struct database);
    }
    disk_wait(disk);
    inode_sync(disk, directory);
    rocksdb_t *db = NEW(rocksdb_t);
    *db = (rocksdb_t){.database = file->database, .disk = disk};
    return db;
}

/* It sees what has been flushed. */
rocksdb_t *rocksdb_open_for_read_only(const rocksdb_options_t *, const char *, unsigned char,
                                      char **error)
{
    struct disk *disk = &process_self()->host->disk;
    disk_wait(disk);
    const struct database *files = database_on(disk);
    if (!files)
        return fail_as(error, MISSING);
    rocksdb_t *db = NEW(rocksdb_t);
    db->copy.latest = arrlen(files->earlier) > 0 ? files->earlier[0] : files->latest;
    db->database = &db->copy;
    db->disk = disk;
    return db;
}

void rocksdb_close(rocksdb_t *db)
{
    database_crash(db->database);
    free(db);
}

/* Other threads run while one of the workers is in here. The loop's own reads are from a cache. */
static void take_time(const rocksdb_t *db)
{
    if (fiber_self() != process_self()->loop && one_in(4))
        disk_wait(db->disk);
}

void rocksdb_write(rocksdb_t *db, const rocksdb_writeoptions_t *, rocksdb_writebatch_t *batch,
                   char **error)
{
    take_time(db);
    if ((db->has_failed_to_flush &= db->disk->fillings > 0)) {
        fail_as(error, NO_ROOM);
        return;
    }
    struct database *database = db->database;
    if (arrlen(batch->edits) > 0)
        arrput(database->earlier, database->latest);
    ARRAY_FOREACH (edit, batch->edits) {
        if (edit->end.ptr) {
            database->latest = version_delete(database->latest, edit->key, edit->end);
            continue;
        }
        struct record *record = NEW(struct record);
        *record = (struct record){.key = bytes_copy(edit->key), .value = bytes_copy(edit->value)};
        database->latest = version_put(database->latest, record);
    }
    process_reach(AT_DATABASE_WRITE);
}

void rocksdb_flush(rocksdb_t *db, const rocksdb_flushoptions_t *, char **error)
{
    struct database *database = db->database;
    if ((db->has_failed_to_flush = db->disk->fillings > 0)) {
        fail_as(error, NO_ROOM);
        return;
    }
    if (arrlen(database->earlier) > 0)
        arrput(database->history, database->earlier[0]);
    const struct version *flushed = database->latest;
    disk_wait(db->disk);
    disk_wait(db->disk);
    size_t count = arrlenu(database->earlier);
    if (flushed != database->latest)
        while (count > 0 && database->earlier[--count] != flushed)
            continue;
    if (count > 0)
        arrdeln(database->earlier, 0, count);
}

static const struct version *view(const rocksdb_t *db, const rocksdb_readoptions_t *options)
{
    return options->snapshot ? options->snapshot->version : db->database->latest;
}

char *rocksdb_get(rocksdb_t *db, const rocksdb_readoptions_t *options, const char *key,
                  size_t key_len, size_t *len, char **error)
{
    take_time(db);
    const struct record *record = version_seek(view(db, options), BYTES(key, key_len), false);
    if (!record || !bytes_equal(record->key, BYTES(key, key_len)))
        return nullptr;
    if (record->damaged)
        return fail_as(error, BAD_CHECKSUM);
    *len = record->value.len;
    return (char *)bytes_copy(record->value).ptr;
}

rocksdb_iterator_t *rocksdb_create_iterator(rocksdb_t *db, const rocksdb_readoptions_t *options)
{
    rocksdb_iterator_t *iterator = NEW(rocksdb_iterator_t);
    iterator->version = view(db, options);
    return iterator;
}

void rocksdb_iter_destroy(rocksdb_iterator_t *iterator)
{
    free(iterator);
}

void rocksdb_iter_seek(rocksdb_iterator_t *iterator, const char *key, size_t len)
{
    iterator->record = version_seek(iterator->version, BYTES(key, len), false);
}

void rocksdb_iter_next(rocksdb_iterator_t *iterator)
{
    iterator->record = version_seek(iterator->version, iterator->record->key, true);
}

unsigned char rocksdb_iter_valid(const rocksdb_iterator_t *iterator)
{
    return iterator->record && !iterator->record->damaged;
}

void rocksdb_iter_get_error(const rocksdb_iterator_t *iterator, char **error)
{
    if (iterator->record && iterator->record->damaged)
        fail_as(error, BAD_CHECKSUM);
}

const char *rocksdb_iter_key(const rocksdb_iterator_t *iterator, size_t *len)
{
    *len = iterator->record->key.len;
    return (const char *)iterator->record->key.ptr;
}

const char *rocksdb_iter_value(const rocksdb_iterator_t *iterator, size_t *len)
{
    *len = iterator->record->value.len;
    return (const char *)iterator->record->value.ptr;
}

const rocksdb_snapshot_t *rocksdb_create_snapshot(rocksdb_t *db)
{
    rocksdb_snapshot_t *snapshot = NEW(rocksdb_snapshot_t);
    snapshot->version = db->database->latest;
    return snapshot;
}

void rocksdb_release_snapshot(rocksdb_t *, const rocksdb_snapshot_t *snapshot)
{
    free((void *)snapshot);
}

rocksdb_readoptions_t *rocksdb_readoptions_create(void)
{
    return NEW(rocksdb_readoptions_t);
}

void rocksdb_readoptions_destroy(rocksdb_readoptions_t *options)
{
    free(options);
}

void rocksdb_readoptions_set_snapshot(rocksdb_readoptions_t *options,
                                      const rocksdb_snapshot_t *snapshot)
{
    options->snapshot = snapshot;
}

rocksdb_writebatch_t *rocksdb_writebatch_create(void)
{
    return NEW(rocksdb_writebatch_t);
}

void rocksdb_writebatch_clear(rocksdb_writebatch_t *batch)
{
    ARRAY_FOREACH (edit, batch->edits) {
        bytes_free(edit->key);
        bytes_free(edit->value);
        bytes_free(edit->end);
    }
    arrfree(batch->edits);
    batch->bytes = 0;
}

void rocksdb_writebatch_destroy(rocksdb_writebatch_t *batch)
{
    rocksdb_writebatch_clear(batch);
    free(batch);
}

void rocksdb_writebatch_put(rocksdb_writebatch_t *batch, const char *key, size_t key_len,
                            const char *value, size_t len)
{
    struct edit put = {bytes_copy(BYTES(key, key_len)), .value = bytes_copy(BYTES(value, len))};
    arrput(batch->edits, put);
    batch->bytes += key_len + len;
}

void rocksdb_writebatch_delete_range(rocksdb_writebatch_t *batch, const char *first,
                                     size_t first_len, const char *end, size_t len)
{
    struct edit removal = {bytes_copy(BYTES(first, first_len)), .end = bytes_copy(BYTES(end, len))};
    arrput(batch->edits, removal);
    batch->bytes += first_len + len;
}

void rocksdb_writebatch_delete(rocksdb_writebatch_t *batch, const char *key, size_t len)
{
    char *next = must_calloc(len + 1, 1);
    memcpy(next, key, len);
    rocksdb_writebatch_delete_range(batch, key, len, next, len + 1);
    free(next);
}

const char *rocksdb_writebatch_data(rocksdb_writebatch_t *batch, size_t *size)
{
    *size = batch->bytes;
    return nullptr;
}

int rocksdb_property_int(rocksdb_t *, const char *, uint64_t *value)
{
    *value = 0;
    return 0;
}
