/* Handing deliveries to links, and reading their bodies back from the store. Nothing here is
 * replicated: any replica can do it, for any node, from any delivery on. */
#include "broker/logger.h"
#include "broker/queue/stream.h"

#include <inttypes.h>

enum { MAX_READS = 8, READ_AHEAD_BYTES = MIB };

void feed_mark(struct consumer *c)
{
    if (!c->in_feed && !c->paused) {
        c->in_feed = true;
        TAILQ_INSERT_TAIL(&c->queue->shard->feeds[c->node], c, feed_entry);
    }
}

void feed_unmark(struct consumer *c)
{
    if (c->in_feed) {
        c->in_feed = false;
        TAILQ_REMOVE(&c->queue->shard->feeds[c->node], c, feed_entry);
    }
}

void feed_want(struct machine *m, uint64_t consumer, uint64_t from)
{
    struct consumer *c = consumer_find(CONTAINER_OF(m, struct shard, machine), consumer);
    if (c) {
        c->fed = from;
        c->paused = false;
        feed_mark(c);
    }
}

static void pause_consumer(struct consumer *c)
{
    c->paused = true;
    feed_unmark(c);
}

void feed_pause(struct machine *m, uint64_t consumer)
{
    struct consumer *c = consumer_find(CONTAINER_OF(m, struct shard, machine), consumer);
    if (c)
        pause_consumer(c);
}

static struct page_request *find_read(const struct shard *shard, uint64_t lane, uint64_t offset)
{
    ARRAY_FOREACH (read, shard->reads)
        if (read->lane == lane && read->offset / BLOCK_SLOTS == offset / BLOCK_SLOTS)
            return read;
    return nullptr;
}

static bool lacks_body(struct lane *lane, uint64_t offset)
{
    const struct block *block = lane_block(lane, offset / BLOCK_SLOTS);
    uint32_t index = offset % BLOCK_SLOTS;
    return block && index < block->len &&
           (!block->slots ||
            (block->slots[index].state != SLOT_GONE && !block->bodies[index].buffer));
}

static void on_pages(void *context, uint64_t lane_id, uint64_t offset, struct buffer **pages)
{
    struct shard *shard = context;
    struct page_request *read = find_read(shard, lane_id, offset);
    struct queue *q = queue_find(shard, lane_queue_id(lane_id));
    struct lane *lane = q ? q->lanes[lane_priority(lane_id)] : nullptr;
    for (size_t i = 0; lane && i < arrlenu(pages); i++) {
        lane->read_ahead_at = offset;
        lane->read_ahead_from = lane_attach_page(lane, pages[i]);
    }
    /* A single page means that it was the last, or that there was no room for more. */
    if (lane && arrlenu(pages) < 2)
        lane->read_ahead_from = 0;

    /* It can be that the store is ahead of us, and we have yet to apply the message's end. */
    read->missed = lane && !read->in_advance && lacks_body(lane, offset);
    if (read->missed)
        log_warn("message %" PRIu64 " of queue %" PRIu64 " is not in the database; trying again",
                 offset, lane_queue_id(lane_id));
    else
        *read = arrpop(shard->reads);
}

void shard_retry_reads(struct shard *shard)
{
    for (size_t i = arrlenu(shard->reads); i-- > 0;)
        if (shard->reads[i].missed)
            arrdelswap(shard->reads, i);
    page_cache_tick(&shard->replayed);
}

static void request_page(struct shard *shard, struct page_request request, bool read_ahead)
{
    size_t resident_bytes = *shard->paging.resident_bytes, reads = arrlenu(shard->reads);
    /* When many queues compete, what is read ahead is evicted before its turn comes. */
    bool roomy = read_ahead && reads < 2 && resident_bytes < RESIDENT_CHECKPOINT_BYTES;
    if (reads == MAX_READS || resident_bytes > RESIDENT_MAX_BYTES ||
        (request.in_advance && !roomy) || find_read(shard, request.lane, request.offset))
        return;
    arrput(shard->reads, request);
    store_read_pages(shard->paging.space, request.lane, request.offset,
                     roomy ? READ_AHEAD_BYTES : 0, on_pages, shard);
}

bool feed_message(struct shard *shard, struct place p, bool read_ahead, struct bytes *out)
{
    struct lane *lane = p.block->lane;
    struct body body = p.block->bodies[p.index];
    if (!body.buffer) {
        request_page(shard, (struct page_request){.lane = lane->id, .offset = place_offset(p)},
                     read_ahead);
        return false;
    }
    if (read_ahead && lane->read_ahead_from && place_offset(p) >= lane->read_ahead_at) {
        struct page_request request = {lane->id, lane->read_ahead_from, .in_advance = true};
        if (lacks_body(lane, request.offset))
            request_page(shard, request, true);
        lane->read_ahead_from = 0;
    }
    *out = (struct bytes){body.buffer->data + body.at, body.len};
    return true;
}

enum sink_result feed_deliver(struct consumer *c, struct sink *sink,
                              const struct delivery *delivery)
{
    enum sink_result result = sink->deliver(sink, delivery);
    if (result == SINK_PAUSED)
        pause_consumer(c);
    if (result == SINK_TAKEN)
        c->fed = delivery->number + 1;
    return result;
}

/* Returns false once the sink is full. */
static bool feed_consumer(struct shard *shard, struct consumer *c, struct sink *sink)
{
    if (c->reader)
        return stream_feed(c, sink);
    LEDGER_FOREACH (item, &c->held, c->fed) {
        struct place p = lane_find(item->owner, item->value);
        struct delivery delivery = {c->id, item->key, .returns = place_slot(p)->returns};
        if (!feed_message(shard, p, true, &delivery.message))
            return true;
        enum sink_result result = feed_deliver(c, sink, &delivery);
        if (result != SINK_TAKEN)
            return result != SINK_FULL;
    }
    feed_unmark(c);
    return true;
}

void feed_deliveries(struct machine *m, uint32_t node, uint64_t next_event, struct sink *sink)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    for (struct consumer *c = TAILQ_FIRST(&shard->feeds[node]), *next; c; c = next) {
        next = TAILQ_NEXT(c, feed_entry);
        if (c->announced_by < next_event && !feed_consumer(shard, c, sink)) {
            /* To the back, so that one busy consumer cannot starve the others. */
            feed_unmark(c);
            feed_mark(c);
            return;
        }
    }
}
