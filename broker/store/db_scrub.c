/* Reading the database back while the node runs. Each part opens it afresh, as a restart would,
 * since the node's own caches and descriptors outlast the files that they came from. */
#include "broker/store/store_internal.h"

/* What looking at a key costs, as if it were bytes to read. */
enum { KEY_COST_BYTES = 512, PAGE_COST_BYTES = 8 * KIB };

struct scrub {
    struct job job;
    struct store *store;
    struct key from; /* Afterwards, where the next part begins. */
};

static const struct key END = {{UINT8_MAX}, 1};

static size_t check_page(struct store *store, rocksdb_t *db, const struct cursor *c)
{
    struct keyspace space = {.store = store, .group = load_be32(c->suffix.ptr + 1)};
    struct marker marker = marker_at(c);
    buffer_unref(page_get(space, db, store->latest, marker));
    return MAX(marker.size, PAGE_COST_BYTES);
}

static void run_scrub(struct job *job)
{
    struct scrub *scrub = CONTAINER_OF(job, struct scrub, job);
    struct store *store = scrub->store;
    char *error = nullptr;
    rocksdb_disable_file_deletions(store->db, &error);
    db_check(store, error, "scrub");
    rocksdb_t *db = db_open_afresh(store);
    struct cursor c = {.store = store, .iterator = rocksdb_create_iterator(db, store->latest)};
    bool found = cursor_seek(&c, scrub->from);
    for (size_t cost = 0; found && cost < SCRUB_PART_BYTES;) {
        enum key_space kind = c.suffix.ptr[0];
        cost += kind == KEY_MARKER ? check_page(store, db, &c) : KEY_COST_BYTES + c.value.len;
        found =
            kind == KEY_PAGE ? cursor_seek(&c, (struct key){{KEY_PAGE + 1}, 1}) : cursor_next(&c);
    }
    scrub->from = found ? key_append((struct key){}, c.suffix) : END;
    cursor_close(&c);
    rocksdb_close(db);
    rocksdb_enable_file_deletions(store->db, false, &error);
    db_check(store, error, "scrub");
}

static void end_scrub(struct job *job)
{
    struct scrub *scrub = CONTAINER_OF(job, struct scrub, job);
    scrub->store->scrub_from = scrub->from;
    scrub->store->scrubbing = false;
    free(scrub);
}

bool store_scrub(struct store *store)
{
    if (store->scrub_from.data[0] == END.data[0]) {
        store->scrub_from = (struct key){};
        return false;
    }
    struct scrub *scrub = NEW(struct scrub);
    *scrub = (struct scrub){{.run = run_scrub, .done = end_scrub}, store, store->scrub_from};
    store->scrubbing = true;
    worker_submit(store->compactor, &scrub->job);
    return true;
}

bool store_is_scrubbing(const struct store *store)
{
    return store->scrubbing;
}
