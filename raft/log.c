#include "raft/log.h"

#include "proto/containers.h"

enum { MIN_CAPACITY = 16 };

static struct raft_log_slot *slot_at(const struct raft_log *log, uint64_t index)
{
    INVARIANT(index > log->base.index && index <= log->last);
    return &log->ring[index & (log->capacity - 1)];
}

static void resize(struct raft_log *log, size_t capacity)
{
    struct raft_log_slot *ring = must_calloc(capacity, sizeof(*ring));
    for (uint64_t index = log->base.index + 1; index <= log->last; index++)
        ring[index & (capacity - 1)] = *slot_at(log, index);
    free(log->ring);
    log->ring = ring;
    log->capacity = capacity;
}

void raft_log_init(struct raft_log *log, const struct raft_snapshot *base,
                   void (*release)(void *data))
{
    *log = (struct raft_log){.base = *base, .last = base->index, .release = release};
    resize(log, MIN_CAPACITY);
}

void raft_log_destroy(struct raft_log *log)
{
    raft_log_truncate(log, log->base.index);
    free(log->ring);
    arrfree(log->config_indexes);
}

void raft_log_append(struct raft_log *log, struct raft_entry entry)
{
    if (log->last - log->base.index == log->capacity)
        resize(log, 2 * log->capacity);

    uint64_t bytes_through = raft_log_bytes_through(log, log->last) + entry.size;
    log->last++;
    *slot_at(log, log->last) = (struct raft_log_slot){entry, bytes_through};
    if (entry.kind == RAFT_CONFIG)
        arrput(log->config_indexes, log->last);
}

void raft_log_discard(const struct raft_log *log, const struct raft_entry *entry)
{
    if (entry->data)
        log->release(entry->data);
    free(entry->config);
}

void raft_log_truncate(struct raft_log *log, uint64_t index)
{
    INVARIANT(index >= log->base.index);
    for (; log->last > index; log->last--) {
        const struct raft_entry *entry = raft_log_entry(log, log->last);
        if (entry->kind == RAFT_CONFIG)
            (void)arrpop(log->config_indexes);
        raft_log_discard(log, entry);
    }
}

void raft_log_compact(struct raft_log *log, uint64_t index)
{
    size_t held = log->last - log->base.index;
    for (; log->base.index < index; log->base.index++) {
        const struct raft_log_slot *slot = slot_at(log, log->base.index + 1);
        if (slot->entry.kind == RAFT_CONFIG) {
            log->base.config = *slot->entry.config;
            arrdel(log->config_indexes, 0);
        }
        log->base.term = slot->entry.term;
        log->base_bytes = slot->bytes_through;
        raft_log_discard(log, &slot->entry);
    }
    /* Judged by the length before, so a ring that refills between checkpoints keeps its size. */
    if (log->capacity > MIN_CAPACITY && held < log->capacity / 4)
        resize(log, log->capacity / 2);
}

void raft_log_reset(struct raft_log *log, const struct raft_snapshot *base)
{
    raft_log_truncate(log, log->base.index);
    log->base = *base;
    log->last = base->index;
}

struct raft_entry *raft_log_entry(const struct raft_log *log, uint64_t index)
{
    return &slot_at(log, index)->entry;
}

uint64_t raft_log_term(const struct raft_log *log, uint64_t index)
{
    return index == log->base.index ? log->base.term : slot_at(log, index)->entry.term;
}

uint64_t raft_log_bytes_through(const struct raft_log *log, uint64_t index)
{
    return index == log->base.index ? log->base_bytes : slot_at(log, index)->bytes_through;
}

const struct raft_config *raft_log_config_at(const struct raft_log *log, uint64_t index)
{
    for (size_t i = arrlenu(log->config_indexes); i-- > 0;)
        if (log->config_indexes[i] <= index)
            return raft_log_entry(log, log->config_indexes[i])->config;
    return &log->base.config;
}

uint64_t raft_log_config_index(const struct raft_log *log)
{
    return arrlenu(log->config_indexes) ? arrlast(log->config_indexes) : log->base.index;
}

bool raft_log_has(const struct raft_log *log, uint64_t index, uint64_t term)
{
    return index >= log->base.index && index <= log->last && raft_log_term(log, index) == term;
}

uint64_t raft_log_possible_match(const struct raft_log *log, uint64_t index, uint64_t term)
{
    if (index < log->base.index)
        return index;
    if (log->base.index > 0 && log->base.term > term)
        return log->base.index - 1;

    /* Terms never fall along a log, so the other log has none above `term` before `index`. */
    uint64_t low = log->base.index, high = MIN(index, log->last);
    while (low < high) {
        uint64_t middle = high - (high - low) / 2;
        if (raft_log_term(log, middle) <= term)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}
