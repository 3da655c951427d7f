#include "cluster-tests/simulator/disaster.h"

#include "cluster-tests/simulator/census.h"
#include "cluster-tests/simulator/clients/client.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/inspector.h"
#include "cluster-tests/simulator/operator.h"
#include "cluster-tests/simulator/report.h"

enum { DURABLE = 2, NO_ACK = 1, REPLICAS = 3, SPREAD_US = SECOND };

/* A queue that is led from one host, and gets the numbers from 0 on. */
struct hoard {
    struct client client;
    struct fiber *filler;
    uint32_t sent, confirmed;
    uint32_t
        everywhere; /* So many were confirmed long enough ago for every replica to have them. */
};

static struct hoard hoards[MAX_HOSTS];
static bool struck;

static const char *queue_of(const struct hoard *h)
{
    return hosts[h - hoards].name;
}

static void take_confirm(struct client *c, struct reply *reply)
{
    CHECK(reply->id == BASIC_ACK, "promise 2: c%u got %s", c->id, method_name(reply->id));
    CONTAINER_OF(c, struct hoard, client)->confirmed = (uint32_t)read_u64(&reply->arguments);
}

static void publish(struct hoard *h, uint32_t number)
{
    uint8_t body[sizeof number];
    store_be32(body, number);
    client_send(&h->client, BASIC_PUBLISH, "2ss1", 0, "", queue_of(h), 0);
    client_send_content(&h->client, &(struct properties){}, (struct bytes){body, sizeof body});
}

static void fill(void *hoard)
{
    struct hoard *h = hoard;
    while (!struck && !h->client.lost) {
        publish(h, h->sent++);
        client_idle(&h->client, random_scale(MS, 100 * MS));
    }
    client_abort(&h->client);
}

static void begin_hoard(struct hoard *h, struct host *host)
{
    struct client *c = &h->client;
    *c = (struct client){"a hoarder", .notified = take_confirm};
    client_connect(c, host);
    client_send(c, QUEUE_DECLARE, "2s1t", 0, queue_of(h), DURABLE, NO_TABLE);
    client_expect(c, QUEUE_DECLARE_OK);
    client_send(c, CONFIRM_SELECT, "1", 0);
    client_expect(c, CONFIRM_SELECT_OK);
    c->socket->owner = h->filler = fiber_start(nullptr, fill, h);
}

/* What is left has no gap and no repeat, and the queue takes new messages. */
static void examine(struct hoard *h, bool has_a_copy)
{
    struct client *c = &h->client;
    client_connect(c, nullptr);
    publish(h, UINT32_MAX);
    uint32_t left = 0;
    for (;; left++) {
        client_send(c, BASIC_GET, "2s1", 0, queue_of(h), NO_ACK);
        CHECK(client_expect(c, BASIC_GET_OK) && c->reply.id == BASIC_GET_OK,
              "recovery: %s does not deliver", queue_of(h));
        if (load_be32(c->reply.body.ptr) == UINT32_MAX)
            break;
        CHECK(load_be32(c->reply.body.ptr) == left, "recovery: %s is out of order", queue_of(h));
    }
    CHECK(left >= h->everywhere || (left == 0 && !has_a_copy),
          "recovery: %s has %u messages, where a survivor had %u", queue_of(h), left,
          h->everywhere);
    client_send(c, QUEUE_DELETE, "2s1", 0, queue_of(h), 0);
    client_expect(c, QUEUE_DELETE_OK);
    client_close(c);
}

void disaster_strike(void)
{
    uint32_t all = census.members, lost = 0;
    FOR_EACH_HOST (host, all)
        begin_hoard(&hoards[host->index], host);
    fiber_sleep(random_scale(MS, 2 * SECOND));
    FOR_EACH_HOST (host, all)
        hoards[host->index].everywhere = hoards[host->index].confirmed;
    fiber_sleep(SPREAD_US);

    excuses_begin(ALL_HOSTS);
    for (uint64_t count = 1 + random_below(hosts_in(all) - 1); count > 0; count--) {
        struct host *host = hosts_pick(all & ~lost);
        trace("FAULT gone for good: %s", host->name);
        lost |= host_bit(host);
        host_cut_power(host);
        census_bury(host);
        fiber_sleep(random_scale(1, 100 * MS));
    }
    struck = true;
    FOR_EACH_HOST (host, all)
        fiber_join(hoards[host->index].filler);
    inspector_forget();
    operator_recover(lost);
    while (census_unrest())
        fiber_sleep(100 * MS);
    excuses_end();
    FOR_EACH_HOST (host, all)
        examine(&hoards[host->index], hosts_in(lost) < REPLICAS);
}
