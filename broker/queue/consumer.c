/* Consumers: whose turn it is, and what each one holds. */
#include "broker/queue/stream.h"

/* More than a consumer needs that acks as it goes. */
enum { MAX_IDLE_CAPACITY = 32 * 1024 };

struct consumer *consumer_new(struct queue *q, uint64_t id, uint32_t node)
{
    struct consumer *c = NEW(struct consumer);
    c->id = id;
    c->node = node;
    c->queue = q;
    c->timer = (struct timer){.node.key = {0, id, UINT64_MAX - 1}, .kind = TIMER_CONSUMER};
    TAILQ_INSERT_TAIL(&q->consumers, c, queue_entry);
    HASH_ADD(hh, q->shard->consumers, id, sizeof c->id, c);
    return c;
}

struct consumer *consumer_find(struct shard *shard, uint64_t id)
{
    struct consumer *c = id_cache_find(&shard->consumer_cache, id);
    if (c)
        return c;
    HASH_FIND(hh, shard->consumers, &id, sizeof id, c);
    if (c)
        id_cache_note(&shard->consumer_cache, id, c, HASH_COUNT(shard->consumers));
    return c;
}

void consumer_free(struct consumer *c)
{
    struct queue *q = c->queue;
    feed_unmark(c);
    heap_remove(&q->takers, &c->turn);
    heap_remove(&q->shard->timers, &c->timer.node);
    TAILQ_REMOVE(&q->consumers, c, queue_entry);
    HASH_DEL(q->shard->consumers, c);
    id_cache_forget(&q->shard->consumer_cache, c->id);
    ledger_free(&c->held);
    if (c->reader)
        protobuf_free(c->reader->request);
    free(c->reader);
    free(c);
}

static void update_turn(struct consumer *c)
{
    struct queue *q = c->queue;
    uint64_t limit = c->credit + (q->subscriber_count == 1 ? c->advance : 0);
    if (c->subscribed && c->next_number < limit && !c->yields && !c->reader &&
        (!q->settings.single_active_consumer || q->first_subscriber == c))
        heap_update(&q->takers, &c->turn);
    else
        heap_remove(&q->takers, &c->turn);
}

void consumer_subscribe(struct consumer *c, int32_t priority, uint64_t turn)
{
    struct queue *q = c->queue;
    c->subscribed = true;
    c->priority = priority;
    c->turn.key[0] = (uint64_t)((int64_t)INT32_MAX - priority);
    c->turn.key[1] = turn;
    if (q->subscriber_count++ == 0)
        q->first_subscriber = c;
    update_turn(q->first_subscriber);
    update_turn(c);
}

void consumer_yield(struct consumer *c, uint32_t periods)
{
    enum { YIELD_MS = 50 };
    const struct queue *q = c->queue;
    const struct consumer *first = q->first_subscriber;
    c->yields = first && first->advance > 0 && first->next_number > first->credit ? periods : 0;
    if (c->yields)
        timer_set(&q->shard->timers, &c->timer, shard_now_ms(q->shard) + YIELD_MS);
}

void consumer_suspend(struct consumer *c)
{
    c->credit = c->advance = 0;
    update_turn(c);
}

void consumer_set_credit(struct consumer *c, uint64_t credit, uint64_t advance)
{
    c->advance = advance;
    c->credit = credit;
    update_turn(c);
    queue_advance(c->queue);
}

void consumer_give(struct consumer *c, struct place p)
{
    struct queue *q = c->queue;
    uint64_t now_ms = shard_now_ms(q->shard);
    place_set_state(p, SLOT_HELD);
    ledger_append(&c->held,
                  (struct ledger_item){c->next_number++, p.block->lane, place_offset(p), now_ms});
    if (c->timeout_ms && !timer_due_ms(&c->timer))
        timer_set(&q->shard->timers, &c->timer, now_ms + c->timeout_ms);
    c->turn.key[1] = q->next_turn++;
    if (q->subscriber_count > 1 || c->next_number >= c->credit)
        update_turn(c);
    feed_mark(c);
}

static struct place take_held(struct consumer *c, struct ledger_item *item)
{
    struct place p = lane_find(item->owner, item->value);
    ledger_remove(&c->held, item);
    return p;
}

static void return_unseen(struct consumer *c, struct ledger_item *item)
{
    if (item->key < c->purged_before)
        place_set_state(take_held(c, item), SLOT_GONE);
    else
        queue_make_ready(c->queue, take_held(c, item));
}

void consumer_drop(struct consumer *c)
{
    LEDGER_FOREACH (item, &c->held, 0)
        place_set_state(take_held(c, item), SLOT_GONE);
    consumer_free(c);
}

/* A consumer that takes no more lives only as long as it holds something. */
static void finish_change(struct consumer *c)
{
    struct queue *q = c->queue;
    if (c->held.count == 0 && c->held.capacity > MAX_IDLE_CAPACITY)
        ledger_free(&c->held);
    if (!c->subscribed && c->held.count == 0)
        consumer_free(c);
    queue_advance(q);
}

void consumer_settle(struct consumer *c, uint64_t first, uint64_t last, enum settlement how)
{
    LEDGER_FOREACH (item, &c->held, first) {
        if (item->key > last)
            break;
        struct place p = take_held(c, item);
        if (how == SETTLE_ACK)
            place_set_state(p, SLOT_GONE);
        else if (how == SETTLE_DISCARD)
            queue_kill(c->queue, p, DEATH_REJECTED);
        else
            queue_take_back(c->queue, p, how);
    }
    finish_change(c);
}

void consumer_recall(struct consumer *c, uint64_t from)
{
    consumer_suspend(c);
    LEDGER_FOREACH (item, &c->held, from)
        return_unseen(c, item);
    finish_change(c);
}

/* Returns whether that was the last subscriber of an auto-delete queue. */
static bool unsubscribe(struct consumer *c)
{
    struct queue *q = c->queue;
    if (!c->subscribed)
        return false;
    c->subscribed = false;
    q->subscriber_count--;
    update_turn(c);
    if (q->first_subscriber == c) {
        struct consumer *next = q->subscriber_count ? c : nullptr;
        while (next && !next->subscribed)
            next = TAILQ_NEXT(next, queue_entry);
        q->first_subscriber = next;
    }
    if (q->first_subscriber)
        update_turn(q->first_subscriber);
    if (c->reader)
        stream_hand_over(c);
    queue_mark_used(q);
    return q->subscriber_count == 0 && q->settings.auto_delete;
}

bool consumer_cancel(struct consumer *c)
{
    bool was_last = unsubscribe(c);
    if (was_last)
        queue_delete(c->queue);
    else
        finish_change(c);
    return was_last;
}

bool consumer_release(struct consumer *c, uint64_t seen_before)
{
    struct queue *q = c->queue;
    if (unsubscribe(c)) {
        consumer_drop(c);
        queue_delete(q);
        return true;
    }
    LEDGER_FOREACH (item, &c->held, 0) {
        if (item->key < seen_before)
            queue_take_back(q, take_held(c, item), SETTLE_FAILED);
        else
            return_unseen(c, item);
    }
    finish_change(c);
    return false;
}
