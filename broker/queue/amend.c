/* Changing the settings of a live queue, when its policy changes. */
#include "broker/queue/queue.h"

static void replace_text(ProtobufCBinaryData *field, ProtobufCBinaryData text)
{
    free(field->data);
    *field = settings_copy_text(text);
}

static void amend_dead_lettering(struct queue *q, const Pb__QueueSettings *new)
{
    /* Otherwise the old exchange stays, for the letters that are already leaving. */
    if (new->dead_letters) {
        replace_text(&q->settings.dead_letter_exchange, new->dead_letter_exchange);
        replace_text(&q->settings.dead_letter_key, new->dead_letter_key);
        q->settings.has_dead_letter_key = new->has_dead_letter_key;
    }
    q->settings.dead_letters = new->dead_letters;

    struct heap *timers = queue_lane_timers(q);
    for (uint32_t priority = 0; priority <= q->settings.max_priority; priority++) {
        struct lane *lane = q->lanes[priority];
        if (!lane || lane->timers == timers)
            continue;
        ARRAY_FOREACH (block, lane->blocks) {
            heap_remove(lane->timers, &(*block)->timer.node);
            timer_set(timers, &(*block)->timer, timer_due_ms(&(*block)->timer));
        }
        lane->timers = timers;
    }
}

static void amend_consumer_timeout(struct queue *q, int64_t timeout_ms)
{
    q->settings.consumer_timeout_ms = timeout_ms;
    struct consumer *c;
    TAILQ_FOREACH (c, &q->consumers, queue_entry) {
        if (!c->has_queue_timeout)
            continue;
        c->timeout_ms = (uint64_t)MAX(timeout_ms, 0);
        const struct ledger_item *oldest = ledger_seek(&c->held, 0);
        if (oldest && !c->yields)
            timer_set(&q->shard->timers, &c->timer,
                      c->timeout_ms ? oldest->extra + c->timeout_ms : 0);
    }
}

void queue_amend(struct queue *q, const Pb__QueueSettings *new)
{
    Pb__QueueSettings *s = &q->settings;
    queue_touch(q);
    amend_dead_lettering(q, new);
    if (s->consumer_timeout_ms != new->consumer_timeout_ms)
        amend_consumer_timeout(q, new->consumer_timeout_ms);
    if (s->expires_ms != new->expires_ms) {
        s->expires_ms = new->expires_ms;
        timer_set(&q->shard->timers, &q->timer, 0);
        queue_mark_used(q);
    }
    if (s->max_age_ms != new->max_age_ms) {
        s->max_age_ms = new->max_age_ms;
        timer_set(&q->shard->timers, &q->timer, 0);
    }
    s->message_ttl_ms = new->message_ttl_ms;
    s->max_length = new->max_length;
    s->max_bytes = new->max_bytes;
    s->overflow = new->overflow;
    s->delivery_limit = new->delivery_limit;
    s->retry = new->retry;
    s->retry_min_ms = new->retry_min_ms;
    s->retry_max_ms = new->retry_max_ms;
    if (q->totals.counts[SLOT_READY] + q->totals.counts[SLOT_PARKED] > 0)
        heap_update(&q->shard->adjusting, &q->adjusting);
}

static bool dead_letter_alike(const Pb__QueueSettings *a, const Pb__QueueSettings *b)
{
    if (!a->dead_letters || !b->dead_letters)
        return a->dead_letters == b->dead_letters;
    return a->has_dead_letter_key == b->has_dead_letter_key &&
           bytes_equal(bytes_of_pb(a->dead_letter_exchange),
                       bytes_of_pb(b->dead_letter_exchange)) &&
           bytes_equal(bytes_of_pb(a->dead_letter_key), bytes_of_pb(b->dead_letter_key));
}

bool shard_needs_amending(struct shard *shard, const Pb__QueueSettings *new)
{
    const struct queue *q = queue_find_live(shard, new->id);
    const Pb__QueueSettings *s = q ? &q->settings : new;
    return !dead_letter_alike(s, new) || s->consumer_timeout_ms != new->consumer_timeout_ms ||
           s->expires_ms != new->expires_ms || s->message_ttl_ms != new->message_ttl_ms ||
           s->max_length != new->max_length || s->max_bytes != new->max_bytes ||
           s->overflow != new->overflow || s->delivery_limit != new->delivery_limit ||
           s->retry != new->retry || s->retry_min_ms != new->retry_min_ms ||
           s->retry_max_ms != new->retry_max_ms || s->max_age_ms != new->max_age_ms;
}

void amendments_run(struct shard *shard)
{
    while (shard->timer_budget > 0 && shard_is_adjusting(shard)) {
        struct queue *q = CONTAINER_OF(heap_first(&shard->adjusting), struct queue, adjusting);
        shard->timer_budget = (uint32_t)queue_advance_within(q, shard->timer_budget);
        if (shard->timer_budget > 0)
            heap_remove(&shard->adjusting, &q->adjusting);
    }
}

bool shard_is_adjusting(const struct shard *shard)
{
    return heap_first(&shard->adjusting) != nullptr;
}

uint64_t shard_policy_version(const struct shard *shard)
{
    return shard->policy_version;
}
