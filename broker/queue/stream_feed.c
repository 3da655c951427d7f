/* Handing a stream's messages to its readers. Nothing here is replicated. */
#include "broker/queue/stream.h"
#include "proto/properties.h"
#include "proto/table.h"

void stream_feed_window(struct machine *m, const struct stream_window *window)
{
    struct consumer *c = consumer_find(CONTAINER_OF(m, struct shard, machine), window->consumer);
    if (!c || !c->reader)
        return;
    if (window->number != c->reader->window.number) {
        c->fed = window->number;
        c->reader->offset = window->offset;
    }
    c->reader->window = *window;
    c->paused = false;
    feed_mark(c);
}

static bool passes_filter(const Pb__StreamRequest *request, struct bytes stored)
{
    struct bytes headers = properties_load(message_load(stored).properties).headers, value;
    struct field field;
    if (!table_find(headers, "x-stream-filter-value", &field) || !field_string(&field, &value))
        return request->match_unfiltered;
    for (size_t i = 0; i < request->n_filters; i++)
        if (bytes_equal(value, bytes_of_pb(request->filters[i])))
            return true;
    return false;
}

/* Goes through the messages of a lane, in memory or in stored pages. */
struct walk {
    struct shard *shard;
    struct lane *lane;
    struct cached_page *page;
    struct reader rest; /* Of that page. */
};

/* Offsets must rise from call to call. False if the message is not in memory yet. */
static bool walk_to(struct walk *walk, uint64_t offset, struct bytes *out)
{
    if (walk->page && offset > walk->page->last) {
        walk->page->used = 0;
        walk->page = nullptr;
    }
    if (!walk->page) {
        const struct block *block = lane_block(walk->lane, offset / BLOCK_SLOTS);
        const struct body *body = block->slots ? &block->bodies[offset % BLOCK_SLOTS] : nullptr;
        if (body && body->buffer) {
            *out = (struct bytes){body->buffer->data + body->at, body->len};
            return true;
        }
        walk->page = page_cache_find(&walk->shard->replayed, walk->shard->paging.space,
                                     walk->lane->id, offset);
        if (!walk->page)
            return false;
        walk->rest = (struct reader){.rest = span_of_buffer(walk->page->buffer).bytes};
    }
    struct page_item item;
    while (page_next(&walk->rest, &item) && item.offset < offset)
        continue;
    *out = item.message;
    return item.offset == offset;
}

bool stream_feed(struct consumer *c, struct sink *sink)
{
    struct stream_reader *reader = c->reader;
    struct walk walk = {.shard = c->queue->shard, .lane = c->queue->lanes[0]};
    reader->offset = MAX(MAX(reader->offset, reader->start), stream_head(walk.lane));
    for (uint64_t from = reader->offset; !reader->stands_by && c->fed < reader->window.credit;
         reader->offset++) {
        if (reader->offset >= walk.lane->tail) {
            c->queue->has_idle_readers = true;
            break;
        }
        struct delivery delivery = {c->id, c->fed, .offset = reader->offset};
        if (!walk_to(&walk, reader->offset, &delivery.message)) {
            /* Others who wait for a page go first, or one long filtered scan would starve them. */
            if (reader->offset > from) {
                feed_unmark(c);
                feed_mark(c);
            }
            return true;
        }
        if (reader->request->n_filters > 0 && !passes_filter(reader->request, delivery.message))
            continue;
        enum sink_result result = feed_deliver(c, sink, &delivery);
        if (result != SINK_TAKEN)
            return result != SINK_FULL;
    }
    feed_unmark(c);
    return true;
}
