#include "broker/queue/scan.h"

#include "broker/queue/stream.h"
#include "proto/sighting.h"

/* Bounds the slots that one call reads back, however few messages are left in them. */
enum { MAX_BLOCKS = 32 };

/* Finds a block's messages in pages of its lane, which may overlap and leave gaps. */
static void index_pages(const struct block *block, struct buffer **pages,
                        struct bytes messages[BLOCK_SLOTS])
{
    ARRAY_FOREACH (page, pages) {
        struct reader r = {.rest = span_of_buffer(*page).bytes};
        for (struct page_item item;
             page_next(&r, &item) && item.offset / BLOCK_SLOTS == block->number;)
            messages[item.offset % BLOCK_SLOTS] = item.message;
    }
}

static enum sighting_state state_of(const struct slot *slot)
{
    if (slot->reason)
        return SIGHTED_DEAD;
    if (slot->state == SLOT_HELD)
        return SIGHTED_UNACKED;
    return slot->state == SLOT_READY ? SIGHTED_READY : SIGHTED_WAITING;
}

static bool is_full(const struct scan *scan)
{
    return scan->wanted == 0 || scan->output.len >= SCAN_BYTES;
}

/* False if a message is neither in memory nor in the pages. */
static bool scan_block(struct scan *scan, const struct block *block, struct buffer **pages)
{
    struct bytes stored[BLOCK_SLOTS] = {};
    index_pages(block, pages, stored);
    uint64_t start = block->number * BLOCK_SLOTS, end = MIN(start + block->len, scan->at.end);
    for (scan->at.offset = MAX(scan->at.offset, start); scan->at.offset < end; scan->at.offset++) {
        const struct slot *slot = &block->slots[scan->at.offset - start];
        struct body body = block->bodies[scan->at.offset - start];
        struct bytes message = stored[scan->at.offset - start];
        if (slot->state == SLOT_GONE)
            continue;
        if (is_full(scan))
            return true;
        if (body.buffer)
            message = (struct bytes){body.buffer->data + body.at, body.len};
        if (!message.ptr)
            return false;
        uint32_t body_size = (uint32_t)message_load(message).body.len;
        message.len -= body_size - MIN(body_size, scan->body_bytes);
        sighting_write(&scan->output, &(struct sighting){.state = state_of(slot),
                                                         .death = slot->reason,
                                                         .returns = slot->returns,
                                                         .body_size = body_size,
                                                         .expires_ms = slot->expires_ms,
                                                         .due_ms = slot->state == SLOT_WAITING ||
                                                                           block->lane->is_gapless
                                                                       ? slot->due_ms
                                                                       : 0,
                                                         .message = message});
        scan->wanted--;
    }
    scan->at.offset = start + BLOCK_SLOTS;
    return true;
}

/* The block to go on with, in this lane or a lower one; or nullptr. */
static struct block *next_block(const struct queue *q, Pb__Bookmark *at)
{
    for (; q && at->lanes_done <= q->settings.max_priority; at->lanes_done++) {
        struct lane *lane = q->lanes[q->settings.max_priority - at->lanes_done];
        /* What arrives later is left out, so that a scan ends however fast the queue fills. */
        if (lane && at->end == 0)
            at->end = lane->tail;
        struct block *block = lane ? lane_block_from(lane, at->offset / BLOCK_SLOTS) : nullptr;
        if (block && MAX(at->offset, block->number * BLOCK_SLOTS) < at->end)
            return block;
        at->offset = at->end = 0;
    }
    return nullptr;
}

static void sight_number(struct scan *scan, enum sighting_state state, struct bytes name,
                         uint64_t number)
{
    struct message message = {.routing_key = name, .properties = BYTES_LITERAL("\0\0")};
    struct writer stored = {};
    message_store(writer_extend(&stored, message_size(&message)), &message);
    sighting_write(
        &scan->output,
        &(struct sighting){.state = state, .number = number, .message = writer_bytes(&stored)});
    writer_free(&stored);
}

/* Counted from the end, they hold even if retention has overtaken the scan. */
static void sight_positions(struct scan *scan, const struct queue *q, uint64_t end)
{
    ARRAY_FOREACH (position, q->positions)
        sight_number(scan, SIGHTED_POSITION, position->name, end - MIN(position->offset, end));
}

bool shard_scan(struct shard *shard, struct scan *scan, struct buffer **pages)
{
    const struct queue *q = queue_find_live(shard, scan->queue);
    bool has_positions = scan->has_positions && q && q->settings.is_stream && q->lanes[0];
    if (has_positions && scan->at.end == 0) {
        scan->at.end = q->lanes[0]->tail;
        sight_number(scan, SIGHTED_START, (struct bytes){}, stream_head(q->lanes[0]));
    }
    for (size_t blocks = 0;; blocks++) {
        uint64_t end = scan->at.end;
        struct block *block = next_block(q, &scan->at);
        if (!block && has_positions)
            sight_positions(scan, q, end);
        scan->has_ended = !block;
        if (!block || is_full(scan) || blocks == MAX_BLOCKS)
            return true;
        bool was_resident = block->slots != nullptr;
        if (!was_resident)
            block_reserve(block, block->len);
        bool has_bodies = scan_block(scan, block, block->lane->id == scan->lane ? pages : nullptr);
        if (!was_resident)
            block_unload(block);
        if (!has_bodies) {
            scan->space = shard->paging.space;
            scan->lane = block->lane->id;
            return false;
        }
    }
}
