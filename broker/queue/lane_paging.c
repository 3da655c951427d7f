/* Moving blocks and bodies between memory and the store. */
#include "broker/queue/lane.h"
#include "broker/replica/machine.h"

enum { BYTES_PER_SLOT = sizeof(struct slot) + sizeof(struct body), SPARE_SLOTS = 7 };
enum { FIRST_CAPACITY = 1 + SPARE_SLOTS, MAX_SPARE_BLOCKS = 1024 };

static struct block *reset(struct block *block, struct lane *lane, uint64_t number)
{
    *block = (struct block){.lane = lane,
                            .number = number,
                            .timer = {.node.key = {0, lane->id, number}, .kind = TIMER_BLOCK},
                            .slots = block->slots,
                            .bodies = block->bodies,
                            .capacity = block->capacity};
    return block;
}

struct block *block_new(struct lane *lane, uint64_t number)
{
    return reset(NEW(struct block), lane, number);
}

struct block *block_begin(struct lane *lane, uint64_t number)
{
    struct paging *paging = lane->paging;
    if (arrlenu(paging->spares) == 0)
        return block_new(lane, number);
    struct block *block = reset(arrpop(paging->spares), lane, number);
    TAILQ_INSERT_TAIL(&paging->resident, block, resident_entry);
    *paging->resident_bytes += (size_t)block->capacity * BYTES_PER_SLOT;
    return block;
}

/* A few large messages on their way through are no backlog, and must not start a checkpoint. One
 * huge message may, but must not stop every queue until that ends. */
static size_t charge_for(const struct buffer *buffer)
{
    enum { IN_FULL_BYTES = MIB, DISCOUNT = 2 };
    size_t in_full = MIN(buffer->len, IN_FULL_BYTES);
    return MIN(in_full + (buffer->len - in_full) / DISCOUNT, RESIDENT_BUFFER_BYTES);
}

/* A buffer is charged once, for as long as any message in it is queued. */
void block_attach_body(struct block *block, uint32_t index, struct span message)
{
    struct buffer *buffer = message.buffer;
    if (buffer->pins++ == 0) {
        buffer->refs++;
        *block->lane->paging->resident_bytes += charge_for(buffer);
    }
    block->bodies[index] = (struct body){buffer, (uint32_t)(message.bytes.ptr - buffer->data),
                                         (uint32_t)message.bytes.len};
}

void block_release_body(struct block *block, uint32_t index)
{
    struct buffer *buffer = block->bodies[index].buffer;
    block->bodies[index].buffer = nullptr;
    if (buffer && --buffer->pins == 0) {
        *block->lane->paging->resident_bytes -= charge_for(buffer);
        buffer_unref(buffer);
    }
}

static void release_bodies(struct block *block, uint32_t len)
{
    for (uint32_t i = 0; i < len; i++)
        block_release_body(block, i);
}

static void end_residence(struct block *block)
{
    struct paging *paging = block->lane->paging;
    TAILQ_REMOVE(&paging->resident, block, resident_entry);
    *paging->resident_bytes -= (size_t)block->capacity * BYTES_PER_SLOT;
}

static void discard(struct block *block)
{
    free(block->slots);
    free(block->bodies);
    free(block);
}

void block_unload(struct block *block)
{
    end_residence(block);
    free(block->slots);
    free(block->bodies);
    block->slots = nullptr;
    block->bodies = nullptr;
    block->capacity = 0;
}

void block_free(struct block *block)
{
    struct lane *lane = block->lane;
    if (block->slots) {
        if (block->counts[SLOT_GONE] < block->len)
            release_bodies(block, block->len);
        end_residence(block);
    }
    if (block->saved_len > 0)
        arrput(lane->paging->emptied, ((struct block_name){lane->id, block->number}));
    if (lane->recent == block)
        lane->recent = nullptr;
    heap_remove(lane->timers, &block->timer.node);
    if (block->capacity == FIRST_CAPACITY && arrlenu(lane->paging->spares) < MAX_SPARE_BLOCKS)
        arrput(lane->paging->spares, block);
    else
        discard(block);
}

void paging_free(struct paging *paging)
{
    ARRAY_FOREACH (block, paging->spares)
        discard(*block);
    arrfree(paging->spares);
    arrfree(paging->emptied);
}

#define COLUMN(record, column, i) ((i) < (record)->n_##column ? (record)->column[i] : 0)

static void read_slots(struct block *block)
{
    struct lane *lane = block->lane;
    Pb__Block *record = store_get_block(lane->paging->space, lane->id, block->number);
    if (!record || record->states.len != block->len)
        store_damaged(lane->paging->space.store, "lacks a block of a queue");
    for (size_t i = 0; i < block->len; i++) {
        block->slots[i] = (struct slot){.expires_ms = COLUMN(record, expires_ms, i),
                                        .due_ms = COLUMN(record, due_ms, i),
                                        .size = COLUMN(record, sizes, i),
                                        .returns = COLUMN(record, returns, i),
                                        .state = record->states.data[i],
                                        .reason = COLUMN(record, reasons, i)};
        block->bodies[i].buffer = nullptr;
    }
    protobuf_free(record);
}

void block_reserve(struct block *block, size_t len)
{
    struct paging *paging = block->lane->paging;
    bool was_resident = block->slots != nullptr;
    /* One that is read back belongs to a queue that gets little between two checkpoints. */
    size_t capacity = MIN(was_resident ? 2 * len : len + SPARE_SLOTS, BLOCK_SLOTS);
    *paging->resident_bytes += (capacity - block->capacity) * BYTES_PER_SLOT;
    block->capacity = (uint16_t)capacity;
    block->slots = must_realloc(block->slots, capacity * sizeof *block->slots);
    block->bodies = must_realloc(block->bodies, capacity * sizeof *block->bodies);
    if (was_resident)
        return;
    TAILQ_INSERT_TAIL(&paging->resident, block, resident_entry);
    if (block->len > 0)
        read_slots(block);
}

uint64_t lane_attach_page(struct lane *lane, struct buffer *page)
{
    struct block *block = lane_block(lane, load_be64(page->data) / BLOCK_SLOTS);
    uint64_t end = 0;
    if (!block)
        return end;
    if (!block->slots)
        block_reserve(block, block->len);
    struct page_item item;
    for (struct reader r = {.rest = span_of_buffer(page).bytes}; page_next(&r, &item);) {
        uint32_t index = item.offset % BLOCK_SLOTS;
        end = item.offset + 1;
        if (index < block->len && block->slots[index].state != SLOT_GONE &&
            !block->bodies[index].buffer)
            block_attach_body(block, index, (struct span){page, item.message});
    }
    return end;
}

static void save_slots(const struct block *block, struct checkpoint *cp)
{
    uint8_t states[BLOCK_SLOTS];
    uint32_t sizes[BLOCK_SLOTS], returns[BLOCK_SLOTS], reasons[BLOCK_SLOTS];
    uint64_t expires_ms[BLOCK_SLOTS], due_ms[BLOCK_SLOTS];
    Pb__Block record = PB__BLOCK__INIT;
    record.states = pb_of_bytes((struct bytes){states, block->len});
    record.sizes = sizes;
    record.returns = returns;
    record.reasons = reasons;
    record.expires_ms = expires_ms;
    record.due_ms = due_ms;
    bool is_plain = true;
    for (size_t i = 0; i < block->len; i++) {
        const struct slot *slot = &block->slots[i];
        states[i] = slot->state;
        /* Each column ends at its last value that is not zero. */
        if ((sizes[i] = slot->state == SLOT_GONE ? 0 : slot->size))
            record.n_sizes = i + 1;
        is_plain &= !(slot->expires_ms | slot->due_ms | slot->returns | slot->reason);
    }
    for (size_t i = 0; !is_plain && i < block->len; i++) {
        struct slot slot = block->slots[i].state == SLOT_GONE ? (struct slot){} : block->slots[i];
        if ((returns[i] = slot.returns))
            record.n_returns = i + 1;
        if ((reasons[i] = slot.reason))
            record.n_reasons = i + 1;
        if ((expires_ms[i] = slot.expires_ms))
            record.n_expires_ms = i + 1;
        if ((due_ms[i] = slot.due_ms))
            record.n_due_ms = i + 1;
    }
    checkpoint_put_block(cp, block->lane->paging->space, block->lane->id, block->number, &record,
                         block->needs_sweep);
}

static void save_block(struct block *block, struct checkpoint *cp)
{
    const struct lane *lane = block->lane;
    save_slots(block, cp);
    for (uint32_t i = block->saved_len; i < block->len; i++) {
        struct body body = block->bodies[i];
        if (block->slots[i].state != SLOT_GONE)
            checkpoint_add_message(
                cp, lane->paging->space.group, lane->id, block->number * BLOCK_SLOTS + i,
                (struct span){body.buffer, {body.buffer->data + body.at, body.len}});
    }
    block->saved_len = block->len;
    block->dirty = block->needs_sweep = false;
}

void paging_save(struct paging *paging, struct checkpoint *cp)
{
    ARRAY_FOREACH (name, paging->emptied)
        checkpoint_delete_block(cp, paging->space, name->lane, name->number);
    arrfree(paging->emptied);
    struct block *block;
    TAILQ_FOREACH (block, &paging->resident, resident_entry)
        if (block->dirty)
            save_block(block, cp);
}

void paging_evict(struct paging *paging)
{
    for (struct block *block = TAILQ_FIRST(&paging->resident), *next; block; block = next) {
        next = TAILQ_NEXT(block, resident_entry);
        release_bodies(block, block->saved_len);
        if (!block->dirty)
            block_unload(block);
    }
}
