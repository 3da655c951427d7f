/* A client that publishes in bursts, with confirms or in transactions. */
#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/report.h"
#include "proto/table.h"

enum { MANDATORY = 1, MAX_UNCONFIRMED = 1000, MAX_DELAY_MS = 1500 };

struct publisher {
    struct client client;
    struct model_queue *queue;
    struct model_message *latest[PRIORITIES];
    struct model_message **unconfirmed;
    uint64_t first_tag;
};

static void take_confirm(struct client *c, struct reply *reply)
{
    struct publisher *p = CONTAINER_OF(c, struct publisher, client);
    CHECK(reply->id != BASIC_RETURN, "promise 4: c%u had a message for %s returned", c->id,
          p->queue->name);
    struct method_settle confirm = method_read_ack(&reply->arguments);
    uint64_t count = confirm.delivery_tag + 1 - p->first_tag;
    CHECK(count >= 1 && count <= arrlenu(p->unconfirmed) && (confirm.multiple || count == 1),
          "c%u got a confirm out of turn", c->id);
    trace("c%u has %s up to m%u", c->id, method_name(reply->id), p->unconfirmed[count - 1]->id);
    for (uint64_t i = 0; i < count; i++) {
        (reply->id == BASIC_ACK ? model_confirm : model_refuse)(p->unconfirmed[i]);
        tally(TALLY_CONFIRMS);
    }
    arrdeln(p->unconfirmed, 0, count);
    p->first_tag += count;
}

static void publish(struct publisher *p, const struct model_message *m)
{
    const struct model_queue *q = p->queue;
    struct writer headers = {};
    if (q->kind->deduplicates)
        table_write_int64(&headers, "x-deduplication-header", m->id);
    if (q->kind->is_stream)
        table_write_string(&headers, "x-stream-filter-value",
                           bytes_of_string(filter_value_of(m->id)));
    if (q->kind->delays)
        table_write_int64(&headers, "x-delay", (int64_t)random_scale(1, MAX_DELAY_MS));
    trace("c%u publishes m%u to %s", p->client.id, m->id, q->name);
    client_send(&p->client, BASIC_PUBLISH, "2ss1", 0, q->twin || q->kind->delays ? q->name : "",
                q->name, MANDATORY);
    client_send_content(
        &p->client,
        &(struct properties){.flags = PROPERTY_PRIORITY | (headers.len ? PROPERTY_HEADERS : 0),
                             .priority = m->priority,
                             .headers = writer_bytes(&headers)},
        model_body(m));
    writer_free(&headers);
}

/* They are added to p->unconfirmed. */
static void publish_burst(struct publisher *p)
{
    for (uint64_t count = random_scale(1, workload.max_burst); count > 0; count--) {
        uint32_t limit = workload.bytes_left > 0 ? workload.max_message_bytes : 64;
        uint32_t size = one_in(4) ? random_below(limit) : random_scale(1, limit);
        uint8_t priority = p->queue->kind->prioritised ? random_below(PRIORITIES) : 0;
        workload.bytes_left -= size;
        arrput(p->unconfirmed, model_message_new(p->queue, size, priority));
        publish(p, arrlast(p->unconfirmed));
    }
}

static void mark_sent(struct publisher *p)
{
    ARRAY_FOREACH (each, p->unconfirmed) {
        struct model_message *m = *each;
        if (!m->sent) {
            m->sent = true;
            m->previous = p->latest[m->priority];
            p->latest[m->priority] = m;
        }
    }
}

static void transact(struct publisher *p)
{
    struct client *c = &p->client;
    publish_burst(p);
    if (one_in(8)) {
        client_send(c, TX_ROLLBACK, "");
        client_expect(c, TX_ROLLBACK_OK);
    } else {
        mark_sent(p);
        for (size_t i = 0, count = arrlenu(p->unconfirmed); i < count; i++)
            p->unconfirmed[i]->next_in_batch = p->unconfirmed[(i + 1) % count];
        client_send(c, TX_COMMIT, "");
        if (client_expect(c, TX_COMMIT_OK)) {
            trace("c%u has committed", c->id);
            tally(TALLY_COMMITS);
            ARRAY_FOREACH (m, p->unconfirmed)
                model_confirm(*m);
        }
    }
    ARRAY_CLEAR(p->unconfirmed);
}

static void await_confirms(struct publisher *p, size_t allowed)
{
    while (!p->client.lost && arrlenu(p->unconfirmed) > allowed)
        client_poll(&p->client, FOREVER);
}

static void use_connection(struct publisher *p)
{
    struct client *c = &p->client;
    const struct queue_kind *kind = p->queue->kind;
    bool transacts = !kind->refuses && !kind->deduplicates && one_in(4);
    declare_queue(c, p->queue);
    client_send(c, transacts ? TX_SELECT : CONFIRM_SELECT, transacts ? "" : "1", 0);
    client_expect(c, transacts ? TX_SELECT_OK : CONFIRM_SELECT_OK);
    p->first_tag = 1;
    ARRAY_FOREACH (m, p->unconfirmed) {
        publish(p, *m);
        tally(TALLY_RESENDS);
    }

    while (!c->lost && workload.phase == PHASE_BUSY && !one_in(200)) {
        if (transacts) {
            transact(p);
        } else {
            publish_burst(p);
            mark_sent(p);
            await_confirms(p, one_in(4) ? 0 : MAX_UNCONFIRMED);
        }
        client_idle(c, random_scale(workload.min_rest_us, workload.max_rest_us));
    }
    if (one_in(4)) {
        client_abort(c);
    } else {
        await_confirms(p, 0);
        client_close(c);
    }
}

void publisher_run(void *queue)
{
    struct publisher p = {{"a publisher", .notified = take_confirm}, .queue = queue};
    while (workload.phase == PHASE_BUSY || arrlen(p.unconfirmed) > 0) {
        client_connect(&p.client, nullptr);
        use_connection(&p);
        /* Only a queue that drops repeats keeps the order across connections. */
        if (!p.queue->kind->deduplicates) {
            ARRAY_CLEAR(p.unconfirmed);
            memset(p.latest, 0, sizeof p.latest);
        }
    }
}
