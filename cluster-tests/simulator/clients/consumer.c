/* A client that consumes or gets, and acks, rejects, requeues or sits on what comes. */
#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/report.h"

enum { NO_ACK = 2, EXCLUSIVE = 4, MULTIPLE = 1, NACK_REQUEUE = 2 };

struct held {
    uint64_t tag;
    struct sighting *sighting;
};

struct taker {
    struct client client;
    struct model_queue *queue;
    bool no_ack, transacts;
    uint64_t asked;
    struct held *held;
    struct sighting **unproven;
};

static void take_delivery(struct client *c, struct reply *reply)
{
    struct taker *t = CONTAINER_OF(c, struct taker, client);
    if (reply->id == BASIC_DELIVER)
        read_short_string(&reply->arguments);
    uint64_t tag = read_u64(&reply->arguments);
    struct sighting *s =
        model_deliver(t->queue, c->id, t->asked, reply->body, read_u8(&reply->arguments));
    arrput(t->unproven, s);
    if (t->no_ack)
        model_settle(s, ACKED);
    else
        arrput(t->held, ((struct held){tag, s}));
}

static void prove(struct taker *t, uint64_t asked)
{
    for (ptrdiff_t i = arrlen(t->unproven) - 1; i >= 0; i--)
        if (model_prove(t->unproven[i], asked))
            arrdelswap(t->unproven, i);
}

/* A count follows the channel's earlier acks to the queue. */
static void make_sure(struct taker *t)
{
    uint64_t asked = model_step();
    if (ask_queue(&t->client, t->queue, &(uint32_t){}))
        prove(t, asked);
}

static void settle(struct taker *t, size_t at, bool multiple, enum verdict verdict)
{
    struct client *c = &t->client;
    uint64_t tag = t->held[at].tag;
    if (verdict == ACKED)
        client_send(c, BASIC_ACK, "81", tag, multiple);
    else if (multiple || one_in(2))
        client_send(c, BASIC_NACK, "81", tag, multiple | (verdict == REQUEUED ? NACK_REQUEUE : 0));
    else
        client_send(c, BASIC_REJECT, "81", tag, verdict == REQUEUED);
    size_t first = multiple ? 0 : at;
    for (size_t i = first; i <= at; i++)
        model_settle(t->held[i].sighting, verdict);
    arrdeln(t->held, first, at + 1 - first);
}

static void settle_some(struct taker *t)
{
    bool busy = workload.phase == PHASE_BUSY;
    if (arrlen(t->held) == 0 || t->client.lost)
        return;
    do {
        enum verdict verdict = !busy || !one_in(4) ? ACKED : one_in(2) ? REQUEUED : REJECTED;
        settle(t, random_below(arrlenu(t->held)), one_in(2), verdict);
    } while (arrlen(t->held) > 0 && !(busy && one_in(8)));
    if (t->transacts) {
        client_send(&t->client, TX_COMMIT, "");
        client_expect(&t->client, TX_COMMIT_OK);
    }
}

static void subscribe(struct taker *t)
{
    struct client *c = &t->client;
    bool ordered = t->queue->kind->ordered;
    client_send(c, BASIC_QOS, "421", 0, one_in(4) ? 0 : (int)random_scale(1, 200), one_in(4));
    client_expect(c, BASIC_QOS_OK);
    if (ordered)
        model_subscribe(t->queue);
    t->asked = model_step();
    client_send(c, BASIC_CONSUME, "2ss1t", 0, t->queue->name, "tag",
                (t->no_ack ? NO_ACK : 0) | (ordered ? EXCLUSIVE : 0), NO_TABLE);
    client_expect(c, BASIC_CONSUME_OK);
}

static void cancel(struct taker *t)
{
    client_send(&t->client, BASIC_CANCEL, "s1", "tag", 0);
    client_expect(&t->client, BASIC_CANCEL_OK);
}

static void get(struct taker *t)
{
    struct client *c = &t->client;
    t->asked = model_step();
    client_send(c, BASIC_GET, "2s1", 0, t->queue->name, t->no_ack);
    if (client_expect(c, BASIC_GET_OK) && c->reply.id == BASIC_GET_OK)
        take_delivery(c, &c->reply);
}

static void take_turn(struct taker *t, bool gets)
{
    struct client *c = &t->client;
    bool busy = workload.phase == PHASE_BUSY;
    if (gets) {
        get(t);
        client_idle(c, random_scale(MS, workload.max_rest_us));
    } else if (busy && one_in(50)) {
        cancel(t);
        subscribe(t);
        t->queue->may_overtake |= c->lost;
    } else if (busy && one_in(20)) {
        fiber_sleep(random_scale(MS, SECOND)); /* Without reading, so that its socket fills. */
    } else {
        client_poll(c, now_us() + (arrlen(t->held) ? MS : 250 * MS));
    }
    settle_some(t);
    if (arrlen(t->unproven) > 0 && one_in(8))
        make_sure(t);
}

static void use_connection(struct taker *t)
{
    struct client *c = &t->client;
    const struct queue_kind *kind = t->queue->kind;
    enum phase phase = workload.phase;
    bool gets = phase == PHASE_BUSY && !kind->ordered && one_in(5);
    t->no_ack = kind->no_ack && one_in(2);
    t->transacts = !t->no_ack && one_in(8);
    declare_queue(c, t->queue);
    if (t->transacts) {
        client_send(c, TX_SELECT, "");
        client_expect(c, TX_SELECT_OK);
    }
    if (!gets)
        subscribe(t);
    while (!c->lost && workload.phase != PHASE_OVER &&
           (workload.phase == PHASE_BUSY ? !one_in(200) : !gets))
        take_turn(t, gets);

    uint64_t asked = model_step();
    if (workload.phase == PHASE_BUSY && !t->no_ack && one_in(3))
        client_abort(c);
    else if (client_close(c))
        prove(t, asked);
    else
        t->queue->may_lose |= t->no_ack;
    ARRAY_CLEAR(t->held);
    ARRAY_CLEAR(t->unproven);
}

void consumer_run(void *queue)
{
    struct taker t = {{"a consumer", .notified = take_delivery}, .queue = queue};
    /* The queue may not have heard yet that its last exclusive consumer has gone. */
    t.client.tolerated_code = t.queue->kind->ordered ? AMQP_ACCESS_REFUSED : 0;
    while (now_us() < workload.backlog_until_us && !t.queue->kind->refuses)
        fiber_wait(workload.backlog_until_us);
    while (workload.phase != PHASE_OVER) {
        client_connect(&t.client, nullptr);
        use_connection(&t);
        fiber_sleep(random_scale(MS, SECOND));
    }
}
