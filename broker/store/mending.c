/* Damaged pages: noting them, and putting another replica's messages in their place. */
#include "broker/logger.h"
#include "broker/store/store_internal.h"
#include "proto/protobuf.h"

#include <inttypes.h>

enum { MAX_NOTED_PAGES = 4096 };

static void note_damage(struct keyspace space, struct marker marker, const char *problem)
{
    struct store *store = space.store;
    struct damaged_page page = {space.group, marker.lane, marker.first,
                                marker.last, marker.size, ""};
    snprintf(page.problem, sizeof page.problem, "%s", problem);
    pthread_mutex_lock(&store->damage_lock);
    bool is_new = arrlenu(store->damaged_pages) < MAX_NOTED_PAGES;
    ARRAY_FOREACH (noted, store->damaged_pages)
        is_new &=
            noted->group != page.group || noted->lane != page.lane || noted->last != page.last;
    if (is_new)
        arrput(store->damaged_pages, page);
    pthread_mutex_unlock(&store->damage_lock);
}

/* False if no marker is stored under that offset. */
static bool find_marker(struct keyspace space, uint64_t lane, uint64_t last, struct marker *out)
{
    struct cursor c = cursor_open(space.store, space.store->latest, key_prefix(KEY_MARKER, space));
    bool found = cursor_seek(&c, key_in_lane(KEY_MARKER, space, lane, last));
    *out = found ? marker_at(&c) : (struct marker){};
    cursor_close(&c);
    return found && out->lane == lane && out->last == last;
}

static struct buffer *read_from_file(struct keyspace space, struct marker marker)
{
    char problem[PAGE_PROBLEM_SIZE];
    struct buffer *page = page_files_read(&space.store->files, marker.place, marker.size, problem);
    /* Since the caller saw the marker, the page may have moved or died, and its file gone. */
    struct marker latest;
    if (!page && find_marker(space, marker.lane, marker.last, &latest) &&
        latest.place.file == marker.place.file && latest.place.offset == marker.place.offset)
        note_damage(space, marker, problem);
    return page;
}

struct buffer *page_get(struct keyspace space, rocksdb_t *db, const rocksdb_readoptions_t *view,
                        struct marker marker)
{
    if (marker.place.file)
        return read_from_file(space, marker);
    struct key key = key_in_lane(KEY_PAGE, space, marker.lane, marker.last);
    char *error = nullptr;
    size_t len;
    char *page = rocksdb_get(db, view, (const char *)key.data, key.len, &len, &error);
    if (error && db_error_is_damage(error))
        note_damage(space, marker, error);
    else
        db_check(space.store, error, "read");
    free(error);
    return page ? buffer_adopt(page, len) : nullptr;
}

bool store_take_damaged_page(struct store *store, struct damaged_page *out)
{
    pthread_mutex_lock(&store->damage_lock);
    bool any = arrlenu(store->damaged_pages) > 0;
    if (any)
        *out = arrpop(store->damaged_pages);
    pthread_mutex_unlock(&store->damage_lock);
    return any;
}

struct mending {
    struct job job;
    struct keyspace space;
    uint64_t lane, last;
    struct span page;
    bool is_done;
    uint64_t *mended;
};

static bool covers(struct bytes page, struct marker marker, struct bytes states)
{
    uint32_t missing = 0;
    for (uint64_t offset = marker.first; offset <= marker.last; offset++)
        missing += slot_is_live(states, offset);
    struct page_item item;
    for (struct reader r = {.rest = page}; page_next(&r, &item);)
        missing -= item.offset >= marker.first && slot_is_live(states, item.offset);
    return missing == 0 && marker.last % BLOCK_SLOTS < states.len;
}

static void run_mending(struct job *job)
{
    struct mending *m = CONTAINER_OF(job, struct mending, job);
    struct store *store = m->space.store;
    Pb__Block *block = store_get_block(m->space, m->lane, m->last / BLOCK_SLOTS);
    struct marker marker;
    if (block && find_marker(m->space, m->lane, m->last, &marker) &&
        covers(m->page.bytes, marker, bytes_of_pb(block->states))) {
        rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
        page_delete(batch, m->space, marker);
        page_put(batch, m->space, m->lane, m->last, m->page.bytes);
        pages_write(store, batch);
        rocksdb_writebatch_destroy(batch);
        m->is_done = true;
        log_info("mended messages %" PRIu64 " to %" PRIu64 " of a queue in group %u", marker.first,
                 marker.last, m->space.group);
    }
    protobuf_free(block);
}

static void end_mending(struct job *job)
{
    struct mending *m = CONTAINER_OF(job, struct mending, job);
    *m->mended += m->is_done;
    buffer_unref(m->page.buffer);
    free(m);
}

void store_mend_page(struct keyspace space, uint64_t lane, uint64_t last, struct span page,
                     uint64_t *mended)
{
    struct mending *m = NEW(struct mending);
    *m = (struct mending){{.run = run_mending, .done = end_mending},
                          space,
                          lane,
                          last,
                          span_ref(page),
                          .mended = mended};
    worker_submit(space.store->writer, &m->job);
}
