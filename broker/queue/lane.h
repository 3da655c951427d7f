/* broker/queue/lane.h: the messages of one priority of one queue, by offset.
 *
 * A message keeps its offset for life and only changes state, so one that is requeued keeps its
 * place. Offsets are cut into blocks. A block's counts and deadline stay in memory; its slots are
 * read back when they are needed, and its bodies only by a replica that has to deliver them.
 * What is in memory never changes a decision. */
#pragma once
#include "broker/queue/heap.h"
#include "broker/store/checkpoint.h"
#include "proto/page.h"

/* The values are stored on disk. */
enum slot_state {
    SLOT_GONE = 0,
    SLOT_READY = 1,
    SLOT_HELD = 2,    /* By a consumer, or on its way out as a dead letter. */
    SLOT_WAITING = 3, /* For its retry delay to pass. */
    SLOT_DYING = 4,   /* For room among the shard's dead letters. */
    SLOT_PARKED = 5,  /* A dead letter that has arrived, waiting for room in a full queue. */
    SLOT_STATES
};

enum { MAX_RETURNS = (1 << 24) - 1 };

struct slot {
    uint64_t expires_ms; /* 0: never. */
    uint64_t due_ms;     /* While SLOT_WAITING. In a stream, when it arrived. */
    uint32_t size;       /* Of the body. In a stream, of the whole message. */
    unsigned returns : 24, state : 4, reason : 4;
};

struct body {
    struct buffer *buffer; /* nullptr unless in memory. */
    uint32_t at, len;
};

enum timer_kind { TIMER_BLOCK, TIMER_CONSUMER, TIMER_QUEUE };

/* Its key is when it is due, and then what it belongs to. */
struct timer {
    struct heap_node node;
    enum timer_kind kind;
};

struct block {
    struct lane *lane;
    uint64_t number;
    uint16_t counts[SLOT_STATES];
    uint16_t len;       /* Slots in use. */
    struct timer timer; /* Due no later than any of its messages. */

    struct slot *slots; /* nullptr unless resident. */
    struct body *bodies;
    uint16_t capacity;
    uint16_t saved_len; /* Slots that a checkpoint has taken. */
    bool dirty, needs_sweep;
    TAILQ_ENTRY(block) resident_entry;
};

struct block_name {
    uint64_t lane, number;
};

/* What the lanes of a shard share. */
struct paging {
    struct keyspace space;
    size_t *resident_bytes; /* The whole node's. */
    TAILQ_HEAD(, block) resident;
    struct block_name *emptied; /* To delete at the next checkpoint. */
    /* With many queues most blocks hold one message, for a moment. These are small ones that are
     * done with, and still in the processor's cache. */
    struct block **spares;
};

/* What the lanes of a queue share. */
struct totals {
    uint64_t counts[SLOT_STATES]; /* SLOT_GONE is not counted. */
    uint64_t ready_bytes;
};

struct lane {
    uint64_t id; /* The queue's id, then eight bits of priority. */
    struct paging *paging;
    struct totals *totals;
    struct heap *timers;
    struct block **blocks; /* Those with a message left, in order. */
    uint64_t tail;
    bool is_gapless; /* It skips no offsets, so its last block stays until that is full. */
    uint64_t counts[SLOT_STATES];
    uint64_t cursors[SLOT_STATES]; /* No message below this offset is in that state. */
    struct block *recent;
    /* Feeding the first of these offsets starts a read at the second, unless that is 0. */
    uint64_t read_ahead_at, read_ahead_from;
};

/* A live message, in a resident block. Good until the message goes or a checkpoint ends. */
struct place {
    struct block *block;
    uint32_t index;
};

static inline uint64_t lane_id(uint64_t queue, uint8_t priority)
{
    return queue << 8 | priority;
}

static inline uint64_t lane_queue_id(uint64_t lane)
{
    return lane >> 8;
}

static inline uint8_t lane_priority(uint64_t lane)
{
    return (uint8_t)lane;
}

static inline struct slot *place_slot(struct place p)
{
    return &p.block->slots[p.index];
}

static inline uint64_t place_offset(struct place p)
{
    return p.block->number * BLOCK_SLOTS + p.index;
}

void timer_set(struct heap *timers, struct timer *timer, uint64_t due_ms);
/* 0 if it is not set. */
uint64_t timer_due_ms(const struct timer *timer);

struct lane *lane_new(uint64_t id, struct paging *paging, struct totals *totals,
                      struct heap *timers);
void lane_free(struct lane *lane);

/* For a lane that has never had a message. */
void lane_start_at(struct lane *lane, uint64_t offset);
/* Adds a message in the state that `slot` names. */
void lane_append(struct lane *lane, struct slot slot, struct span message);
/* The lowest message in a state. There must be one. */
struct place lane_first(struct lane *lane, enum slot_state state);
/* The message must be live. */
struct place lane_find(struct lane *lane, uint64_t offset);
/* nullptr if all its messages are gone. */
struct block *lane_block(struct lane *lane, uint64_t number);
/* The first with that number or a higher one, or nullptr. */
struct block *lane_block_from(const struct lane *lane, uint64_t number);
void place_set_state(struct place p, enum slot_state state);
/* When a message's state next changes by itself, or 0. */
uint64_t slot_deadline_ms(const struct slot *slot);
/* Drops the messages that no one holds, but for dead letters on their way out. */
void lane_purge(struct lane *lane);

/* lane_paging.c */
struct block *block_new(struct lane *lane, uint64_t number);
/* The same for one that is about to get its first message. */
struct block *block_begin(struct lane *lane, uint64_t number);
/* Does not take it out of its lane. */
void block_free(struct block *block);
/* Makes the block resident, with room for `len` slots. */
void block_reserve(struct block *block, size_t len);
/* Undoes that. Its slots must be stored, and it may have no body in memory. */
void block_unload(struct block *block);
void block_attach_body(struct block *block, uint32_t index, struct span message);
void block_release_body(struct block *block, uint32_t index);
/* Returns the offset after the page's last. */
uint64_t lane_attach_page(struct lane *lane, struct buffer *page);
void paging_free(struct paging *paging);
void paging_save(struct paging *paging, struct checkpoint *cp);
/* Drops from memory what is stored. No checkpoint may be under way. */
void paging_evict(struct paging *paging);
