#include "broker/queue/lane.h"

void timer_set(struct heap *timers, struct timer *timer, uint64_t due_ms)
{
    timer->node.key[0] = due_ms;
    if (due_ms)
        heap_update(timers, &timer->node);
    else
        heap_remove(timers, &timer->node);
}

uint64_t timer_due_ms(const struct timer *timer)
{
    return timer->node.key[0];
}

struct lane *lane_new(uint64_t id, struct paging *paging, struct totals *totals,
                      struct heap *timers)
{
    struct lane *lane = NEW(struct lane);
    *lane = (struct lane){.id = id, .paging = paging, .totals = totals, .timers = timers};
    return lane;
}

void lane_free(struct lane *lane)
{
    ARRAY_FOREACH (block, lane->blocks)
        block_free(*block);
    arrfree(lane->blocks);
    free(lane);
}

/* The position of the first block numbered `number` or more. */
static size_t block_position(const struct lane *lane, uint64_t number)
{
    size_t low = 0, high = arrlenu(lane->blocks);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (lane->blocks[middle]->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct block *lane_block_from(const struct lane *lane, uint64_t number)
{
    size_t at = block_position(lane, number);
    return at < arrlenu(lane->blocks) ? lane->blocks[at] : nullptr;
}

struct block *lane_block(struct lane *lane, uint64_t number)
{
    if (lane->recent && lane->recent->number == number)
        return lane->recent;
    struct block *block = lane_block_from(lane, number);
    if (!block || block->number != number)
        return nullptr;
    return lane->recent = block;
}

uint64_t slot_deadline_ms(const struct slot *slot)
{
    if (slot->state == SLOT_WAITING)
        return slot->expires_ms ? MIN(slot->expires_ms, slot->due_ms) : slot->due_ms;
    return slot->state == SLOT_READY ? slot->expires_ms : 0;
}

static inline void enter_state(struct place p, enum slot_state state)
{
    struct lane *lane = p.block->lane;
    struct slot *slot = place_slot(p);
    slot->state = state;
    p.block->dirty = true;
    p.block->counts[state]++;
    if (state == SLOT_GONE)
        return;
    lane->totals->counts[state]++;
    if (lane->counts[state]++ == 0 || place_offset(p) < lane->cursors[state])
        lane->cursors[state] = place_offset(p);
    if (state == SLOT_READY)
        lane->totals->ready_bytes += slot->size;

    uint64_t deadline_ms = slot_deadline_ms(slot), set_ms = timer_due_ms(&p.block->timer);
    if (deadline_ms && (set_ms == 0 || deadline_ms < set_ms))
        timer_set(lane->timers, &p.block->timer, deadline_ms);
}

static inline void leave_state(struct place p)
{
    struct lane *lane = p.block->lane;
    const struct slot *slot = place_slot(p);
    INVARIANT(slot->state != SLOT_GONE);
    p.block->counts[slot->state]--;
    lane->counts[slot->state]--;
    lane->totals->counts[slot->state]--;
    if (slot->state == SLOT_READY)
        lane->totals->ready_bytes -= slot->size;
}

void lane_start_at(struct lane *lane, uint64_t offset)
{
    uint16_t skipped = offset % BLOCK_SLOTS;
    lane->tail = offset;
    if (skipped == 0)
        return;
    struct block *block = block_new(lane, offset / BLOCK_SLOTS);
    block_reserve(block, skipped);
    memset(block->slots, 0, skipped * sizeof *block->slots);
    memset(block->bodies, 0, skipped * sizeof *block->bodies);
    block->len = block->counts[SLOT_GONE] = skipped;
    block->dirty = true;
    arrput(lane->blocks, block);
}

void lane_append(struct lane *lane, struct slot slot, struct span message)
{
    if (lane->tail % BLOCK_SLOTS == 0)
        arrput(lane->blocks, block_begin(lane, lane->tail / BLOCK_SLOTS));
    struct block *block = arrlast(lane->blocks);
    if (block->len >= block->capacity)
        block_reserve(block, block->len + 1U);
    struct place p = {block, block->len++};
    lane->tail++;
    *place_slot(p) = slot;
    block_attach_body(block, p.index, message);
    enter_state(p, slot.state);
}

static inline void make_resident(struct block *block)
{
    if (!block->slots)
        block_reserve(block, block->len);
}

struct place lane_first(struct lane *lane, enum slot_state state)
{
    INVARIANT(lane->counts[state] > 0);
    uint64_t from = lane->cursors[state];
    struct place p = {lane_block(lane, from / BLOCK_SLOTS), from % BLOCK_SLOTS};
    if (!p.block || p.block->counts[state] == 0) {
        size_t at = block_position(lane, from / BLOCK_SLOTS);
        while (lane->blocks[at]->counts[state] == 0)
            at++;
        p = (struct place){lane->blocks[at], 0};
    }
    make_resident(p.block);
    while (place_slot(p)->state != state)
        p.index++;
    lane->cursors[state] = place_offset(p);
    return p;
}

struct place lane_find(struct lane *lane, uint64_t offset)
{
    struct place p = {lane_block(lane, offset / BLOCK_SLOTS), offset % BLOCK_SLOTS};
    INVARIANT(p.block != nullptr);
    make_resident(p.block);
    return p;
}

/* An emptied block is never used again, so the next message starts a new one. */
static void retire(struct block *block)
{
    struct lane *lane = block->lane;
    lane->tail = MAX(lane->tail, (block->number + 1) * BLOCK_SLOTS);
    block_free(block);
}

static inline void end_message(struct place p)
{
    leave_state(p);
    enter_state(p, SLOT_GONE);
    block_release_body(p.block, p.index);
    p.block->needs_sweep |= p.index < p.block->saved_len;
}

void place_set_state(struct place p, enum slot_state state)
{
    if (state != SLOT_GONE) {
        leave_state(p);
        enter_state(p, state);
        return;
    }
    end_message(p);
    struct lane *lane = p.block->lane;
    if (p.block->counts[SLOT_GONE] == (lane->is_gapless ? BLOCK_SLOTS : p.block->len)) {
        size_t at = block_position(lane, p.block->number);
        arrdel(lane->blocks, at);
        retire(p.block);
    }
}

static bool survives_purge(enum slot_state state)
{
    return state == SLOT_GONE || state == SLOT_HELD || state == SLOT_DYING;
}

void lane_purge(struct lane *lane)
{
    /* Whole blocks go unread, so their sizes are unknown: the caller zeroes ready_bytes. */
    size_t kept = 0;
    ARRAY_FOREACH (each, lane->blocks) {
        struct block *block = *each;
        if (block->counts[SLOT_HELD] + block->counts[SLOT_DYING] == 0) {
            for (enum slot_state state = SLOT_READY; state < SLOT_STATES; state++) {
                lane->counts[state] -= block->counts[state];
                lane->totals->counts[state] -= block->counts[state];
            }
            retire(block);
            continue;
        }
        make_resident(block);
        for (struct place p = {block, 0}; p.index < block->len; p.index++)
            if (!survives_purge(place_slot(p)->state))
                end_message(p);
        lane->blocks[kept++] = block;
    }
    arrsetlen(lane->blocks, kept);
}
