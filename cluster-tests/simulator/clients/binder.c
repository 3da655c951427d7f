/* A client that changes the routing on one node and, once answered, publishes on another. */
#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/report.h"

enum { DURABLE = 2, MANDATORY = 1, NO_ACK = 1 };
#define EXCHANGE "amq.direct"

struct binder {
    struct client declarer, sender;
    char queue[32];
    bool returned, confirmed;
};

static void take_outcome(struct client *c, struct reply *reply)
{
    struct binder *b = CONTAINER_OF(c, struct binder, sender);
    CHECK(reply->id != BASIC_NACK, "promise 2: c%u had a message for %s nacked", c->id, b->queue);
    *(reply->id == BASIC_RETURN ? &b->returned : &b->confirmed) = true;
}

/* Waits for the declarer's answer, and then sees where a message goes. */
static void try_route(struct binder *b, enum method_id answer, const char *exchange, bool routes)
{
    struct client *c = &b->sender;
    if (!client_expect(&b->declarer, answer))
        return;
    trace("c%u has %s for %s", b->declarer.id, method_name(answer), b->queue);
    b->returned = b->confirmed = false;
    client_send(c, BASIC_PUBLISH, "2ss1", 0, exchange, b->queue, MANDATORY);
    client_send_content(c, &(struct properties){}, bytes_of_string(b->queue));
    while (!c->lost && !b->confirmed)
        client_poll(c, FOREVER);
    if (c->lost)
        return;
    CHECK(b->returned != routes, "promise 4: a publish on %s missed %s for %s on %s", c->host->name,
          method_name(answer), b->queue, b->declarer.host->name);
    if (c->host != b->declarer.host)
        tally(TALLY_BINDINGS);
    if (!routes)
        return;
    client_send(c, BASIC_GET, "2s1", 0, b->queue, NO_ACK);
    if (client_expect(c, BASIC_GET_OK))
        CHECK(bytes_is(c->reply.body, b->queue), "promise 1: %s lost its message", b->queue);
}

/* False if the declare had no answer, and may yet take effect after a delete. */
static bool try_new_queue(struct binder *b)
{
    struct client *c = &b->declarer;
    client_send(c, QUEUE_DECLARE, "2s1t", 0, b->queue, DURABLE, NO_TABLE);
    try_route(b, QUEUE_DECLARE_OK, "", true);
    if (c->lost)
        return false;
    client_send(c, QUEUE_BIND, "2sss1t", 0, b->queue, EXCHANGE, b->queue, 0, NO_TABLE);
    try_route(b, QUEUE_BIND_OK, EXCHANGE, true);
    client_send(c, QUEUE_UNBIND, "2ssst", 0, b->queue, EXCHANGE, b->queue, NO_TABLE);
    try_route(b, QUEUE_UNBIND_OK, EXCHANGE, false);
    return true;
}

static void delete_queue(struct binder *b)
{
    for (;; client_connect(&b->declarer, nullptr)) {
        client_send(&b->declarer, QUEUE_DELETE, "2s1", 0, b->queue, 0);
        try_route(b, QUEUE_DELETE_OK, "", false);
        if (!b->declarer.lost)
            return;
    }
}

void binder_run(void *)
{
    struct binder b = {.declarer = {"a declarer", .lost = true},
                       .sender = {"its publisher", .notified = take_outcome, .lost = true}};
    for (uint32_t round = 0; workload.phase == PHASE_BUSY; round++) {
        if (b.sender.lost) {
            client_connect(&b.sender, nullptr);
            client_send(&b.sender, CONFIRM_SELECT, "1", 0);
            client_expect(&b.sender, CONFIRM_SELECT_OK);
        }
        if (b.declarer.lost)
            client_connect(&b.declarer, nullptr);
        snprintf(b.queue, sizeof b.queue, "brief-%u", round);
        if (try_new_queue(&b))
            delete_queue(&b);
        fiber_sleep(random_scale(10 * MS, workload.max_rest_us));
        if (one_in(10))
            client_close(one_in(2) ? &b.sender : &b.declarer);
    }
    client_close(&b.sender);
    client_close(&b.declarer);
}
