/* A queue's messages: taking them in, handing them out, and its limits. */
#include "broker/queue/stream.h"

#include <stdckdint.h>

ProtobufCBinaryData settings_copy_text(ProtobufCBinaryData text)
{
    return text.len ? pb_of_bytes(bytes_copy(bytes_of_pb(text))) : (ProtobufCBinaryData){};
}

struct queue *queue_new(struct shard *shard, const Pb__QueueSettings *settings)
{
    struct queue *q = NEW(struct queue);
    q->settings = *settings;
    q->settings.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&pb__queue_settings__descriptor);
    q->settings.name = settings_copy_text(settings->name);
    q->settings.dead_letter_exchange = settings_copy_text(settings->dead_letter_exchange);
    q->settings.dead_letter_key = settings_copy_text(settings->dead_letter_key);
    q->shard = shard;
    q->lanes = must_calloc(settings->max_priority + 1, sizeof(struct lane *));
    q->timer = (struct timer){.node.key = {0, settings->id, UINT64_MAX}, .kind = TIMER_QUEUE};
    q->dying.key[0] = q->adjusting.key[0] = settings->id;
    TAILQ_INIT(&q->consumers);
    HASH_ADD(hh, shard->queues, settings.id, sizeof q->settings.id, q);
    return q;
}

struct queue *queue_find(struct shard *shard, uint64_t id)
{
    struct queue *q = id_cache_find(&shard->queue_cache, id);
    if (q)
        return q;
    HASH_FIND(hh, shard->queues, &id, sizeof id, q);
    if (q)
        id_cache_note(&shard->queue_cache, id, q, HASH_COUNT(shard->queues));
    return q;
}

struct queue *queue_find_live(struct shard *shard, uint64_t id)
{
    struct queue *q = queue_find(shard, id);
    return q && !q->deleted ? q : nullptr;
}

void queue_free(struct queue *q)
{
    struct shard *shard = q->shard;
    while (!TAILQ_EMPTY(&q->consumers))
        consumer_free(TAILQ_FIRST(&q->consumers));
    for (uint32_t priority = 0; priority <= q->settings.max_priority; priority++)
        if (q->lanes[priority])
            lane_free(q->lanes[priority]);
    heap_remove(&shard->timers, &q->timer.node);
    heap_remove(&shard->dying, &q->dying);
    heap_remove(&shard->adjusting, &q->adjusting);
    if (q->dirty)
        TAILQ_REMOVE(&shard->dirty, q, dirty_entry);
    HASH_DEL(shard->queues, q);
    id_cache_forget(&shard->queue_cache, q->settings.id);
    dedup_free(&q->dedup);
    ARRAY_FOREACH (position, q->positions)
        bytes_free(position->name);
    arrfree(q->positions);
    arrfree(q->takers.nodes);
    free(q->settings.name.data);
    free(q->settings.dead_letter_exchange.data);
    free(q->settings.dead_letter_key.data);
    free(q->lanes);
    free(q);
}

void queue_delete(struct queue *q)
{
    struct shard *shard = q->shard;
    for (struct consumer *c; (c = TAILQ_FIRST(&q->consumers));) {
        machine_emit(&shard->machine, c->node, PB__EVENT_KIND__GONE, c->id, 0, 0);
        consumer_drop(c);
    }
    q->deleted = true;
    timer_set(&shard->timers, &q->timer, 0);
    arrput(shard->deleted, q->settings.id);
    queue_purge(q);
    queue_reap(q);
}

void queue_reap(struct queue *q)
{
    struct shard *shard = q->shard;
    uint64_t id = q->settings.id;
    if (!q->deleted || q->totals.counts[SLOT_DYING] + q->totals.counts[SLOT_HELD] > 0)
        return;
    if (q->saved)
        arrput(shard->stale_records, ((struct record_key){RECORD_QUEUE, id, 0}));
    dedup_list_records(&q->dedup, (struct record_key){RECORD_DEDUP, id, 0}, &shard->stale_records);
    queue_free(q);
}

struct lane *queue_lane(struct queue *q, uint32_t priority)
{
    struct shard *shard = q->shard;
    if (!q->lanes[priority]) {
        q->lanes[priority] = lane_new(lane_id(q->settings.id, (uint8_t)priority), &shard->paging,
                                      &q->totals, queue_lane_timers(q));
        q->lanes[priority]->is_gapless = q->settings.is_stream;
    }
    return q->lanes[priority];
}

void queue_mark_used(struct queue *q)
{
    if (q->settings.expires_ms < 0)
        return;
    queue_touch(q);
    timer_set(&q->shard->timers, &q->timer,
              q->subscriber_count ? 0 : shard_now_ms(q->shard) + (uint64_t)q->settings.expires_ms);
}

static void note_dying(struct queue *q)
{
    heap_update(&q->shard->dying, &q->dying);
    letters_post(q->shard);
}

void queue_kill(struct queue *q, struct place p, enum death reason)
{
    if (!q->settings.dead_letters) {
        place_set_state(p, SLOT_GONE);
        return;
    }
    place_slot(p)->reason = reason;
    place_set_state(p, SLOT_DYING);
    note_dying(q);
}

void queue_make_ready(struct queue *q, struct place p)
{
    q->top_ready = MAX(q->top_ready, lane_priority(p.block->lane->id));
    place_set_state(p, SLOT_READY);
}

struct place queue_first(struct queue *q, enum slot_state state)
{
    uint32_t priority = q->settings.max_priority;
    while (!q->lanes[priority] || q->lanes[priority]->counts[state] == 0)
        priority--;
    return lane_first(q->lanes[priority], state);
}

static inline struct place first_ready(struct queue *q)
{
    while (!q->lanes[q->top_ready] || q->lanes[q->top_ready]->counts[SLOT_READY] == 0)
        q->top_ready--;
    return lane_first(q->lanes[q->top_ready], SLOT_READY);
}

bool queue_peek(struct queue *q, struct place *out)
{
    while (q->totals.counts[SLOT_READY] > 0) {
        *out = first_ready(q);
        /* At its very deadline a message can still go to a consumer: that is what TTL 0 means. */
        uint64_t expires_ms = place_slot(*out)->expires_ms;
        if (expires_ms == 0 || expires_ms >= shard_now_ms(q->shard))
            return true;
        queue_kill(q, *out, DEATH_EXPIRED);
    }
    return false;
}

static inline bool exceeds_limits(const struct queue *q, uint64_t more_messages,
                                  uint64_t more_bytes)
{
    /* No limit is -1, which is the highest number here. */
    return q->totals.counts[SLOT_READY] + more_messages > (uint64_t)q->settings.max_length ||
           q->totals.ready_bytes + more_bytes > (uint64_t)q->settings.max_bytes;
}

/* One that could never fit is let into the empty queue, as it may not be lost. */
static bool admit_parked(struct queue *q)
{
    struct place p = queue_first(q, SLOT_PARKED);
    if (q->settings.overflow != PB__OVERFLOW__DROP_HEAD && q->totals.counts[SLOT_READY] > 0 &&
        exceeds_limits(q, 1, place_slot(p)->size))
        return false;
    queue_make_ready(q, p);
    return true;
}

uint64_t queue_advance_within(struct queue *q, uint64_t steps)
{
    queue_touch(q);
    if (q->settings.is_stream)
        return stream_trim(q, steps);
    for (;; steps--) {
        struct place p;
        while (heap_first(&q->takers) && queue_peek(q, &p))
            consumer_give(CONTAINER_OF(heap_first(&q->takers), struct consumer, turn), p);
        if (q->totals.counts[SLOT_PARKED] == 0 || steps == 0 || !admit_parked(q))
            break;
    }
    for (; q->settings.overflow == PB__OVERFLOW__DROP_HEAD && exceeds_limits(q, 0, 0) && steps > 0;
         steps--)
        queue_kill(q, first_ready(q), DEATH_MAXLEN);
    return steps;
}

/* A new limit can be millions of messages away, which is too far for one entry. */
void queue_advance(struct queue *q)
{
    queue_advance_within(q, q->adjusting.position ? 1 : UINT64_MAX);
}

static bool is_duplicate(struct queue *q, const struct publish_traits *traits)
{
    uint64_t now_ms = shard_now_ms(q->shard), ttl_ms = (uint64_t)q->settings.dedup_ttl_ms;
    if (ttl_ms <= now_ms)
        dedup_expire(&q->dedup, now_ms - ttl_ms);
    return dedup_contains(&q->dedup, traits->dedup_digest);
}

static uint64_t expiry_ms(const struct queue *q, const struct publish_traits *traits)
{
    if (q->settings.delays)
        return shard_now_ms(q->shard) + traits->delay_ms;
    uint64_t ttl_ms = (uint64_t)q->settings.message_ttl_ms;
    if (traits->flags & PUBLISH_TTL)
        ttl_ms = MIN(ttl_ms, traits->ttl_ms);
    return ttl_ms == UINT64_MAX ? 0 : shard_now_ms(q->shard) + ttl_ms;
}

/* Delayed messages have no order but their deadlines, so their lanes serve as a timing wheel: those
 * that fall due together share blocks and pages, and few of these are needed at any one time. */
static uint32_t lane_for_delay(const struct queue *q, uint64_t delay_ms)
{
    enum { SPOKE_BITS = 6, WHEELS = 4 };
    uint32_t scale = 63 - (uint32_t)__builtin_clzll(delay_ms | 1 << SPOKE_BITS) - SPOKE_BITS;
    uint64_t spoke = (shard_now_ms(q->shard) + delay_ms) >> scale;
    return (scale % WHEELS) << SPOKE_BITS | (uint32_t)(spoke % (1 << SPOKE_BITS));
}

/* The state in which a message enters, or SLOT_GONE if it does not. */
static enum slot_state admission(const struct queue *q, const struct publish *publish)
{
    if (q->settings.overflow == PB__OVERFLOW__DROP_HEAD ||
        (!exceeds_limits(q, 1, publish->body_size) && q->totals.counts[SLOT_PARKED] == 0))
        return SLOT_READY;
    if (q->settings.overflow == PB__OVERFLOW__REJECT_PUBLISH_DLX && q->settings.dead_letters)
        return SLOT_DYING;
    /* A dead letter has no publisher to hand it back to. */
    return publish->traits.flags & PUBLISH_LETTER ? SLOT_PARKED : SLOT_GONE;
}

static enum slot_state restored_state(const struct queue *q, const struct publish *publish)
{
    const struct message_past *past = &publish->traits.past;
    if (past->death && past->death <= DEATH_DELIVERY_LIMIT && q->settings.dead_letters)
        return SLOT_DYING;
    if (past->due_ms)
        return SLOT_WAITING;
    return admission(q, publish) == SLOT_READY ? SLOT_READY : SLOT_PARKED;
}

static void append(struct queue *q, uint32_t priority, struct slot slot,
                   const struct publish *publish, struct buffer *buffer)
{
    if (q->settings.is_stream)
        stream_append(q, publish, buffer);
    else
        lane_append(queue_lane(q, priority), slot, (struct span){buffer, publish->message});
}

static void restore(struct queue *q, const struct publish *publish, struct buffer *buffer)
{
    const struct publish_traits *traits = &publish->traits;
    uint64_t now_ms = shard_now_ms(q->shard);
    enum slot_state state = restored_state(q, publish);
    struct slot slot = {.expires_ms = traits->past.expires_ms ? traits->past.expires_ms
                                                              : expiry_ms(q, traits),
                        .due_ms = state == SLOT_WAITING ? traits->past.due_ms : 0,
                        .size = publish->body_size,
                        .returns = MIN(traits->past.returns, MAX_RETURNS),
                        .state = state,
                        .reason = state == SLOT_DYING ? traits->past.death : 0};
    uint32_t priority = q->settings.delays
                            ? lane_for_delay(q, MAX(slot.expires_ms, now_ms) - now_ms)
                            : MIN(traits->priority, q->settings.max_priority);
    append(q, priority, slot, publish, buffer);
    if ((traits->flags & PUBLISH_DEDUP) && q->settings.dedup_size > 0 && !is_duplicate(q, traits))
        dedup_add(&q->dedup, traits->dedup_digest, now_ms, (uint64_t)q->settings.dedup_size);
    if (state == SLOT_DYING)
        note_dying(q);
    q->top_ready = MAX(q->top_ready, priority);
    queue_advance(q);
}

bool queue_publish(struct queue *q, const struct publish *publish, struct buffer *buffer)
{
    const struct publish_traits *traits = &publish->traits;
    bool deduplicates = (traits->flags & PUBLISH_DEDUP) && q->settings.dedup_size > 0;
    queue_touch(q);
    if (traits->flags & PUBLISH_RESTORED) {
        restore(q, publish, buffer);
        return true;
    }
    if (deduplicates && is_duplicate(q, traits))
        return true;
    enum slot_state state = admission(q, publish);
    if (state == SLOT_GONE)
        return false;

    uint32_t priority = q->settings.delays ? lane_for_delay(q, traits->delay_ms)
                                           : MIN(traits->priority, q->settings.max_priority);
    struct slot slot = {.expires_ms = expiry_ms(q, traits),
                        .size = publish->body_size,
                        .state = state,
                        .reason = state == SLOT_DYING ? DEATH_MAXLEN : 0};
    append(q, priority, slot, publish, buffer);
    if (state == SLOT_DYING) {
        note_dying(q);
        return false;
    }
    if (deduplicates)
        dedup_add(&q->dedup, traits->dedup_digest, shard_now_ms(q->shard),
                  (uint64_t)q->settings.dedup_size);
    q->top_ready = MAX(q->top_ready, priority);
    queue_advance(q);
    return true;
}

static uint64_t retry_delay_ms(const Pb__QueueSettings *settings, enum settlement how,
                               uint32_t returns)
{
    if (!(settings->retry & (how == SETTLE_FAILED ? PB__RETRY__FAILED : PB__RETRY__RETURNED)))
        return 0;
    uint64_t delay_ms;
    if (ckd_mul(&delay_ms, settings->retry_min_ms, returns))
        delay_ms = UINT64_MAX;
    return MIN(MIN(delay_ms, (uint64_t)settings->retry_max_ms), (uint64_t)INT64_MAX);
}

void queue_take_back(struct queue *q, struct place p, enum settlement how)
{
    struct slot *slot = place_slot(p);
    slot->returns = MIN(slot->returns + 1, MAX_RETURNS);
    uint64_t delay_ms = retry_delay_ms(&q->settings, how, slot->returns);
    if (q->settings.delivery_limit >= 0 && slot->returns > q->settings.delivery_limit) {
        queue_kill(q, p, DEATH_DELIVERY_LIMIT);
    } else if (delay_ms > 0) {
        slot->due_ms = shard_now_ms(q->shard) + delay_ms;
        place_set_state(p, SLOT_WAITING);
    } else {
        queue_make_ready(q, p);
    }
}

void queue_purge(struct queue *q)
{
    queue_touch(q);
    for (uint32_t priority = 0; priority <= q->settings.max_priority; priority++)
        if (q->lanes[priority])
            lane_purge(q->lanes[priority]);
    q->totals.ready_bytes = 0;
    struct consumer *c;
    TAILQ_FOREACH (c, &q->consumers, queue_entry)
        c->purged_before = c->next_number;
}
