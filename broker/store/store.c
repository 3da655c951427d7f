/* Opening the store, and reading records. */
#include "broker/process.h"
#include "broker/store/checkpoint.h"
#include "broker/store/data_dir.h"
#include "broker/store/failure.h"
#include "broker/store/store_internal.h"

#include <limits.h>

enum {
    MEMTABLE_BYTES = 12 * MIB,
    LEVEL_BYTES = 32 * MIB,
    MAX_OPEN_FILES = 128,
    MAX_SCRUBBED_FILES = 20,
    ROOM_TO_OPEN_BYTES = 4 * MIB,
    MAX_UNRECLAIMED_BYTES = 64 * MIB,
    FILES_PER_RECLAIM = 2,
};

static rocksdb_options_t *make_options(bool direct)
{
    rocksdb_options_t *options = rocksdb_options_create();
    /* Most replicas never read what they write, so caching it costs more than it saves. */
    rocksdb_options_set_use_direct_io_for_flush_and_compaction(options, direct);

    rocksdb_options_set_write_buffer_size(options, MEMTABLE_BYTES);
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_level_compaction_dynamic_level_bytes(options, 1);
    rocksdb_options_set_max_bytes_for_level_base(options, LEVEL_BYTES);
    rocksdb_options_set_target_file_size_base(options, LEVEL_BYTES / 4);
    rocksdb_options_set_max_open_files(options, MAX_OPEN_FILES);
    rocksdb_options_set_table_cache_numshardbits(options, 0);
    rocksdb_options_set_max_manifest_file_size(options, 2 * MIB);
    /* None: Debian's build aborts when its own log meets a full disk. */
    rocksdb_options_set_info_log_level(options, 6);
    rocksdb_options_set_keep_log_file_num(options, 2);
    rocksdb_options_set_stats_dump_period_sec(options, 0);
    rocksdb_options_set_stats_persist_period_sec(options, 0);
    return options;
}

static void start_compaction_thread(void *)
{
    rocksdb_env_t *shared = rocksdb_create_default_env();
    rocksdb_env_set_background_threads(shared, 1);
    rocksdb_env_destroy(shared);
}

struct opening {
    struct store *store;
    int wake_fd;
};

/* RocksDB's threads start here too. Only reading pages has a consumer waiting for it. */
static void open_in_background(void *argument)
{
    const struct opening *opening = argument;
    struct store *store = opening->store;
    const char *data_dir = store->data_dir;
    char *error = nullptr;
    /* Lower still, as not even a checkpoint waits for it. */
    process_run_in_background(start_compaction_thread, nullptr);
    rocksdb_options_t *options = make_options(data_dir_allows_direct_io(data_dir));
    rocksdb_options_set_create_if_missing(options, !data_dir_has_log(data_dir));
    do {
        while (data_dir_free_bytes(data_dir) < ROOM_TO_OPEN_BYTES)
            disk_wait_for_room(data_dir);
        store->db = rocksdb_open(options, store->path, &error);
    } while (db_must_retry(store, &error, "open"));
    rocksdb_options_destroy(options);
    store->writer = worker_new("store-writer", opening->wake_fd);
    store->compactor = worker_new("store-compactor", opening->wake_fd);
}

struct store *store_open(const char *data_dir, uint64_t checkpoint_bytes, int wake_fd)
{
    struct store *store = NEW(struct store);
    snprintf(store->path, sizeof store->path, "%s/db", data_dir);
    store->data_dir = data_dir;
    process_run_in_background(open_in_background, &(struct opening){store, wake_fd});
    store->min_reclaim_bytes = MIN(checkpoint_bytes / 2, MAX_UNRECLAIMED_BYTES);
    page_files_open(&store->files, data_dir, store->min_reclaim_bytes / FILES_PER_RECLAIM);
    pthread_mutex_init(&store->damage_lock, nullptr);
    store->latest = rocksdb_readoptions_create();
    store->no_wal = rocksdb_writeoptions_create();
    rocksdb_writeoptions_disable_WAL(store->no_wal, 1);
    store->reader = worker_new("store-reader", wake_fd);
    return store;
}

rocksdb_t *db_open_afresh(const struct store *store)
{
    char *error = nullptr;
    rocksdb_options_t *options = make_options(false);
    rocksdb_options_set_use_direct_reads(options, data_dir_allows_direct_io(store->data_dir));
    rocksdb_options_set_max_open_files(options, MAX_SCRUBBED_FILES);
    rocksdb_t *db = rocksdb_open_for_read_only(options, store->path, false, &error);
    rocksdb_options_destroy(options);
    db_check(store, error, "open");
    return db;
}

void store_close(struct store *store)
{
    store->closing = true;
    worker_free(store->reader);
    worker_free(store->writer);
    rocksdb_cancel_all_background_work(store->db, 0);
    worker_free(store->compactor);
    rocksdb_close(store->db);
    page_files_close(&store->files);
    rocksdb_readoptions_destroy(store->latest);
    rocksdb_writeoptions_destroy(store->no_wal);
    pthread_mutex_destroy(&store->damage_lock);
    arrfree(store->damaged_pages);
    free(store);
}

void store_collect(struct store *store)
{
    worker_collect(store->writer);
    worker_collect(store->reader);
    worker_collect(store->compactor);
}

Pb__NodeState *store_get_node(struct store *store)
{
    return db_get_message(store, store->latest, (struct key){{KEY_NODE}, 1},
                          &pb__node_state__descriptor);
}

void store_put_node(struct store *store, const Pb__NodeState *state)
{
    struct checkpoint *cp = checkpoint_new(store);
    checkpoint_put_node(cp, state);
    checkpoint_write_now(cp);
}

void store_damaged(const struct store *store, const char *what)
{
    disk_damaged(store->data_dir, "db %s", what);
}

uint32_t *store_list_groups(struct store *store)
{
    uint32_t *groups = nullptr;
    struct cursor c = cursor_open(store, store->latest, (struct key){{KEY_GROUP}, 1});
    for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c))
        arrput(groups, load_be32(c.suffix.ptr));
    cursor_close(&c);
    return groups;
}

Pb__GroupState *store_get_group(struct store *store, uint32_t group)
{
    return db_get_message(store, store->latest,
                          key_prefix(KEY_GROUP, (struct keyspace){.group = group}),
                          &pb__group_state__descriptor);
}

Pb__Block *store_get_block(struct keyspace space, uint64_t lane, uint64_t number)
{
    return db_get_message(space.store, space.store->latest,
                          key_in_lane(KEY_BLOCK, space, lane, number), &pb__block__descriptor);
}

void store_scan_records(struct keyspace space, uint8_t type, record_fn *visit, void *context)
{
    struct key prefix = key_append(key_prefix(KEY_RECORD, space), (struct bytes){&type, 1});
    struct cursor c = cursor_open(space.store, space.store->latest, prefix);
    for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c)) {
        const uint8_t *key = c.suffix.ptr;
        visit(context, (struct record_key){type, load_be64(key), load_be64(key + 8)}, c.value);
    }
    cursor_close(&c);
}
