/* Giving the disk space of deleted pages back. Nothing is counted along the way: each round finds
 * what is in use from the markers, so it also clears up after a crash.
 *
 * Queues drain in order, so most page files die whole and cost nothing to free. The survivors in
 * the others are moved out only when they pin more than their own size. */
#include "broker/store/store_internal.h"

/* Of one step of moving, which checkpoints wait behind. */
enum { STEP_BYTES = 4 * MIB, MARKER_COST_BYTES = KIB };

struct reclaim {
    struct job job;
    struct store *store;
    const rocksdb_snapshot_t *durable;
    size_t deleted_bytes; /* As of that snapshot, */
    uint64_t last_file;   /* and so is this. */
    struct page_file *files;
    uint64_t pinned_bytes; /* What is dead in files that have survivors. */
    bool must_move, has_moved;
    struct key resume; /* The next marker to look at. */
};

static const struct key MARKERS = {{KEY_MARKER}, 1};

static void submit(struct reclaim *r, struct worker *worker, void (*run)(struct job *job),
                   void (*done)(struct job *job))
{
    r->job = (struct job){.run = run, .done = done};
    worker_submit(worker, &r->job);
}

static void finish(struct reclaim *r)
{
    r->store->reclaiming = false;
    if (r->has_moved)
        r->store->deleted_bytes += r->pinned_bytes;
    store_reclaim(r->store);
    arrfree(r->files);
    free(r);
}

static int compare_number(const void *number, const void *file)
{
    uint64_t left = *(const uint64_t *)number, right = ((const struct page_file *)file)->number;
    return (left > right) - (left < right);
}

static struct page_file *find_file(const struct reclaim *r, uint64_t number)
{
    return r->files
               ? bsearch(&number, r->files, arrlenu(r->files), sizeof *r->files, compare_number)
               : nullptr;
}

static void move_survivors(struct job *job)
{
    struct reclaim *r = CONTAINER_OF(job, struct reclaim, job);
    struct store *store = r->store;
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    struct cursor c = cursor_open(store, store->latest, MARKERS);
    bool found = cursor_seek(&c, key_append(MARKERS, key_bytes(&r->resume)));
    for (size_t cost = 0; found && cost < STEP_BYTES; found = cursor_next(&c)) {
        struct keyspace space = {.store = store, .group = load_be32(c.suffix.ptr)};
        struct marker marker = marker_at(&c);
        const struct page_file *file = find_file(r, marker.place.file);
        bool is_sparse = file && 2 * file->live_bytes < file->bytes;
        struct buffer *page =
            is_sparse ? page_get(space, store->db, store->latest, marker) : nullptr;
        if (page)
            page_put(batch, space, marker.lane, marker.last, span_of_buffer(page).bytes);
        r->has_moved |= page != nullptr;
        cost += MARKER_COST_BYTES + (is_sparse ? marker.size : 0);
        buffer_unref(page);
    }
    r->must_move = found;
    if (found)
        r->resume = key_append((struct key){}, c.suffix);
    cursor_close(&c);
    pages_write(store, batch);
    rocksdb_writebatch_destroy(batch);
}

static void go_on(struct job *job)
{
    struct reclaim *r = CONTAINER_OF(job, struct reclaim, job);
    if (r->must_move && !r->store->closing)
        submit(r, r->store->writer, move_survivors, go_on);
    else
        finish(r);
}

static void count_live_bytes(const struct reclaim *r)
{
    rocksdb_readoptions_t *view = db_view(r->durable);
    struct cursor c = cursor_open(r->store, view, MARKERS);
    for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c)) {
        struct marker marker = marker_at(&c);
        struct page_file *file = find_file(r, marker.place.file);
        if (file)
            file->live_bytes += roundup((uint64_t)marker.size, DISK_BLOCK_BYTES);
    }
    cursor_close(&c);
    rocksdb_readoptions_destroy(view);
}

static void compact(const struct store *store)
{
    rocksdb_compactoptions_t *options = rocksdb_compactoptions_create();
    rocksdb_compactoptions_set_exclusive_manual_compaction(options, 0);
    rocksdb_compactoptions_set_bottommost_level_compaction(options, 1);
    rocksdb_compact_range_opt(store->db, options, nullptr, 0, nullptr, 0);
    rocksdb_compactoptions_destroy(options);
}

static void remove_dead_files(struct job *job)
{
    struct reclaim *r = CONTAINER_OF(job, struct reclaim, job);
    const struct store *store = r->store;
    r->files = page_files_list(&store->files, r->last_file);
    count_live_bytes(r);
    rocksdb_release_snapshot(store->db, r->durable);
    uint64_t live_bytes = 0;
    ARRAY_FOREACH (file, r->files) {
        live_bytes += file->live_bytes;
        if (file->live_bytes == 0)
            page_files_remove(&store->files, file->number);
        else
            r->pinned_bytes += file->bytes - MIN(file->bytes, file->live_bytes);
    }
    r->must_move = r->pinned_bytes > MAX(live_bytes, 2 * store->min_reclaim_bytes);
    compact(store);
}

/* No later state, and none that a crash can bring back, uses a file that this one does not. */
static void take_durable_view(struct job *job)
{
    struct reclaim *r = CONTAINER_OF(job, struct reclaim, job);
    db_flush(r->store);
    r->durable = rocksdb_create_snapshot(r->store->db);
    r->deleted_bytes = r->store->deleted_bytes;
    r->last_file = page_files_cut(&r->store->files);
}

/* A snapshot that is being sent has an earlier view. */
static bool may_reclaim(const struct store *store)
{
    return !store->closing && store->snapshot_sources == 0;
}

static void on_viewed(struct job *job)
{
    struct reclaim *r = CONTAINER_OF(job, struct reclaim, job);
    if (!may_reclaim(r->store)) {
        rocksdb_release_snapshot(r->store->db, r->durable);
        finish(r);
        return;
    }
    r->store->deleted_bytes -= r->deleted_bytes;
    submit(r, r->store->compactor, remove_dead_files, go_on);
}

void store_reclaim(struct store *store)
{
    if (store->reclaiming || !may_reclaim(store) || store->deleted_bytes < store->min_reclaim_bytes)
        return;
    /* A round rewrites every table, so it has to free more than they weigh. */
    uint64_t table_bytes;
    INVARIANT(rocksdb_property_int(store->db, "rocksdb.live-sst-files-size", &table_bytes) == 0);
    if (2 * store->deleted_bytes < table_bytes)
        return;
    store->reclaiming = true;
    struct reclaim *r = NEW(struct reclaim);
    r->store = store;
    submit(r, store->writer, take_durable_view, on_viewed);
}
