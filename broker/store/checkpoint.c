#include "broker/store/checkpoint.h"

#include "broker/store/store_internal.h"

/* Consecutive messages of one block, in one buffer. The loop adds up to 300,000 in one turn, so
 * each has only its extent. */
struct run {
    uint32_t group, count;
    uint64_t lane, offset;
    struct buffer *buffer;
};

struct extent {
    uint32_t at, len;
};

struct sweep {
    struct keyspace space;
    uint64_t lane, number;
    struct bytes states;
};

struct checkpoint {
    struct job job;
    struct store *store;
    rocksdb_writebatch_t *state;
    struct run *runs;
    struct extent *messages;
    struct sweep *sweeps;
    uint32_t *deleted_groups;
    void (*done)(void *context);
    void *context;
};

struct checkpoint *checkpoint_new(struct store *store)
{
    struct checkpoint *cp = NEW(struct checkpoint);
    cp->store = store;
    cp->state = rocksdb_writebatch_create();
    return cp;
}

void checkpoint_put_node(struct checkpoint *cp, const Pb__NodeState *state)
{
    db_put_message(cp->state, (struct key){{KEY_NODE}, 1}, &state->base);
    /* A fence between the markers and the pages, so that a cursor which runs off the end of the
     * markers stops here, and neither reads a page nor wades through deleted ones. */
    db_put(cp->state, (struct key){{KEY_PAGE}, 1}, BYTES_LITERAL(""));
}

void checkpoint_delete_group(struct checkpoint *cp, uint32_t group)
{
    const enum key_space kinds[] = {KEY_GROUP, KEY_RECORD, KEY_BLOCK, KEY_MARKER, KEY_PAGE};
    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        struct key from = key_prefix(kinds[i], (struct keyspace){.group = group});
        struct key to = key_prefix(kinds[i], (struct keyspace){.group = group + 1});
        rocksdb_writebatch_delete_range(cp->state, (const char *)from.data, from.len,
                                        (const char *)to.data, to.len);
    }
    arrput(cp->deleted_groups, group);
}

void checkpoint_put_group(struct checkpoint *cp, uint32_t group, const Pb__GroupState *state)
{
    db_put_message(cp->state, key_prefix(KEY_GROUP, (struct keyspace){.group = group}),
                   &state->base);
}

void checkpoint_put(struct checkpoint *cp, struct keyspace space, struct record_key key,
                    const ProtobufCMessage *record)
{
    db_put_message(cp->state, key_of_record(space, key), record);
}

void checkpoint_delete(struct checkpoint *cp, struct keyspace space, struct record_key key)
{
    db_delete(cp->state, key_of_record(space, key));
}

void checkpoint_put_block(struct checkpoint *cp, struct keyspace space, uint64_t lane,
                          uint64_t number, const Pb__Block *block, bool sweep)
{
    db_put_message(cp->state, key_in_lane(KEY_BLOCK, space, lane, number), &block->base);
    if (sweep)
        arrput(cp->sweeps,
               ((struct sweep){space, lane, number, bytes_copy(bytes_of_pb(block->states))}));
}

void checkpoint_delete_block(struct checkpoint *cp, struct keyspace space, uint64_t lane,
                             uint64_t number)
{
    db_delete(cp->state, key_in_lane(KEY_BLOCK, space, lane, number));
    arrput(cp->sweeps, ((struct sweep){.space = space, .lane = lane, .number = number}));
}

void checkpoint_add_message(struct checkpoint *cp, uint32_t group, uint64_t lane, uint64_t offset,
                            struct span message)
{
    struct run *last = cp->runs ? &arrlast(cp->runs) : nullptr;
    if (last && last->buffer == message.buffer && last->group == group && last->lane == lane &&
        last->offset + last->count == offset && offset % BLOCK_SLOTS != 0)
        last->count++;
    else
        arrput(cp->runs, ((struct run){group, 1, lane, offset, span_ref(message).buffer}));
    arrput(cp->messages, ((struct extent){(uint32_t)(message.bytes.ptr - message.buffer->data),
                                          (uint32_t)message.bytes.len}));
}

static bool share_a_block(const struct run *a, const struct run *b)
{
    return a->group == b->group && a->lane == b->lane &&
           a->offset / BLOCK_SLOTS == b->offset / BLOCK_SLOTS;
}

static void write_pages(const struct checkpoint *cp, rocksdb_writebatch_t *batch)
{
    struct writer page = {};
    const struct extent *m = cp->messages;
    ARRAY_FOREACH (run, cp->runs) {
        bool ends_block = run == &arrlast(cp->runs) || !share_a_block(run, run + 1);
        struct keyspace space = {cp->store, run->group, 0};
        for (uint32_t i = 0; i < run->count; i++, m++) {
            struct page_item item = {run->offset + i, {run->buffer->data + m->at, m->len}};
            if (m->len > PAGE_TARGET_BYTES) {
                page_put_alone(batch, space, run->lane, item);
                continue;
            }
            page_write(&page, item);
            if ((i + 1 < run->count || !ends_block) && page.len + m[1].len <= PAGE_TARGET_BYTES)
                continue;
            page_put(batch, space, run->lane, item.offset, writer_bytes(&page));
            pages_write_if_full(cp->store, batch);
            page.len = 0;
        }
    }
    pages_write(cp->store, batch);
    writer_free(&page);
}

/* It follows the state, so a crash in between leaves only litter, which store_tidy removes. */
static void sweep_pages(const struct checkpoint *cp, rocksdb_writebatch_t *batch)
{
    struct cursor markers = cursor_open(cp->store, cp->store->latest, (struct key){});
    ARRAY_FOREACH (sweep, cp->sweeps) {
        markers.prefix = key_prefix(KEY_MARKER, sweep->space);
        pages_sweep(batch, sweep->space, &markers, sweep->lane, sweep->number, sweep->states);
        pages_write_if_full(cp->store, batch);
    }
    cursor_close(&markers);
    pages_write(cp->store, batch);
}

/* So that store_reclaim knows when their space is worth the work. */
static void count_deleted_pages(const struct checkpoint *cp)
{
    ARRAY_FOREACH (group, cp->deleted_groups) {
        struct cursor c = cursor_open(cp->store, cp->store->latest,
                                      key_prefix(KEY_MARKER, (struct keyspace){.group = *group}));
        for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c))
            cp->store->deleted_bytes += marker_at(&c).size;
        cursor_close(&c);
    }
}

static void run_checkpoint(struct job *job)
{
    const struct checkpoint *cp = CONTAINER_OF(job, struct checkpoint, job);
    rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
    write_pages(cp, batch);
    count_deleted_pages(cp);
    db_write(cp->store, cp->state);
    sweep_pages(cp, batch);
    rocksdb_writebatch_destroy(batch);
    db_flush(cp->store);
}

void checkpoint_free(struct checkpoint *cp)
{
    ARRAY_FOREACH (run, cp->runs)
        buffer_unref(run->buffer);
    ARRAY_FOREACH (sweep, cp->sweeps)
        bytes_free(sweep->states);
    arrfree(cp->runs);
    arrfree(cp->messages);
    arrfree(cp->sweeps);
    arrfree(cp->deleted_groups);
    rocksdb_writebatch_destroy(cp->state);
    free(cp);
}

static void end_checkpoint(struct job *job)
{
    struct checkpoint *cp = CONTAINER_OF(job, struct checkpoint, job);
    if (cp->done)
        cp->done(cp->context);
    store_reclaim(cp->store);
    checkpoint_free(cp);
}

void checkpoint_write(struct checkpoint *cp, void (*done)(void *context), void *context)
{
    cp->job = (struct job){.run = run_checkpoint, .done = end_checkpoint};
    cp->done = done;
    cp->context = context;
    worker_submit(cp->store->writer, &cp->job);
}

void checkpoint_write_now(struct checkpoint *cp)
{
    INVARIANT(!cp->messages && !cp->sweeps && !cp->deleted_groups);
    db_write(cp->store, cp->state);
    db_flush(cp->store);
    end_checkpoint(&cp->job);
}
