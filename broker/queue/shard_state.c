/* A shard's records: saving them in a checkpoint, and loading them again. */
#include "broker/queue/stream.h"

enum { WORDS_PER_HELD = 4 };

static Pb__Lane *lane_record(const struct lane *lane)
{
    Pb__Lane *record = NEW(Pb__Lane);
    pb__lane__init(record);
    size_t count = arrlenu(lane->blocks);
    record->priority = lane_priority(lane->id);
    record->tail = lane->tail;
    record->n_block_numbers = record->n_block_deadlines_ms = count;
    record->n_block_counts = count * SLOT_STATES;
    record->block_numbers = must_calloc(count, sizeof(uint64_t));
    record->block_deadlines_ms = must_calloc(count, sizeof(uint64_t));
    record->block_counts = must_calloc(count * SLOT_STATES, sizeof(uint32_t));
    for (size_t i = 0; i < count; i++) {
        const struct block *block = lane->blocks[i];
        record->block_numbers[i] = block->number;
        record->block_deadlines_ms[i] = timer_due_ms(&block->timer);
        for (size_t state = 0; state < SLOT_STATES; state++)
            record->block_counts[i * SLOT_STATES + state] = block->counts[state];
    }
    return record;
}

static void load_lane(struct queue *q, const Pb__Lane *record)
{
    struct lane *lane = queue_lane(q, record->priority);
    lane->tail = record->tail;
    for (size_t i = 0; i < record->n_block_numbers; i++) {
        struct block *block = block_new(lane, record->block_numbers[i]);
        for (size_t state = 0; state < SLOT_STATES; state++) {
            uint16_t count = (uint16_t)record->block_counts[i * SLOT_STATES + state];
            block->counts[state] = count;
            block->saved_len = block->len += count;
            if (state != SLOT_GONE) {
                lane->counts[state] += count;
                q->totals.counts[state] += count;
            }
        }
        timer_set(lane->timers, &block->timer, record->block_deadlines_ms[i]);
        arrput(lane->blocks, block);
    }
}

static Pb__Consumer *consumer_record(const struct consumer *c)
{
    Pb__Consumer *record = NEW(Pb__Consumer);
    pb__consumer__init(record);
    record->id = c->id;
    record->node = c->node;
    record->priority = c->priority;
    record->exclusive = c->exclusive;
    record->subscribed = c->subscribed;
    record->timeout_ms = c->timeout_ms;
    record->has_queue_timeout = c->has_queue_timeout;
    record->deadline_ms = timer_due_ms(&c->timer);
    record->credit = c->credit;
    record->advance = c->advance;
    record->yields = c->yields;
    record->next_number = c->next_number;
    record->turn = c->subscribed ? c->turn.key[1] : 0;
    record->announced_by = c->announced_by;
    record->purged_before = c->purged_before;
    if (c->reader) {
        record->request = protobuf_clone(&c->reader->request->base);
        record->position = c->reader->position;
        record->start = c->reader->start;
        record->stands_by = c->reader->stands_by;
    }
    record->held = must_calloc(c->held.count * WORDS_PER_HELD, sizeof(uint64_t));
    LEDGER_FOREACH (item, &c->held, 0) {
        record->held[record->n_held++] = item->key;
        record->held[record->n_held++] = lane_priority(((const struct lane *)item->owner)->id);
        record->held[record->n_held++] = item->value;
        record->held[record->n_held++] = item->extra;
    }
    return record;
}

static void load_consumer(struct queue *q, const Pb__Consumer *record)
{
    struct consumer *c = consumer_new(q, record->id, record->node);
    c->exclusive = record->exclusive;
    c->timeout_ms = record->timeout_ms;
    c->has_queue_timeout = record->has_queue_timeout;
    c->credit = record->credit;
    c->advance = record->advance;
    c->yields = record->yields;
    c->next_number = record->next_number;
    c->announced_by = record->announced_by;
    c->purged_before = record->purged_before;
    timer_set(&q->shard->timers, &c->timer, record->deadline_ms);
    for (size_t i = 0; i < record->n_held; i += WORDS_PER_HELD) {
        const uint64_t *held = &record->held[i];
        ledger_append(&c->held, (struct ledger_item){held[0], q->lanes[held[1]], held[2], held[3]});
    }
    if (record->request)
        stream_add_reader(c, protobuf_clone(&record->request->base), record->position,
                          record->start, record->stands_by);
    if (record->subscribed)
        consumer_subscribe(c, record->priority, record->turn);
    feed_mark(c);
}

static void save_queue(struct queue *q, struct checkpoint *cp)
{
    Pb__Lane **lanes = nullptr;
    for (uint32_t priority = 0; priority <= q->settings.max_priority; priority++)
        if (q->lanes[priority])
            arrput(lanes, lane_record(q->lanes[priority]));
    Pb__Consumer **consumers = nullptr;
    struct consumer *c;
    TAILQ_FOREACH (c, &q->consumers, queue_entry)
        arrput(consumers, consumer_record(c));
    ProtobufCBinaryData *names = nullptr;
    uint64_t *offsets = nullptr;
    ARRAY_FOREACH (position, q->positions) {
        arrput(names, pb_of_bytes(position->name));
        arrput(offsets, position->offset);
    }

    Pb__Queue record = PB__QUEUE__INIT;
    record.settings = &q->settings;
    record.ready_bytes = q->totals.ready_bytes;
    record.expires_at_ms = timer_due_ms(&q->timer);
    record.next_turn = q->next_turn;
    record.deleted = q->deleted;
    record.adjusting = q->adjusting.position != 0;
    record.dedup_first = q->dedup.first;
    PB_SET_ARRAY(record, lanes, lanes);
    PB_SET_ARRAY(record, consumers, consumers);
    PB_SET_ARRAY(record, position_names, names);
    PB_SET_ARRAY(record, position_offsets, offsets);
    struct keyspace space = q->shard->machine.space;
    checkpoint_put(cp, space, (struct record_key){RECORD_QUEUE, q->settings.id, 0}, &record.base);
    dedup_save(&q->dedup, cp, space, (struct record_key){RECORD_DEDUP, q->settings.id, 0});

    ARRAY_FOREACH (lane, lanes)
        protobuf_free(*lane);
    ARRAY_FOREACH (consumer, consumers)
        protobuf_free(*consumer);
    arrfree(lanes);
    arrfree(consumers);
    arrfree(names);
    arrfree(offsets);
}

static void load_queue(void *context, struct record_key, struct bytes value)
{
    struct shard *shard = context;
    Pb__Queue *record = protobuf_unpack(&pb__queue__descriptor, value);
    struct queue *q = queue_new(shard, record->settings);
    q->saved = true;
    q->deleted = record->deleted;
    q->top_ready = q->settings.max_priority;
    q->totals.ready_bytes = record->ready_bytes;
    q->next_turn = record->next_turn;
    q->dedup.first = q->dedup.saved_first = q->dedup.saved_end = record->dedup_first;
    timer_set(&shard->timers, &q->timer, record->expires_at_ms);
    for (size_t i = 0; i < record->n_lanes; i++)
        load_lane(q, record->lanes[i]);
    for (size_t i = 0; i < record->n_position_names; i++)
        arrput(q->positions,
               ((struct stream_position){bytes_copy(bytes_of_pb(record->position_names[i])),
                                         record->position_offsets[i]}));
    for (size_t i = 0; i < record->n_consumers; i++)
        load_consumer(q, record->consumers[i]);
    if (q->totals.counts[SLOT_DYING] > 0)
        heap_update(&shard->dying, &q->dying);
    if (record->adjusting)
        heap_update(&shard->adjusting, &q->adjusting);
    protobuf_free(record);
}

static void load_dedup_run(void *context, struct record_key key, struct bytes value)
{
    struct queue *q = queue_find(context, key.id);
    INVARIANT(q != nullptr);
    dedup_load(&q->dedup, value);
}

static void save_header(const struct shard *shard, struct checkpoint *cp)
{
    size_t count = arrlenu(shard->letters);
    Pb__DeadLetter *letters = must_calloc(count, sizeof *letters);
    Pb__DeadLetter **pointers = nullptr;
    for (size_t i = 0; i < count; i++) {
        const struct letter *letter = &shard->letters[i];
        pb__dead_letter__init(&letters[i]);
        letters[i].lane = letter->lane;
        letters[i].offset = letter->offset;
        letters[i].reason = letter->reason;
        letters[i].time_ms = letter->time_ms;
        letters[i].routed = letter->routed;
        PB_SET_ARRAY(letters[i], targets, letter->targets);
        arrput(pointers, &letters[i]);
    }
    Pb__Shard record = PB__SHARD__INIT;
    record.newest_queue = shard->newest_queue;
    record.policy_version = shard->policy_version;
    record.first_letter = shard->first_letter;
    PB_SET_ARRAY(record, letters, pointers);
    PB_SET_ARRAY(record, letters_received, shard->letters_received);
    checkpoint_put(cp, shard->machine.space, (struct record_key){RECORD_SHARD, 0, 0}, &record.base);
    arrfree(pointers);
    free(letters);
}

static void load_header(void *context, struct record_key, struct bytes value)
{
    struct shard *shard = context;
    Pb__Shard *record = protobuf_unpack(&pb__shard__descriptor, value);
    shard->newest_queue = record->newest_queue;
    shard->policy_version = record->policy_version;
    shard->first_letter = record->first_letter;
    for (size_t i = 0; i < record->n_letters; i++) {
        const Pb__DeadLetter *stored = record->letters[i];
        struct letter letter = {stored->lane,   stored->offset, stored->time_ms,
                                stored->reason, stored->routed, nullptr};
        for (size_t target = 0; target < stored->n_targets; target++)
            arrput(letter.targets, stored->targets[target]);
        arrput(shard->letters, letter);
    }
    for (size_t i = 0; i < record->n_letters_received; i++)
        arrput(shard->letters_received, record->letters_received[i]);
    protobuf_free(record);
}

static void save_queues(struct shard *shard, struct checkpoint *cp, size_t count)
{
    ARRAY_FOREACH (key, shard->stale_records)
        checkpoint_delete(cp, shard->machine.space, *key);
    arrfree(shard->stale_records);
    for (struct queue *q; count > 0 && (q = TAILQ_FIRST(&shard->dirty)); count--) {
        save_queue(q, cp);
        TAILQ_REMOVE(&shard->dirty, q, dirty_entry);
        q->dirty = false;
        q->saved = true;
    }
    shard->amendments = 0;
}

void shard_save(struct machine *m, struct checkpoint *cp)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    save_header(shard, cp);
    save_queues(shard, cp, SIZE_MAX);
    paging_save(&shard->paging, cp);
}

/* Queues that only have traffic do not count: they would soon have to be saved again. */
size_t shard_save_ahead(struct machine *m, struct checkpoint *cp)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    size_t count = shard->amendments + arrlenu(shard->stale_records);
    if (count < SAVE_AHEAD_RECORDS)
        return 0;
    save_queues(shard, cp, shard->amendments);
    return count;
}

void shard_clear(struct shard *shard)
{
    while (shard->queues)
        queue_free(shard->queues);
    ARRAY_FOREACH (letter, shard->letters)
        arrfree(letter->targets);
    arrfree(shard->letters);
    arrfree(shard->letters_received);
    arrfree(shard->timers.nodes);
    arrfree(shard->letter_timers.nodes);
    arrfree(shard->dying.nodes);
    arrfree(shard->adjusting.nodes);
    arrfree(shard->stale_records);
    arrfree(shard->deleted);
    paging_free(&shard->paging);
    id_cache_free(&shard->queue_cache);
    id_cache_free(&shard->consumer_cache);
    shard->amendments = 0;
}

void shard_reload(struct machine *m)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    shard_clear(shard);
    shard->paging.space = m->space;
    store_scan_records(m->space, RECORD_SHARD, load_header, shard);
    store_scan_records(m->space, RECORD_QUEUE, load_queue, shard);
    store_scan_records(m->space, RECORD_DEDUP, load_dedup_run, shard);
}
