/* Pages: storing, reading and sweeping them. */
#include "broker/store/store_internal.h"

enum { MIN_FILED_BYTES = 2 * KIB, FULL_BATCH_BYTES = 2 * MIB };

struct marker marker_at(const struct cursor *c)
{
    const uint8_t *key_end = c->suffix.ptr + c->suffix.len;
    struct marker marker = {.lane = load_be64(key_end - 16), .last = load_be64(key_end - 8)};
    struct reader value = {.rest = c->value};
    marker.first = read_u64(&value);
    marker.count = read_u32(&value);
    marker.size = read_u32(&value);
    if (value.rest.len > 0) {
        marker.place.file = read_u64(&value);
        marker.place.offset = read_u64(&value);
        marker.place.checksum = read_u64(&value);
    }
    return marker;
}

static void marker_put(rocksdb_writebatch_t *batch, struct keyspace space, struct marker marker)
{
    uint8_t value[40];
    uint8_t *end =
        store_be32(store_be32(store_be64(value, marker.first), marker.count), marker.size);
    struct page_place place = marker.place;
    if (place.file)
        end = store_be64(store_be64(store_be64(end, place.file), place.offset), place.checksum);
    db_put(batch, key_in_lane(KEY_MARKER, space, marker.lane, marker.last),
           (struct bytes){value, (size_t)(end - value)});
}

void page_put(rocksdb_writebatch_t *batch, struct keyspace space, uint64_t lane, uint64_t last,
              struct bytes page)
{
    struct marker marker = {
        .lane = lane, .first = load_be64(page.ptr), .last = last, .size = (uint32_t)page.len};
    struct page_item item;
    for (struct reader r = {.rest = page}; page_next(&r, &item);)
        marker.count++;
    if (page.len >= MIN_FILED_BYTES)
        marker.place = page_files_append(&space.store->files, page, (struct bytes){});
    else
        db_put(batch, key_in_lane(KEY_PAGE, space, lane, last), page);
    marker_put(batch, space, marker);
}

void page_put_alone(rocksdb_writebatch_t *batch, struct keyspace space, uint64_t lane,
                    struct page_item item)
{
    struct writer head = {};
    page_write_head(&head, item);
    marker_put(batch, space,
               (struct marker){.lane = lane,
                               .first = item.offset,
                               .last = item.offset,
                               .count = 1,
                               .size = (uint32_t)(head.len + item.message.len),
                               .place = page_files_append(&space.store->files, writer_bytes(&head),
                                                          item.message)});
    writer_free(&head);
}

void pages_write(struct store *store, rocksdb_writebatch_t *batch)
{
    page_files_sync(&store->files);
    db_write(store, batch);
}

void pages_write_if_full(struct store *store, rocksdb_writebatch_t *batch)
{
    size_t size;
    rocksdb_writebatch_data(batch, &size);
    if (size >= FULL_BATCH_BYTES)
        pages_write(store, batch);
}

bool slot_is_live(struct bytes states, uint64_t offset)
{
    return offset % BLOCK_SLOTS < states.len && states.ptr[offset % BLOCK_SLOTS] != 0;
}

void page_delete(rocksdb_writebatch_t *batch, struct keyspace space, struct marker marker)
{
    db_delete(batch, key_in_lane(KEY_MARKER, space, marker.lane, marker.last));
    if (!marker.place.file)
        db_delete(batch, key_in_lane(KEY_PAGE, space, marker.lane, marker.last));
    space.store->deleted_bytes += marker.size;
}

static void sweep_page(rocksdb_writebatch_t *batch, struct keyspace space, struct marker marker,
                       struct bytes states)
{
    uint32_t live = 0;
    for (uint64_t offset = marker.first; offset <= marker.last; offset++)
        live += slot_is_live(states, offset);
    if (4 * live > marker.count)
        return;
    struct buffer *old =
        live ? page_get(space, space.store->db, space.store->latest, marker) : nullptr;
    if (old || !live)
        page_delete(batch, space, marker);
    if (!old)
        return;
    struct writer kept = {};
    struct page_item item;
    for (struct reader r = {.rest = span_of_buffer(old).bytes}; page_next(&r, &item);)
        if (slot_is_live(states, item.offset))
            page_write(&kept, item);
    if (kept.len > 0)
        page_put(batch, space, marker.lane, marker.last, writer_bytes(&kept));
    writer_free(&kept);
    buffer_unref(old);
}

void pages_sweep(rocksdb_writebatch_t *batch, struct keyspace space, struct cursor *markers,
                 uint64_t lane, uint64_t number, struct bytes states)
{
    bool found = cursor_seek(markers, key_in_lane(KEY_MARKER, space, lane, number * BLOCK_SLOTS));
    for (; found; found = cursor_next(markers)) {
        struct marker marker = marker_at(markers);
        if (marker.lane != lane || marker.last / BLOCK_SLOTS != number)
            break;
        sweep_page(batch, space, marker, states);
    }
}

void generation_clear(struct keyspace space)
{
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    const enum key_space kinds[] = {KEY_RECORD, KEY_BLOCK};
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        struct cursor c =
            cursor_open(space.store, space.store->latest, key_prefix(kinds[i], space));
        for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c)) {
            db_delete(batch, key_append(c.prefix, c.suffix));
            pages_write_if_full(space.store, batch);
        }
        cursor_close(&c);
    }
    pages_write(space.store, batch);
    rocksdb_writebatch_destroy(batch);
}

struct tidying {
    struct job job;
    struct keyspace space;
};

static void run_tidying(struct job *job)
{
    struct keyspace space = CONTAINER_OF(job, struct tidying, job)->space;
    generation_clear((struct keyspace){space.store, space.group, !space.generation});

    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    struct cursor c = cursor_open(space.store, space.store->latest, key_prefix(KEY_MARKER, space));
    for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c)) {
        struct marker marker = marker_at(&c);
        Pb__Block *block = store_get_block(space, marker.lane, marker.last / BLOCK_SLOTS);
        if (block && marker.last % BLOCK_SLOTS < block->states.len)
            sweep_page(batch, space, marker, bytes_of_pb(block->states));
        else
            page_delete(batch, space, marker);
        protobuf_free(block);
        pages_write_if_full(space.store, batch);
    }
    cursor_close(&c);
    pages_write(space.store, batch);
    rocksdb_writebatch_destroy(batch);
}

static void end_tidying(struct job *job)
{
    struct tidying *t = CONTAINER_OF(job, struct tidying, job);
    store_reclaim(t->space.store);
    free(t);
}

void store_tidy(struct keyspace space)
{
    if (space.store->closing)
        return; /* The writer has stopped, and every start tidies. */
    struct tidying *t = NEW(struct tidying);
    *t = (struct tidying){{.run = run_tidying, .done = end_tidying}, space};
    worker_submit(space.store->writer, &t->job);
}

struct page_read {
    struct job job;
    struct keyspace space;
    uint64_t lane, offset;
    size_t ahead_bytes;
    struct buffer **pages;
    pages_fn *done;
    void *context;
};

static void run_page_read(struct job *job)
{
    struct page_read *read = CONTAINER_OF(job, struct page_read, job);
    struct store *store = read->space.store;
    struct cursor c = cursor_open(store, store->latest, key_prefix(KEY_MARKER, read->space));
    size_t bytes = 0;
    bool found = cursor_seek(&c, key_in_lane(KEY_MARKER, read->space, read->lane, read->offset));
    for (; found; found = cursor_next(&c)) {
        struct marker marker = marker_at(&c);
        if (marker.lane != read->lane)
            break;
        /* Pages from a snapshot can overlap ours, so several may cover the offset. */
        if (marker.first > read->offset && (bytes += marker.size) > read->ahead_bytes)
            break;
        struct buffer *page = page_get(read->space, store->db, store->latest, marker);
        if (page)
            arrput(read->pages, page);
    }
    cursor_close(&c);
}

static void end_page_read(struct job *job)
{
    struct page_read *read = CONTAINER_OF(job, struct page_read, job);
    read->done(read->context, read->lane, read->offset, read->pages);
    ARRAY_FOREACH (page, read->pages)
        buffer_unref(*page);
    arrfree(read->pages);
    free(read);
}

void store_read_pages(struct keyspace space, uint64_t lane, uint64_t offset, size_t ahead_bytes,
                      pages_fn *done, void *context)
{
    struct page_read *read = NEW(struct page_read);
    *read = (struct page_read){.job = {.run = run_page_read, .done = end_page_read},
                               .space = space,
                               .lane = lane,
                               .offset = offset,
                               .ahead_bytes = ahead_bytes,
                               .done = done,
                               .context = context};
    worker_submit(space.store->reader, &read->job);
}
