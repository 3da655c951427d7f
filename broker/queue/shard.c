/* Applying a shard's log: the operations of links, and the commands of its leader. */
#include "broker/queue/lookahead.h"
#include "broker/queue/stream.h"

/* Bounds the work that timers add to one entry. What is left makes the leader append another. */
enum { TIMER_BUDGET = 16384 };
/* Long enough for a channel to use or give back what it was given in advance. */
enum { MAX_YIELDS = 40 };

static void answer(struct shard *shard, uint32_t node, const struct op *op, Pb__EventKind kind,
                   uint64_t first, uint64_t second)
{
    machine_emit(&shard->machine, node, kind, op->subject, first, second);
}

static bool apply_publish(struct shard *shard, const struct publish *publish, struct buffer *buffer)
{
    const struct publish_traits *traits = &publish->traits;
    if ((traits->flags & PUBLISH_LETTER) &&
        !letters_receive(shard, traits->letter_shard, traits->letter_number))
        return true;
    bool accepted = true;
    for (size_t at = 0; at < publish->targets.len; at += 8) {
        struct queue *q = queue_find_live(shard, load_be64(publish->targets.ptr + at));
        if (q && !queue_publish(q, publish, buffer))
            accepted = false;
    }
    return accepted;
}

/* The event that answers the operation is the next one. */
static struct consumer *add_consumer(struct queue *q, uint32_t node, const struct op *op)
{
    struct consumer *c = consumer_new(q, op->subject, node);
    c->announced_by = session_next_event(&q->shard->machine.sessions[node]);
    c->timeout_ms = op->third ? op->third : (uint64_t)MAX(q->settings.consumer_timeout_ms, 0);
    c->has_queue_timeout = op->third == 0;
    c->exclusive = op->flags & CONSUME_EXCLUSIVE;
    return c;
}

static void apply_read(struct queue *q, uint32_t node, const struct op *op)
{
    Pb__StreamRequest *request = protobuf_unpack(&pb__stream_request__descriptor, op->targets);
    uint64_t start = stream_seek(q, request);
    uint32_t position =
        request->name.len > 0 ? stream_position(q, bytes_of_pb(request->name), start) : 0;
    if (request->name.len > 0 && !position) {
        answer(q->shard, node, op, PB__EVENT_KIND__REFUSED, REFUSAL_TOO_MANY_NAMES, 0);
        protobuf_free(request);
        return;
    }
    struct consumer *c = add_consumer(q, node, op);
    stream_add_reader(c, request, position, position ? q->positions[position - 1].offset : start,
                      stream_position_is_taken(q, position));
    consumer_subscribe(c, 0, q->next_turn++);
    answer(q->shard, node, op, PB__EVENT_KIND__DONE, position, 0);
}

static void apply_consume(struct queue *q, uint32_t node, const struct op *op)
{
    const struct consumer *first = q->first_subscriber;
    if (first && ((op->flags & CONSUME_EXCLUSIVE) || first->exclusive)) {
        answer(q->shard, node, op, PB__EVENT_KIND__REFUSED, REFUSAL_EXCLUSIVE, 0);
        return;
    }
    if (op->type == OP_READ) {
        apply_read(q, node, op);
        return;
    }
    struct consumer *c = add_consumer(q, node, op);
    consumer_yield(c, op->flags & CONSUME_PATIENT ? MAX_YIELDS : 1);
    consumer_subscribe(c, (int32_t)op->second, q->next_turn++);
    queue_mark_used(q);
    answer(q->shard, node, op, PB__EVENT_KIND__DONE, 0, 0);
}

static void apply_get(struct queue *q, uint32_t node, const struct op *op)
{
    struct place p;
    struct consumer *c = nullptr;
    uint64_t found = 0;
    for (; found <= op->second && queue_peek(q, &p); found++) {
        c = c ? c : add_consumer(q, node, op);
        consumer_give(c, p);
    }
    queue_mark_used(q);
    queue_advance(q);
    answer(q->shard, node, op, PB__EVENT_KIND__DONE, found, q->totals.counts[SLOT_READY]);
}

static void apply_delete(struct queue *q, uint32_t node, const struct op *op)
{
    uint64_t ready = q->totals.counts[SLOT_READY];
    if ((op->flags & DELETE_IF_EMPTY) && ready + q->totals.counts[SLOT_WAITING] > 0) {
        answer(q->shard, node, op, PB__EVENT_KIND__REFUSED, REFUSAL_NOT_EMPTY, 0);
    } else if ((op->flags & DELETE_IF_UNUSED) && q->subscriber_count > 0) {
        answer(q->shard, node, op, PB__EVENT_KIND__REFUSED, REFUSAL_IN_USE, 0);
    } else {
        struct shard *shard = q->shard;
        queue_delete(q);
        answer(shard, node, op, PB__EVENT_KIND__DONE, ready, 0);
    }
}

static void apply_queue_op(struct shard *shard, uint32_t node, const struct op *op)
{
    struct queue *q = queue_find_live(shard, op->first);
    if (!q) {
        answer(shard, node, op, PB__EVENT_KIND__GONE, 0, 0);
        return;
    }
    queue_touch(q);
    if (op->type != OP_COUNT && op->type != OP_DELETE &&
        (op->type == OP_READ) != q->settings.is_stream) {
        answer(shard, node, op, PB__EVENT_KIND__REFUSED, REFUSAL_WRONG_TYPE, 0);
    } else if (op->type == OP_CONSUME || op->type == OP_READ) {
        apply_consume(q, node, op);
    } else if (op->type == OP_GET) {
        apply_get(q, node, op);
    } else if (op->type == OP_DELETE) {
        apply_delete(q, node, op);
    } else {
        answer(shard, node, op, PB__EVENT_KIND__DONE, q->totals.counts[SLOT_READY],
               q->subscriber_count);
        if (op->type == OP_PURGE)
            queue_purge(q);
        else
            queue_mark_used(q);
    }
}

/* The consumer may be gone, with its queue or by a timeout, before its channel has heard. */
static void apply_consumer_op(struct shard *shard, uint32_t node, const struct op *op)
{
    struct consumer *c = consumer_find(shard, op->subject);
    uint64_t next_number = c ? c->next_number : 0, queue = c ? c->queue->settings.id : 0;
    if (c && op->type == OP_SETTLE)
        consumer_settle(c, op->first, op->second, op->flags);
    else if (c && op->type == OP_CREDIT)
        consumer_set_credit(c, op->first, op->second);
    else if (c && op->type == OP_RECALL)
        consumer_recall(c, op->first);
    else if (c && (op->type == OP_CANCEL ? consumer_cancel(c) : consumer_release(c, op->first)))
        machine_emit(&shard->machine, node, PB__EVENT_KIND__AUTO_DELETED, op->second, queue, 0);

    if (op->type == OP_RECALL)
        answer(shard, node, op, PB__EVENT_KIND__RECALLED, next_number, 0);
    else if (op->type == OP_CANCEL)
        answer(shard, node, op, PB__EVENT_KIND__CANCELLED, next_number, 0);
}

static void apply_op(struct shard *shard, uint32_t node, const struct op *op)
{
    if (op->type == OP_POSITION || op->type == OP_RESTORE_POSITION) {
        struct queue *q = queue_find_live(shard, op->first);
        if (q && op->type == OP_POSITION)
            stream_store_position(q, op->second, op->third);
        else if (q && q->settings.is_stream)
            stream_restore_position(q, op->targets, op->second);
    } else if (op_names_a_queue(op)) {
        timers_run(shard);
        apply_queue_op(shard, node, op);
    } else if (op->type == OP_ROUTE_LETTER) {
        letters_route(shard, op->first, op->targets);
    } else if (op->type == OP_LETTERS_DONE) {
        letters_finish(shard, op->first);
    } else {
        INVARIANT(op->type >= OP_SETTLE && op->type <= OP_RELEASE);
        apply_consumer_op(shard, node, op);
    }
}

static void apply_batch(struct machine *m, uint32_t node, struct span operations)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    shard->timer_budget = TIMER_BUDGET;
    timers_run(shard);
    uint64_t publishes = 0;
    struct lookahead lookahead = lookahead_begin(shard, operations.bytes);
    for (struct reader r = {.rest = operations.bytes}; r.rest.len > 0;) {
        lookahead_step(&lookahead, shard);
        if (r.rest.ptr[0] != OP_PUBLISH) {
            struct op op = op_read(&r);
            INVARIANT(!r.failed);
            apply_op(shard, node, &op);
            continue;
        }
        struct publish publish;
        publish_read(&r, &publish);
        INVARIANT(!r.failed);
        if (!apply_publish(shard, &publish, operations.buffer))
            machine_emit(m, node, PB__EVENT_KIND__NACK, m->sessions[node].applied, publishes, 0);
        publishes++;
    }
    timers_run(shard);
}

static void apply_command(struct machine *m, struct bytes command)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    Pb__Reconcile *reconcile = protobuf_unpack(&pb__reconcile__descriptor, command);
    for (size_t i = 0; i < reconcile->n_create; i++) {
        /* A new leader repeats what it cannot yet see applied. */
        if (reconcile->create[i]->id <= shard->newest_queue)
            continue;
        struct queue *q = queue_new(shard, reconcile->create[i]);
        queue_touch(q);
        queue_mark_used(q);
    }
    shard->newest_queue = MAX(shard->newest_queue, reconcile->newest_queue);
    for (size_t i = 0; i < reconcile->n_amend; i++) {
        struct queue *q = queue_find_live(shard, reconcile->amend[i]->id);
        if (q)
            queue_amend(q, reconcile->amend[i]);
    }
    shard->amendments += reconcile->n_create + reconcile->n_amend;
    shard->policy_version = MAX(shard->policy_version, reconcile->policy_version);
    for (size_t i = 0; i < reconcile->n_drop; i++) {
        struct queue *q = queue_find_live(shard, reconcile->drop[i]);
        if (q)
            queue_delete(q);
    }
    shard->first_letter = MAX(shard->first_letter, reconcile->first_letter);
    protobuf_free(reconcile);
    shard->timer_budget = TIMER_BUDGET;
    timers_run(shard);
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void close_session(struct machine *m, uint32_t node)
{
    struct shard *shard = CONTAINER_OF(m, struct shard, machine);
    /* The table's order depends on when this replica last loaded it, so go by id. All lose their
     * credit first, or one would be given what another has just returned. */
    uint64_t *ids = nullptr;
    for (struct consumer *c = shard->consumers; c; c = c->hh.next) {
        if (c->node != node)
            continue;
        arrput(ids, c->id);
        consumer_suspend(c);
    }
    if (ids)
        qsort(ids, arrlenu(ids), sizeof *ids, compare_ids);
    ARRAY_FOREACH (id, ids) {
        struct consumer *c = consumer_find(shard, *id);
        if (c)
            consumer_release(c, UINT64_MAX);
    }
    arrfree(ids);
}

static bool can_wait(struct machine *m, struct bytes operations)
{
    for (struct reader r = {.rest = operations}; r.rest.len > 0;) {
        if (r.rest.ptr[0] != OP_SETTLE && r.rest.ptr[0] != OP_CREDIT)
            return false;
        struct op op = op_read(&r);
        const struct consumer *c =
            consumer_find(CONTAINER_OF(m, struct shard, machine), op.subject);
        if (!c || (op.type == OP_SETTLE ? op.flags != SETTLE_ACK
                                        : c->queue->totals.counts[SLOT_READY] > 0))
            return false;
    }
    return operations.len > 0;
}

static void evict(struct machine *m)
{
    paging_evict(&CONTAINER_OF(m, struct shard, machine)->paging);
}

static const struct machine_ops SHARD_OPS = {
    .apply_batch = apply_batch,
    .apply_command = apply_command,
    .close_session = close_session,
    .save = shard_save,
    .save_ahead = shard_save_ahead,
    .reload = shard_reload,
    .can_wait = can_wait,
    .feed = feed_deliveries,
    .want = feed_want,
    .pause = feed_pause,
    .read = stream_feed_window,
    .evict = evict,
};

struct shard *shard_new(size_t *resident_bytes)
{
    struct shard *shard = NEW(struct shard);
    shard->machine.ops = &SHARD_OPS;
    shard->paging.resident_bytes = resident_bytes;
    TAILQ_INIT(&shard->paging.resident);
    TAILQ_INIT(&shard->dirty);
    for (size_t node = 0; node <= MAX_NODES; node++)
        TAILQ_INIT(&shard->feeds[node]);
    return shard;
}

void shard_free(struct shard *shard)
{
    shard_clear(shard);
    machine_free_sessions(&shard->machine);
    arrfree(shard->reads);
    page_cache_free(&shard->replayed);
    free(shard);
}

struct machine *shard_machine(struct shard *shard)
{
    return &shard->machine;
}

uint64_t shard_newest_queue(const struct shard *shard)
{
    return shard->newest_queue;
}

bool shard_has_queue(const struct shard *shard, uint64_t id)
{
    const struct queue *q;
    HASH_FIND(hh, shard->queues, &id, sizeof id, q);
    return q && !q->deleted;
}

struct queue_counts shard_count(struct shard *shard, uint64_t id)
{
    const struct queue *q = queue_find_live(shard, id);
    if (!q)
        return (struct queue_counts){};
    const uint64_t *counts = q->totals.counts;
    return (struct queue_counts){
        counts[SLOT_READY],    counts[SLOT_WAITING],
        counts[SLOT_HELD],     q->subscriber_count,
        q->totals.ready_bytes, q->first_subscriber ? q->first_subscriber->id : 0};
}

void shard_list_queues(const struct shard *shard, uint64_t **ids)
{
    for (const struct queue *q = shard->queues; q; q = q->hh.next)
        arrput(*ids, q->settings.id);
}

void shard_take_deleted(struct shard *shard, uint64_t **ids)
{
    ARRAY_FOREACH (id, shard->deleted)
        arrput(*ids, *id);
    arrfree(shard->deleted);
}
