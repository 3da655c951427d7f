#include "broker/queue/scan.h"

#include "broker/queue/queue.h"
#include "proto/sighting.h"

/* Bounds the slots that one call reads back, however few messages are left in them. */
enum { MAX_BLOCKS = 32 };

/* Goes through pages that rise in offset, and may overlap. */
struct shelf {
    struct buffer **pages;
    size_t next_page;
    struct reader page;
    struct page_item item;
};

static bool shelf_find(struct shelf *shelf, uint64_t offset, struct bytes *out)
{
    while (!shelf->item.message.ptr || shelf->item.offset < offset) {
        if (shelf->page.rest.len > 0)
            page_next(&shelf->page, &shelf->item);
        else if (shelf->next_page < arrlenu(shelf->pages))
            shelf->page.rest = span_of_buffer(shelf->pages[shelf->next_page++]).bytes;
        else
            return false;
    }
    *out = shelf->item.message;
    return shelf->item.offset == offset;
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

/* False if a message is neither in memory nor on the shelf. */
static bool scan_block(struct scan *scan, const struct block *block, struct shelf *shelf)
{
    uint64_t start = block->number * BLOCK_SLOTS, end = MIN(start + block->len, scan->at.end);
    for (scan->at.offset = MAX(scan->at.offset, start); scan->at.offset < end; scan->at.offset++) {
        const struct slot *slot = &block->slots[scan->at.offset - start];
        struct body body = block->bodies[scan->at.offset - start];
        struct bytes message;
        if (slot->state == SLOT_GONE)
            continue;
        if (is_full(scan))
            return true;
        if (body.buffer)
            message = (struct bytes){body.buffer->data + body.at, body.len};
        else if (!shelf_find(shelf, scan->at.offset, &message))
            return false;
        message.len -= slot->size - MIN(slot->size, scan->body_bytes);
        sighting_write(&scan->output,
                       &(struct sighting){.state = state_of(slot),
                                          .death = slot->reason,
                                          .returns = slot->returns,
                                          .body_size = slot->size,
                                          .expires_ms = slot->expires_ms,
                                          .due_ms = slot->state == SLOT_WAITING ? slot->due_ms : 0,
                                          .message = message});
        scan->wanted--;
    }
    scan->at.offset = start + BLOCK_SLOTS;
    return true;
}

/* The block to go on with, in this lane or a lower one; or NULL. */
static struct block *next_block(const struct queue *q, Pb__Bookmark *at, struct shelf *shelf)
{
    for (; q && at->lanes_done <= q->settings.max_priority; at->lanes_done++) {
        struct lane *lane = q->lanes[q->settings.max_priority - at->lanes_done];
        /* What arrives later is left out, so that a scan ends however fast the queue fills. */
        if (lane && at->end == 0)
            at->end = lane->tail;
        struct block *block = lane ? lane_block_from(lane, at->offset / BLOCK_SLOTS) : NULL;
        if (block && MAX(at->offset, block->number * BLOCK_SLOTS) < at->end)
            return block;
        at->offset = at->end = 0;
        *shelf = (struct shelf){0};
    }
    return NULL;
}

bool shard_scan(struct shard *shard, struct scan *scan, struct buffer **pages)
{
    const struct queue *q = queue_find_live(shard, scan->queue);
    struct shelf shelf = {.pages = pages};
    for (size_t blocks = 0;; blocks++) {
        struct block *block = next_block(q, &scan->at, &shelf);
        scan->has_ended = !block;
        if (!block || is_full(scan) || blocks == MAX_BLOCKS)
            return true;
        bool was_resident = block->slots != NULL;
        if (!was_resident)
            block_reserve(block, block->len);
        bool has_bodies = scan_block(scan, block, &shelf);
        if (!was_resident)
            block_unload(block);
        if (!has_bodies) {
            scan->space = shard->paging.space;
            scan->lane = block->lane->id;
            return false;
        }
    }
}
