#include "cluster-tests/simulator/clients/workload.h"

#include "cluster-tests/simulator/report.h"
#include "proto/table.h"

enum {
    PASSIVE = 1,
    DURABLE = 2,
    LIGHT_BYTES = 6 * MIB,
    HEAVY_BYTES = 48 * MIB,
    DRAIN_TIMEOUT_US = 60 * SECOND,
    DRAINED_AFTER_US = 2 * SECOND, /* Of a queue that may have lost the rest. */
};

static const struct queue_kind KINDS[] = {
    {.name = "plain"},
    {"ordered", .ordered = true},
    {"fanout", .ordered = true, .fans_out = true},
    {"priority",
     {{"x-max-priority", .number = PRIORITIES - 1}},
     .ordered = true,
     .prioritised = true},
    {"dedup", {{.name = "x-message-deduplication"}}, .ordered = true, .deduplicates = true},
    {"single", {{.name = "x-single-active-consumer"}}, .ordered = false},
    {"five", {{"x-quorum-initial-group-size", .number = 5}}, .ordered = true},
    {"balanced", {{"x-queue-leader-locator", .text = "balanced"}}, .ordered = true},
    {"no-ack", .no_ack = true},
    {"delayed", .delays = true},
    {"rejects", .dead_letters = true},
    {"ttl", {{"x-message-ttl", .number = 300}}, .dead_letters = true, .sheds = true},
    {"drop-head", {{"x-max-length", .number = 10}}, .dead_letters = true, .sheds = true},
    {"policy", .dead_letters = true, .has_policy = true, .sheds = true},
    {"stream", {{"x-queue-type", .text = "stream"}}, .ordered = true, .is_stream = true},
    {"dedup-stream",
     {{"x-queue-type", .text = "stream"}, {.name = "x-message-deduplication"}},
     .ordered = true,
     .deduplicates = true,
     .is_stream = true},
    {"short-stream",
     {{"x-queue-type", .text = "stream"},
      {"x-max-length-bytes", .number = MIB},
      {"x-max-age", .text = "5s"}},
     .is_stream = true,
     .trims = true},
    {"full",
     {{"x-max-length", .number = 10}, {"x-overflow", .text = "reject-publish"}},
     .refuses = true},
    {"retry",
     {{"x-delivery-limit", .number = 2},
      {"x-delayed-retry-type", .text = "all"},
      {"x-delayed-retry-min", .number = 50}},
     .dead_letters = true,
     .sheds = true},
};

static const struct queue_kind *const PLAIN = &KINDS[0], *const ORDERED = &KINDS[1];

struct workload workload;

static void write_arguments(struct writer *table, const struct model_queue *q)
{
    for (const struct queue_argument *a = q->kind->arguments; a->name; a++) {
        if (a->text)
            table_write_string(table, a->name, bytes_of_string(a->text));
        else if (a->number)
            table_write_int64(table, a->name, a->number);
        else
            table_write_bool(table, a->name, true);
    }
    if (q->dead_letters) {
        table_write_string(table, "x-dead-letter-exchange", BYTES_LITERAL(""));
        table_write_string(table, "x-dead-letter-routing-key",
                           bytes_of_string(q->dead_letters->name));
    }
}

static void bind_queue(struct client *c, const struct model_queue *q, const char *exchange)
{
    client_send(c, QUEUE_BIND, "2sss1t", 0, q->name, exchange, q->name, 0, NO_TABLE);
    client_expect(c, QUEUE_BIND_OK);
}

void declare_queue(struct client *c, const struct model_queue *q)
{
    if (q->twin || q->dead_letters)
        declare_queue(c, q->twin ? q->twin : q->dead_letters);
    struct writer table = {};
    write_arguments(&table, q);
    client_send(c, QUEUE_DECLARE, "2s1t", 0, q->name, DURABLE, writer_bytes(&table));
    client_expect(c, QUEUE_DECLARE_OK);

    if (q->twin || q->kind->delays) {
        table.len = 0;
        if (q->kind->delays)
            table_write_string(&table, "x-delayed-type", BYTES_LITERAL("direct"));
        client_send(c, EXCHANGE_DECLARE, "2ss1t", 0, q->name,
                    q->twin ? "fanout" : "x-delayed-message", DURABLE, writer_bytes(&table));
        client_expect(c, EXCHANGE_DECLARE_OK);
        bind_queue(c, q, q->name);
        if (q->twin)
            bind_queue(c, q->twin, q->name);
    }
    writer_free(&table);
}

bool ask_queue(struct client *c, const struct model_queue *q, uint32_t *ready)
{
    client_send(c, QUEUE_DECLARE, "2s1t", 0, q->name, PASSIVE, NO_TABLE);
    if (!client_expect(c, QUEUE_DECLARE_OK))
        return false;
    read_short_string(&c->reply.arguments);
    *ready = read_u32(&c->reply.arguments);
    return true;
}

static struct model_queue *add_queue(const struct queue_kind *kind)
{
    struct model_queue *q = NEW(struct model_queue);
    q->kind = kind;
    q->may_lose = kind->trims;
    q->twin = kind->fans_out ? add_queue(ORDERED) : nullptr;
    q->dead_letters = kind->dead_letters ? add_queue(PLAIN) : nullptr;
    snprintf(q->name, sizeof q->name, "%s-%d", kind->name, (int)arrlen(workload.queues));
    arrput(workload.queues, q);
    for (uint64_t count = kind->ordered && !kind->is_stream ? 1 : random_scale(1, 3); count > 0;
         count--)
        arrput(workload.consumers,
               fiber_start(nullptr, kind->is_stream ? reader_run : consumer_run, q));
    return q;
}

void workload_start(enum load load, uint64_t duration_us)
{
    bool heavy = load == LOAD_HEAVY, trickle = load == LOAD_TRICKLE;
    workload.max_message_bytes =
        heavy ? random_scale(256 * KIB, 5 * MIB) : random_scale(64, trickle ? 4 * KIB : 96 * KIB);
    workload.max_burst = trickle ? 2 : workload.max_message_bytes < KIB ? random_scale(4, 300) : 12;
    workload.min_rest_us = trickle ? 100 * MS : 100;
    workload.max_rest_us = random_scale(200 * MS, 2 * SECOND);
    workload.bytes_left = heavy ? HEAVY_BYTES : LIGHT_BYTES;
    workload.backlog_until_us = heavy || one_in(4) ? now_us() + random_below(duration_us) : 0;
    for (uint64_t queues = trickle ? 1 : random_scale(1, 4); queues > 0; queues--) {
        struct model_queue *q = add_queue(&KINDS[random_below(ARRAY_LEN(KINDS))]);
        for (uint64_t count = random_scale(1, 3); count > 0; count--)
            arrput(workload.publishers, fiber_start(nullptr, publisher_run, q));
        if (q->kind->has_policy)
            arrput(workload.publishers, fiber_start(nullptr, policymaker_run, q));
    }
    if (!trickle && one_in(4))
        arrput(workload.publishers, fiber_start(nullptr, tenant_run, nullptr));
    if (!trickle && one_in(2))
        arrput(workload.publishers, fiber_start(nullptr, binder_run, nullptr));
}

void workload_stop_publishing(void)
{
    workload.phase = PHASE_DRAINING;
    ARRAY_FOREACH (publisher, workload.publishers)
        fiber_join(*publisher);
}

void workload_drain(void)
{
    uint64_t progress_us = 0;
    for (size_t count, fewest = SIZE_MAX;; fiber_sleep(100 * MS)) {
        const struct copy *copy = model_outstanding(&count);
        progress_us = count < fewest ? now_us() : progress_us;
        fewest = MIN(fewest, count);
        if (copy)
            CHECK(now_us() < progress_us + DRAIN_TIMEOUT_US, "promise 1: m%u never came out of %s",
                  copy->message->id, copy->queue->name);
        else if (count == 0 || now_us() > progress_us + DRAINED_AFTER_US)
            return;
    }
}

static bool queues_are_empty_at(struct host *host)
{
    struct client c = {.role = "a last look"};
    client_connect(&c, host);
    uint32_t ready = 0;
    ARRAY_FOREACH (q, workload.queues) {
        if ((*q)->kind->is_stream) {
            client_send(&c, QUEUE_DELETE, "2s1", 0, (*q)->name, 0);
            client_expect(&c, QUEUE_DELETE_OK);
        } else if (ask_queue(&c, *q, &ready)) {
            CHECK(ready == 0, "%s counts %u messages that it does not deliver", (*q)->name, ready);
        }
    }
    return client_close(&c);
}

void workload_finish(void)
{
    workload.phase = PHASE_OVER;
    ARRAY_FOREACH (consumer, workload.consumers)
        fiber_join(*consumer);
    for (struct host *host = hosts; host < hosts + MAX_HOSTS; host++)
        while (host->serves && !queues_are_empty_at(host))
            continue;
}
