/* What falls due: expiring and delayed messages, ack timeouts, and unused queues. */
#include "broker/queue/queue.h"

enum {
    TIMER_COST = 32,
    /* Dead letters leave a lane of up to this many blocks strictly by deadline. A longer one is not
     * in memory, so when it is behind, each block gives up all that is due in one visit. */
    MAX_ORDERED_BLOCKS = 128,
};

/* Acts on the messages whose deadline is at most `until_ms`, and returns how many there were. */
static uint32_t fire_block(struct shard *shard, struct block *block, uint64_t until_ms)
{
    struct lane *lane = block->lane;
    struct queue *q = queue_find(shard, lane_queue_id(lane->id));
    lane_find(lane, block->number * BLOCK_SLOTS);

    /* Decide first, because the block goes with its last message. */
    uint16_t due[BLOCK_SLOTS];
    uint32_t count = 0;
    uint64_t next_ms = UINT64_MAX;
    for (uint16_t i = 0; i < block->len; i++) {
        uint64_t deadline_ms = slot_deadline_ms(&block->slots[i]);
        if (deadline_ms > until_ms)
            next_ms = MIN(next_ms, deadline_ms);
        else if (deadline_ms)
            due[count++] = i;
    }
    timer_set(lane->timers, &block->timer, next_ms == UINT64_MAX ? 0 : next_ms);

    for (uint32_t i = 0; i < count; i++) {
        struct place p = {block, due[i]};
        struct slot *slot = place_slot(p);
        slot->due_ms = 0;
        if (slot->expires_ms && slot->expires_ms <= until_ms)
            queue_kill(q, p, DEATH_EXPIRED);
        else
            queue_make_ready(q, p);
    }
    queue_advance(q);
    return count;
}

/* The timer is not moved by acks, so it has to look at what is held by now. It also ends yielding.
 */
static void fire_consumer(struct shard *shard, struct consumer *c)
{
    const struct ledger_item *oldest = ledger_seek(&c->held, 0);
    uint64_t due_ms = oldest && c->timeout_ms ? oldest->extra + c->timeout_ms : 0;
    queue_touch(c->queue);
    if (due_ms == 0 || due_ms > shard_now_ms(shard)) {
        timer_set(&shard->timers, &c->timer, due_ms);
        if (c->yields)
            consumer_yield(c, c->yields - 1);
        consumer_set_credit(c, c->credit, c->advance);
        return;
    }
    machine_emit(&shard->machine, c->node, PB__EVENT_KIND__TIMED_OUT, c->id, c->timeout_ms, 0);
    /* The messages are to be requeued, which an auto-delete queue would not live to do. */
    struct queue *q = c->queue;
    bool auto_delete = q->settings.auto_delete;
    q->settings.auto_delete = false;
    consumer_release(c, UINT64_MAX);
    q->settings.auto_delete = auto_delete;
}

/* Returns how many messages it has dropped one by one. */
static uint32_t fire_queue(struct shard *shard, struct queue *q)
{
    if (!q->settings.is_stream) {
        queue_delete(q);
        return 0;
    }
    timer_set(&shard->timers, &q->timer, 0);
    return shard->timer_budget - (uint32_t)queue_advance_within(q, shard->timer_budget);
}

static struct timer *next_timer(const struct shard *shard)
{
    struct heap_node *first = heap_first(&shard->timers);
    struct heap_node *letter =
        arrlenu(shard->letters) < MAX_LETTERS ? heap_first(&shard->letter_timers) : nullptr;
    if (letter && (!first || letter->key[0] <= first->key[0]))
        first = letter;
    return first ? CONTAINER_OF(first, struct timer, node) : nullptr;
}

uint64_t shard_deadline_ms(const struct shard *shard)
{
    if (shard_is_adjusting(shard))
        return shard_now_ms(shard);
    const struct timer *next = next_timer(shard);
    return next ? timer_due_ms(next) : 0;
}

void timers_run(struct shard *shard)
{
    uint64_t now_ms = shard_now_ms(shard);
    for (struct timer *timer;
         shard->timer_budget > 0 && (timer = next_timer(shard)) && timer_due_ms(timer) <= now_ms;) {
        uint32_t cost = TIMER_COST;
        if (timer->kind == TIMER_BLOCK) {
            struct block *block = CONTAINER_OF(timer, struct block, timer);
            bool ordered = block->lane->timers == &shard->letter_timers &&
                           (arrlenu(block->lane->blocks) <= MAX_ORDERED_BLOCKS);
            cost += fire_block(shard, block, ordered ? timer_due_ms(timer) : now_ms);
        } else if (timer->kind == TIMER_CONSUMER) {
            fire_consumer(shard, CONTAINER_OF(timer, struct consumer, timer));
        } else {
            cost += fire_queue(shard, CONTAINER_OF(timer, struct queue, timer));
        }
        shard->timer_budget -= MIN(cost, shard->timer_budget);
    }
    amendments_run(shard);
}
