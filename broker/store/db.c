/* Keys, and RocksDB's C API in our types. */
#include "broker/logger.h"
#include "broker/store/failure.h"
#include "broker/store/store_internal.h"

struct key key_prefix(enum key_space kind, struct keyspace space)
{
    struct key key;
    uint8_t *end = store_be32(store_be8(key.data, (uint8_t)kind), space.group);
    if (kind == KEY_RECORD || kind == KEY_BLOCK)
        end = store_be8(end, (uint8_t)space.generation);
    key.len = (size_t)(end - key.data);
    return key;
}

struct key key_append(struct key key, struct bytes suffix)
{
    INVARIANT(suffix.len <= sizeof key.data - key.len);
    bytes_store(key.data + key.len, suffix);
    key.len += suffix.len;
    return key;
}

struct key key_in_lane(enum key_space kind, struct keyspace space, uint64_t lane, uint64_t number)
{
    uint8_t suffix[16];
    store_be64(store_be64(suffix, lane), number);
    return key_append(key_prefix(kind, space), (struct bytes){suffix, sizeof suffix});
}

struct key key_of_record(struct keyspace space, struct record_key record)
{
    uint8_t suffix[17];
    store_be64(store_be64(store_be8(suffix, record.type), record.id), record.part);
    return key_append(key_prefix(KEY_RECORD, space), (struct bytes){suffix, sizeof suffix});
}

/* The C API gives nothing but the text. */
bool db_error_is_damage(const char *error)
{
    static const char *const SIGNS[] = {"Corruption",     "NotFound",           "No such file",
                                        "does not exist", "Input/output error", "Failed to read",
                                        "Bad message",    "needs cleaning"};
    for (size_t i = 0; i < ARRAY_LEN(SIGNS); i++)
        if (strstr(error, SIGNS[i]))
            return true;
    return false;
}

void db_check(const struct store *store, char *error, const char *action)
{
    if (error && db_error_is_damage(error))
        disk_damaged(store->data_dir, "cannot %s db: %s", action, error);
    if (error)
        log_fatal("cannot %s the database: %s", action, error);
}

/* RocksDB refuses writes from then on, and resumes by itself once there is room. */
bool db_must_retry(const struct store *store, char **error, const char *action)
{
    if (!*error || !(strstr(*error, "No space left") || strstr(*error, "Disk quota") ||
                     strstr(*error, "Compaction too large"))) {
        db_check(store, *error, action);
        return false;
    }
    free(*error);
    *error = nullptr;
    disk_wait_for_room(store->data_dir);
    return true;
}

rocksdb_readoptions_t *db_view(const rocksdb_snapshot_t *snapshot)
{
    rocksdb_readoptions_t *view = rocksdb_readoptions_create();
    rocksdb_readoptions_set_snapshot(view, snapshot);
    rocksdb_readoptions_set_fill_cache(view, 0);
    return view;
}

static struct buffer *db_get(struct store *store, const rocksdb_readoptions_t *view, struct key key)
{
    char *error = nullptr;
    size_t len;
    char *value = rocksdb_get(store->db, view, (const char *)key.data, key.len, &len, &error);
    db_check(store, error, "read");
    return value ? buffer_adopt(value, len) : nullptr;
}

void *db_get_message(struct store *store, const rocksdb_readoptions_t *view, struct key key,
                     const ProtobufCMessageDescriptor *type)
{
    struct buffer *value = db_get(store, view, key);
    void *message = value ? protobuf_unpack(type, span_of_buffer(value).bytes) : nullptr;
    buffer_unref(value);
    return message;
}

void db_put(rocksdb_writebatch_t *batch, struct key key, struct bytes value)
{
    rocksdb_writebatch_put(batch, (const char *)key.data, key.len, (const char *)value.ptr,
                           value.len);
}

void db_put_message(rocksdb_writebatch_t *batch, struct key key, const ProtobufCMessage *message)
{
    struct writer packed = {};
    write_protobuf(&packed, message);
    db_put(batch, key, writer_bytes(&packed));
    writer_free(&packed);
}

void db_delete(rocksdb_writebatch_t *batch, struct key key)
{
    rocksdb_writebatch_delete(batch, (const char *)key.data, key.len);
}

void db_write(struct store *store, rocksdb_writebatch_t *batch)
{
    char *error = nullptr;
    do
        rocksdb_write(store->db, store->no_wal, batch, &error);
    while (db_must_retry(store, &error, "write to"));
    rocksdb_writebatch_clear(batch);
}

void db_flush(struct store *store)
{
    char *error = nullptr;
    rocksdb_flushoptions_t *waiting = rocksdb_flushoptions_create();
    do
        rocksdb_flush(store->db, waiting, &error);
    while (db_must_retry(store, &error, "flush"));
    rocksdb_flushoptions_destroy(waiting);
}

struct cursor cursor_open(struct store *store, const rocksdb_readoptions_t *view, struct key prefix)
{
    return (struct cursor){
        .store = store, .iterator = rocksdb_create_iterator(store->db, view), .prefix = prefix};
}

void cursor_close(struct cursor *c)
{
    rocksdb_iter_destroy(c->iterator);
}

static bool cursor_load(struct cursor *c)
{
    if (!rocksdb_iter_valid(c->iterator)) {
        char *error = nullptr;
        rocksdb_iter_get_error(c->iterator, &error);
        db_check(c->store, error, "read");
        return false;
    }
    struct bytes key;
    key.ptr = (const uint8_t *)rocksdb_iter_key(c->iterator, &key.len);
    if (!bytes_has_prefix(key, key_bytes(&c->prefix)))
        return false;
    c->suffix = bytes_from(key, c->prefix.len);
    c->value.ptr = (const uint8_t *)rocksdb_iter_value(c->iterator, &c->value.len);
    return true;
}

bool cursor_seek(struct cursor *c, struct key key)
{
    rocksdb_iter_seek(c->iterator, (const char *)key.data, key.len);
    return cursor_load(c);
}

bool cursor_next(struct cursor *c)
{
    rocksdb_iter_next(c->iterator);
    return cursor_load(c);
}
