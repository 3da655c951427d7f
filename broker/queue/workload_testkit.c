#include "broker/queue/workload_testkit.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { MAX_QUEUES = 7, LARGE_BODY = 100 * KIB, VIEWED_LETTERS = 20 };

/* A consumer, as its channel knows it. */
struct client {
    uint64_t id, queue;
    uint32_t node;
    uint64_t oldest, next; /* Delivery numbers. */
};

uint64_t workload_random(struct workload *w, uint64_t below)
{
    INVARIANT(below > 0);
    return (uint64_t)rand_r(&w->rng) % below;
}

static bool one_in(struct workload *w, uint64_t n)
{
    return workload_random(w, n) == 0;
}

#define MIX(seed, ...)                                                                             \
    XXH3_64bits_withSeed((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}), seed)

/* A body is its serial number, then that number's low byte over and over. */
static size_t body_size(uint64_t serial)
{
    return serial % 401 == 0 ? LARGE_BODY : 10 + serial % 23;
}

static uint64_t serial_of(struct bytes message)
{
    struct bytes body = message_load(message).body;
    uint64_t serial = load_be64(body.ptr);
    assert_int_equal(body.len, body_size(serial));
    assert_int_equal(memcmp(body.ptr + 7, body.ptr + 8, body.len - 8), 0);
    return serial;
}

struct viewer {
    struct sink sink;
    struct view view;
    struct client *clients; /* To tell of their deliveries, if any. */
    uint64_t plain_bodies;
};

static enum sink_result view_delivery(struct sink *sink, const struct delivery *d)
{
    struct viewer *v = CONTAINER_OF(sink, struct viewer, sink);
    /* A sum, since the order among consumers is each replica's own. */
    uint64_t hash = MIX(0, d->consumer, d->number, d->returns, serial_of(d->message));
    v->view.bodies += hash;
    v->view.body_count++;
    ARRAY_FOREACH (c, v->clients) {
        if (c->id != d->consumer)
            continue;
        c->oldest = MIN(c->oldest, d->number);
        c->next = MAX(c->next, d->number + 1);
        v->plain_bodies += c->queue <= PLAIN_QUEUES ? hash : 0;
    }
    return SINK_TAKEN;
}

static void view_letters(struct shard *shard, struct view *view)
{
    const struct letter *letter;
    uint64_t first = shard_first_letter(shard);
    for (uint64_t number = first; (letter = shard_letter(shard, number)); number++) {
        view->answers = MIX(view->answers, number, letter->lane, letter->offset, letter->time_ms,
                            letter->reason, letter->routed, letter->targets ? *letter->targets : 0);
        struct bytes message;
        if (number < first + VIEWED_LETTERS && shard_letter_message(shard, letter, &message)) {
            struct bytes source = bytes_of_pb(shard_letter_source(shard, letter)->name);
            assert_true(bytes_is(source, "source"));
            view->bodies += MIX(1, number, serial_of(message));
            view->body_count++;
        }
    }
}

static void look(const struct workload *w, struct shard *shard, struct viewer *v)
{
    struct machine *m = shard_machine(shard);
    uint64_t hash = MIX(0, shard_deadline_ms(shard), shard_newest_queue(shard));
    for (uint64_t id = 1; id <= shard_newest_queue(shard); id++)
        hash = MIX(hash, shard_has_queue(shard, id));
    for (uint64_t id = 1; id <= w->consumers_made; id++)
        m->ops->want(m, id, 0);
    for (uint32_t node = 1; node <= WORKLOAD_NODES; node++) {
        const struct session *s = &m->sessions[node];
        hash = MIX(hash, s->epoch, s->closed, s->applied, s->first_event);
        ARRAY_FOREACH (event, s->events)
            hash = MIX(hash, event->kind, event->subject, event->first, event->second);
        m->ops->feed(m, node, session_next_event(s), &v->sink);
    }
    v->view.answers = hash;
    view_letters(shard, &v->view);
}

struct view workload_view(const struct workload *w, struct shard *shard)
{
    struct viewer v = {.sink = {view_delivery}};
    look(w, shard, &v);
    return v.view;
}

void workload_apply(const struct workload *w, size_t position, struct shard *shard)
{
    /* A copy, because a buffer is charged to whoever pins it first. */
    struct writer copy = {};
    write_bytes(&copy, writer_bytes(&w->log[position].command));
    struct span command = span_of_writer(&copy);
    machine_apply(shard_machine(shard), w->log[position].time_ms, command);
    buffer_unref(command.buffer);
}

static void commit(struct workload *w)
{
    arrput(w->log, ((struct logged){.time_ms = w->time_ms, .command = w->open}));
    w->open = (struct writer){};
    workload_apply(w, arrlenu(w->log) - 1, w->reference);
    ARRAY_CLEAR(w->queues);
    for (uint64_t id = 1; id <= shard_newest_queue(w->reference); id++)
        if (shard_has_queue(w->reference, id))
            arrput(w->queues, id);

    ARRAY_FOREACH (c, w->clients)
        c->oldest = c->next;
    struct viewer v = {.sink = {view_delivery}, .clients = w->clients};
    look(w, w->reference, &v);
    arrlast(w->log).view = v.view;
    for (size_t queue = 1; queue <= PLAIN_QUEUES; queue++)
        ARRAY_FOREACH (m, w->model.queues[queue])
            v.plain_bodies -= m->holder ? MIX(0, m->holder, m->number, m->returns, m->serial) : 0;
    if (v.plain_bodies != 0)
        fail_msg("seed %u, entry %zu: the model holds other messages", w->seed, arrlenu(w->log));

    for (size_t i = arrlenu(w->clients); i-- > 0;)
        if (w->clients[i].queue > PLAIN_QUEUES &&
            !shard_has_queue(w->reference, w->clients[i].queue))
            arrdel(w->clients, i);
}

static void begin(struct workload *w, struct command_header header)
{
    command_header_store(writer_extend(&w->open, COMMAND_HEADER_SIZE), &header);
}

static void forget_node(struct workload *w, uint32_t node)
{
    model_close_session(&w->model, node);
    for (size_t i = arrlenu(w->clients); i-- > 0;)
        if (w->clients[i].node == node)
            arrdel(w->clients, i);
}

static void begin_batch(struct workload *w, uint32_t node, bool new_epoch)
{
    const struct session *s = &shard_machine(w->reference)->sessions[node];
    struct command_header header = {0, COMMAND_BATCH, node, s->epoch + 1, 1, 0, 0};
    if (new_epoch || s->epoch == 0 || s->closed) {
        forget_node(w, node);
    } else {
        header.epoch = s->epoch;
        header.number = s->applied + 1;
        header.next_event = s->first_event + workload_random(w, arrlenu(s->events) + 1);
    }
    begin(w, header);
}

static void add_op(struct workload *w, uint32_t node, struct op op)
{
    op_write(&w->open, &op);
    model_apply(&w->model, node, &op);
}

static int64_t maybe(struct workload *w, uint64_t below)
{
    return one_in(w, 3) ? (int64_t)workload_random(w, below) : -1;
}

static Pb__QueueSettings make_settings(struct workload *w, uint64_t id)
{
    Pb__QueueSettings s = PB__QUEUE_SETTINGS__INIT;
    s.id = id;
    s.message_ttl_ms = s.expires_ms = s.max_length = s.max_bytes = s.delivery_limit = -1;
    s.consumer_timeout_ms = s.retry_max_ms = s.dedup_ttl_ms = -1;
    if (id <= PLAIN_QUEUES)
        return s;
    s.name = pb_of_bytes(BYTES_LITERAL("source"));
    s.auto_delete = one_in(w, 5);
    s.message_ttl_ms = maybe(w, 300);
    s.expires_ms = maybe(w, 1500);
    s.max_length = maybe(w, 60);
    s.max_bytes = maybe(w, 20000);
    s.overflow = (Pb__Overflow)workload_random(w, 3);
    s.max_priority = one_in(w, 2) ? 0 : 3;
    s.single_active_consumer = one_in(w, 3);
    s.dead_letters = !one_in(w, 3);
    s.delivery_limit = maybe(w, 3);
    s.consumer_timeout_ms = maybe(w, 500);
    s.retry = (Pb__Retry)workload_random(w, 4);
    s.retry_min_ms = (int64_t)workload_random(w, 100);
    s.retry_max_ms = maybe(w, 200);
    s.dedup_size = one_in(w, 3) ? 0 : 1 + (int64_t)workload_random(w, one_in(w, 3) ? 1500 : 30);
    s.dedup_ttl_ms = maybe(w, 1000);
    return s;
}

/* Either may be 0. */
static void reconcile(struct workload *w, uint64_t create, uint64_t drop)
{
    Pb__QueueSettings settings = make_settings(w, create), *created = &settings;
    Pb__Reconcile command = PB__RECONCILE__INIT;
    command.n_create = create != 0;
    command.create = &created;
    command.n_drop = drop != 0;
    command.drop = &drop;
    command.newest_queue = create;
    begin(w, (struct command_header){.kind = COMMAND_MACHINE});
    write_protobuf(&w->open, &command.base);
    commit(w);
}

static void amend(struct workload *w, uint64_t queue)
{
    Pb__QueueSettings settings = make_settings(w, queue), *amended = &settings;
    Pb__Reconcile command = PB__RECONCILE__INIT;
    command.n_amend = 1;
    command.amend = &amended;
    begin(w, (struct command_header){.kind = COMMAND_MACHINE});
    write_protobuf(&w->open, &command.base);
    commit(w);
    assert_false(shard_needs_amending(w->reference, &settings));
}

/* Now and then one that has been deleted. */
static uint64_t some_queue(struct workload *w)
{
    return one_in(w, 20) ? 1 + workload_random(w, shard_newest_queue(w->reference))
                         : w->queues[workload_random(w, arrlenu(w->queues))];
}

static void add_publish(struct workload *w, const uint64_t *targets, size_t count)
{
    struct publish_traits traits = {.flags = PUBLISH_DEDUP, .letter_shard = 1};
    traits.priority = (uint8_t)workload_random(w, 5);
    traits.dedup_digest[0] =
        w->serial - (one_in(w, 4) ? workload_random(w, one_in(w, 3) ? 2000 : 100) : 0);
    if (targets[0] > PLAIN_QUEUES) {
        traits.flags = one_in(w, 8) ? (uint8_t)workload_random(w, 8) : PUBLISH_DEDUP;
        traits.ttl_ms = workload_random(w, 400);
        traits.letter_number = w->letters_made += one_in(w, 4) ? 0 : 1;
    }
    uint8_t body[LARGE_BODY];
    size_t size = body_size(++w->serial);
    memset(body, (uint8_t)w->serial, size);
    store_be64(body, w->serial);
    uint8_t *to = publish_write(&w->open, &traits, &(struct message){.body = {body, size}}, count);
    for (size_t i = 0; i < count; i++) {
        to = store_be64(to, targets[i]);
        model_publish(&w->model, targets[i], w->serial);
    }
}

static void add_publishes(struct workload *w)
{
    /* By rising id, so that the first says whether any is plain. */
    uint64_t *targets = nullptr;
    ARRAY_FOREACH (id, w->queues)
        if (one_in(w, *id <= PLAIN_QUEUES ? 5 : 2))
            arrput(targets, *id);
    uint64_t count = 1 + workload_random(w, one_in(w, 15) ? 900 : 6);
    for (uint64_t i = 0; targets && i < count; i++)
        add_publish(w, targets, arrlenu(targets));
    arrfree(targets);
}

static void add_queue_op(struct workload *w, uint32_t node)
{
    const uint8_t types[] = {OP_CONSUME, OP_CONSUME, OP_GET, OP_COUNT};
    struct op op = {.type = types[workload_random(w, ARRAY_LEN(types))]};
    op.first = some_queue(w);
    if (one_in(w, 8))
        op.type = op.first <= PLAIN_QUEUES || !one_in(w, 4) ? OP_PURGE : OP_DELETE;
    if (op.first > PLAIN_QUEUES) {
        op.flags = one_in(w, 3) ? (uint8_t)workload_random(w, 4) : 0;
        op.second = workload_random(w, 3) - 1;
        op.third = one_in(w, 5) ? workload_random(w, 400) : 0;
    }
    if (op.type == OP_CONSUME || op.type == OP_GET) {
        op.subject = ++w->consumers_made;
        arrput(w->clients, ((struct client){.id = op.subject, .queue = op.first, .node = node}));
    }
    add_op(w, node, op);
}

static void add_consumer_op(struct workload *w, struct client *c)
{
    uint64_t choice = workload_random(w, 20);
    uint64_t number = c->oldest + workload_random(w, c->next - c->oldest + 1);
    struct op op = {.subject = c->id, .first = number};
    if (choice < 9) {
        op.type = OP_SETTLE;
        op.flags = one_in(w, 2) ? SETTLE_ACK : (uint8_t)workload_random(w, 4);
        op.first = one_in(w, 2) ? c->oldest : number;
        op.second = number + workload_random(w, 20);
    } else if (choice < 16) {
        op.type = OP_CREDIT;
        op.first = c->next + workload_random(w, one_in(w, 5) ? 600 : 20);
        op.second = c->queue > PLAIN_QUEUES && one_in(w, 3) ? workload_random(w, 20) : 0;
    } else {
        op.type = choice == 16 ? OP_RECALL : choice == 17 ? OP_CANCEL : OP_RELEASE;
    }
    add_op(w, c->node, op);
    if (op.type == OP_RELEASE) {
        size_t at = (size_t)(c - w->clients);
        arrdel(w->clients, at);
    }
}

static uint64_t letters_end(const struct workload *w)
{
    uint64_t end = shard_first_letter(w->reference);
    while (shard_letter(w->reference, end))
        end++;
    return end;
}

static void add_letter_op(struct workload *w, uint32_t node)
{
    /* With odd seeds the courier is slow, so that letters run out of room. */
    uint64_t first = shard_first_letter(w->reference), count = letters_end(w) - first;
    uint8_t target[8];
    store_be64(target, some_queue(w));
    struct op op = {.type = one_in(w, 2) ? OP_ROUTE_LETTER : OP_LETTERS_DONE};
    op.first = first + workload_random(w, MIN(count, w->seed % 2 ? 30 : count) + 1);
    op.targets = (struct bytes){target, sizeof target};
    add_op(w, node, op);
}

static void make_batch(struct workload *w, uint32_t node)
{
    begin_batch(w, node, one_in(w, 60));
    for (uint64_t left = workload_random(w, 10); left > 0; left--) {
        uint64_t choice = workload_random(w, 12);
        if (choice < 2) {
            add_publishes(w);
        } else if (choice < 4) {
            add_queue_op(w, node);
        } else if (choice < 5) {
            add_letter_op(w, node);
        } else if (arrlenu(w->clients) > 0) {
            struct client *c = &w->clients[workload_random(w, arrlenu(w->clients))];
            if (c->node == node)
                add_consumer_op(w, c);
        }
    }
    commit(w);
}

void workload_step(struct workload *w)
{
    uint32_t node = 1 + (uint32_t)workload_random(w, WORKLOAD_NODES);
    uint64_t newest = shard_newest_queue(w->reference), queue = some_queue(w);
    w->time_ms += workload_random(w, one_in(w, 20) ? 200 : 10);
    if (arrlenu(w->queues) < MAX_QUEUES && one_in(w, 3)) {
        reconcile(w, newest + 1, 0);
    } else if (one_in(w, 20)) {
        /* A creation that a new leader repeats. */
        reconcile(w, queue, queue > PLAIN_QUEUES && one_in(w, 3) ? queue : 0);
    } else if (one_in(w, 12)) {
        amend(w, queue);
    } else if (one_in(w, 80)) {
        uint64_t epoch = shard_machine(w->reference)->sessions[node].epoch;
        begin(w, (struct command_header){.kind = COMMAND_CLOSE_LINK, .node = node, .epoch = epoch});
        forget_node(w, node);
        commit(w);
    } else {
        make_batch(w, node);
    }
}

void workload_start(struct workload *w, unsigned seed)
{
    *w = (struct workload){.seed = seed, .rng = seed, .time_ms = 1000};
    w->reference = shard_new(&w->resident_bytes);
    for (uint64_t id = 1; id <= PLAIN_QUEUES; id++)
        reconcile(w, id, 0);
}

void workload_finish(struct workload *w)
{
    for (uint32_t node = 1; node <= WORKLOAD_NODES; node++) {
        begin_batch(w, node, true);
        commit(w);
    }
    while (arrlenu(w->queues) > PLAIN_QUEUES)
        reconcile(w, 0, arrlast(w->queues));
    for (uint64_t queue = 1; queue <= PLAIN_QUEUES; queue++) {
        uint64_t id = ++w->consumers_made;
        begin_batch(w, 1, false);
        arrput(w->clients, ((struct client){.id = id, .queue = queue, .node = 1}));
        add_op(w, 1, (struct op){.type = OP_CONSUME, .subject = id, .first = queue});
        add_op(w, 1, (struct op){.type = OP_CREDIT, .subject = id, .first = UINT64_MAX});
        commit(w);
        begin_batch(w, 1, false);
        add_op(w, 1, (struct op){.type = OP_SETTLE, .subject = id, .second = UINT64_MAX});
        commit(w);
    }
    while (letters_end(w) > shard_first_letter(w->reference)) {
        begin_batch(w, 1, false);
        add_op(w, 1, (struct op){.type = OP_LETTERS_DONE, .first = letters_end(w)});
        commit(w);
    }
    assert_int_equal(w->resident_bytes, 0);
}

void workload_free(struct workload *w)
{
    ARRAY_FOREACH (entry, w->log)
        writer_free(&entry->command);
    arrfree(w->log);
    arrfree(w->queues);
    arrfree(w->clients);
    model_free(&w->model);
    shard_free(w->reference);
}
