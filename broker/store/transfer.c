#include "broker/store/transfer.h"

#include "broker/store/store_internal.h"
#include "proto/chunk.h"

/* Each page takes a read, and a receiver that waits too long for a chunk begins again. */
enum { CHUNK_BYTES = 2 * MIB, CHUNK_PAGES = 64 };

static const enum key_space EXPORTED[] = {KEY_RECORD, KEY_BLOCK, KEY_MARKER};

struct snapshot_source {
    struct job job;
    struct keyspace space;
    uint64_t min_index;
    uint64_t *have;
    size_t have_at;

    const rocksdb_snapshot_t *snapshot;
    rocksdb_readoptions_t *view;
    Pb__GroupState *state;
    size_t stage;      /* In EXPORTED. */
    struct key resume; /* Empty at the start of a stage. */

    bool has_failed; /* At a damaged page. The receiver will ask again, and go on from there. */
    struct writer chunk;
    uint32_t chunk_pages;
    chunk_fn *done;
    void *context;
};

struct snapshot_source *snapshot_source_new(struct store *store, uint32_t group, uint64_t min_index,
                                            const uint64_t *have, size_t have_len)
{
    struct snapshot_source *e = NEW(struct snapshot_source);
    e->space = (struct keyspace){.store = store, .group = group};
    e->min_index = min_index;
    for (size_t i = 0; i < have_len; i++)
        arrput(e->have, have[i]);
    e->snapshot = rocksdb_create_snapshot(store->db);
    e->view = db_view(e->snapshot);
    store->snapshot_sources++;
    e->state = db_get_message(store, e->view, key_prefix(KEY_GROUP, e->space),
                              &pb__group_state__descriptor);
    e->space.generation = e->state ? e->state->generation : 0;
    return e;
}

void snapshot_source_free(struct snapshot_source *e)
{
    rocksdb_readoptions_destroy(e->view);
    rocksdb_release_snapshot(e->space.store->db, e->snapshot);
    e->space.store->snapshot_sources--;
    store_reclaim(e->space.store);
    protobuf_free(e->state);
    arrfree(e->have);
    free(e);
}

static bool is_usable(const struct snapshot_source *e)
{
    return !e->has_failed && e->state && e->state->applied->index >= e->min_index;
}

/* A checkpoint under way has written pages that its state does not name yet. A receiver that
 * resumed from another node would count on those, and store_tidy would then take them away. */
static bool is_in_state(const struct snapshot_source *e, struct marker marker)
{
    struct key key = key_in_lane(KEY_BLOCK, e->space, marker.lane, marker.last / BLOCK_SLOTS);
    Pb__Block *block = db_get_message(e->space.store, e->view, key, &pb__block__descriptor);
    bool named = block && marker.last % BLOCK_SLOTS < block->states.len;
    protobuf_free(block);
    return named;
}

static void export_page(struct snapshot_source *e, const struct cursor *c)
{
    struct marker marker = marker_at(c);
    size_t end = arrlenu(e->have);
    while (e->have_at + 1 < end && e->have[e->have_at] < marker.lane)
        e->have_at += 2;
    if (e->have_at + 1 < end && e->have[e->have_at] == marker.lane &&
        marker.last < e->have[e->have_at + 1])
        return;
    if (!is_in_state(e, marker))
        return;
    struct buffer *page = page_get(e->space, e->space.store->db, e->view, marker);
    e->chunk_pages++;
    e->has_failed = page == nullptr;
    if (!page)
        return;
    chunk_write(&e->chunk, (struct chunk_item){CHUNK_PAGE, c->suffix, span_of_buffer(page).bytes});
    buffer_unref(page);
}

static bool has_room(const struct snapshot_source *e)
{
    return e->chunk.len < CHUNK_BYTES && e->chunk_pages < CHUNK_PAGES;
}

static void run_export(struct job *job)
{
    struct snapshot_source *e = CONTAINER_OF(job, struct snapshot_source, job);
    e->chunk_pages = 0;
    while (is_usable(e) && e->stage < ARRAY_LEN(EXPORTED) && has_room(e)) {
        enum key_space kind = EXPORTED[e->stage];
        struct cursor c = cursor_open(e->space.store, e->view, key_prefix(kind, e->space));
        bool found = cursor_seek(&c, e->resume.len ? e->resume : c.prefix);
        for (; found && !e->has_failed && has_room(e); found = cursor_next(&c)) {
            if (kind == KEY_MARKER)
                export_page(e, &c);
            else
                chunk_write(&e->chunk, (struct chunk_item){kind, c.suffix, c.value});
        }
        e->resume = found ? key_append(c.prefix, c.suffix) : (struct key){};
        e->stage += !found;
        cursor_close(&c);
    }
}

static void end_export(struct job *job)
{
    struct snapshot_source *e = CONTAINER_OF(job, struct snapshot_source, job);
    struct span chunk = span_of_writer(&e->chunk);
    e->done(e->context, is_usable(e) ? e->state->applied : nullptr, chunk,
            e->stage == ARRAY_LEN(EXPORTED));
    buffer_unref(chunk.buffer);
}

void snapshot_source_read(struct snapshot_source *e, chunk_fn *done, void *context)
{
    e->job = (struct job){.run = run_export, .done = end_export};
    e->done = done;
    e->context = context;
    worker_submit(e->space.store->reader, &e->job);
}

struct survey {
    struct job job;
    struct keyspace staging;
    uint64_t *have;
    have_fn *done;
    void *context;
};

static void run_survey(struct job *job)
{
    struct survey *s = CONTAINER_OF(job, struct survey, job);
    struct store *store = s->staging.store;
    generation_clear(s->staging);
    struct cursor c = cursor_open(store, store->latest, key_prefix(KEY_MARKER, s->staging));
    for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c)) {
        struct marker marker = marker_at(&c);
        if (!s->have || s->have[arrlenu(s->have) - 2] != marker.lane) {
            arrput(s->have, marker.lane);
            arrput(s->have, 0);
        }
        arrlast(s->have) = marker.last + 1;
    }
    cursor_close(&c);
}

static void end_survey(struct job *job)
{
    struct survey *s = CONTAINER_OF(job, struct survey, job);
    s->done(s->context, s->have);
    arrfree(s->have);
    free(s);
}

void snapshot_stage_begin(struct keyspace staging, have_fn *done, void *context)
{
    struct survey *s = NEW(struct survey);
    *s = (struct survey){{.run = run_survey, .done = end_survey}, staging, nullptr, done, context};
    worker_submit(staging.store->writer, &s->job);
}

struct staging_write {
    struct job job;
    struct keyspace staging;
    struct span chunk;
    void (*done)(void *context);
    void *context;
};

static void run_import(struct job *job)
{
    const struct staging_write *write = CONTAINER_OF(job, struct staging_write, job);
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    for (struct reader r = {.rest = write->chunk.bytes}; r.rest.len > 0;) {
        struct chunk_item item = chunk_read(&r);
        INVARIANT(!r.failed);
        if (item.kind == CHUNK_PAGE)
            page_put(batch, write->staging, load_be64(item.key.ptr), load_be64(item.key.ptr + 8),
                     item.value);
        else
            db_put(batch, key_append(key_prefix(item.kind, write->staging), item.key), item.value);
    }
    pages_write(write->staging.store, batch);
    rocksdb_writebatch_destroy(batch);
}

static void end_import(struct job *job)
{
    struct staging_write *write = CONTAINER_OF(job, struct staging_write, job);
    buffer_unref(write->chunk.buffer);
    write->done(write->context);
    free(write);
}

void snapshot_stage_chunk(struct keyspace staging, struct span chunk, void (*done)(void *context),
                          void *context)
{
    struct staging_write *write = NEW(struct staging_write);
    *write = (struct staging_write){
        {.run = run_import, .done = end_import}, staging, span_ref(chunk), done, context};
    worker_submit(staging.store->writer, &write->job);
}
