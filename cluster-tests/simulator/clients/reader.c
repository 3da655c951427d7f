/* A client that reads a stream: from an offset, through a filter, or under a name. All readers must
 * find the same message at the same offset. The model hears of each when it is first found. */
#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/report.h"
#include "proto/table.h"

#include <inttypes.h>

enum { MULTIPLE = 1 };
enum manner { FROM_OFFSET, FILTERED, NAMED, MANNERS };

struct stream_client {
    struct client client;
    struct model_queue *stream;
    enum manner manner;
    uint32_t name;
    uint64_t lowest, highest; /* The next delivery's offset, if nothing is trimmed or filtered. */
    uint64_t unacked_tag;
    uint64_t acked, surely_acked; /* Under its name: the offsets after those. */
};

const char *filter_value_of(uint32_t message)
{
    return message % 3 == 0 ? "third" : "other";
}

static bool passes_filter(struct bytes body)
{
    return strcmp(filter_value_of(load_be32(body.ptr)), "third") == 0;
}

static void compare_or_record(struct stream_client *r, uint64_t offset, struct bytes body)
{
    struct model_queue *q = r->stream;
    if (offset < arrlenu(q->log) && q->log[offset]) {
        CHECK(bytes_equal(body, model_body(q->log[offset])),
              "c%u found another message than m%u at offset %" PRIu64 " of %s", r->client.id,
              q->log[offset]->id, offset, q->name);
        tally(TALLY_REPLAYS);
    } else if (r->manner != FILTERED) {
        struct sighting *s = model_deliver(q, r->client.id, 0, body, false);
        model_settle(s, ACKED);
        while (arrlenu(q->log) <= offset)
            arrput(q->log, nullptr);
        q->log[offset] = s->copy->message;
    }
}

static void check_passed_over(const struct stream_client *r, uint64_t offset)
{
    const struct model_queue *q = r->stream;
    for (uint64_t at = r->highest; at < offset && !q->may_lose; at++)
        CHECK(r->manner == FILTERED &&
                  (at >= arrlenu(q->log) || !passes_filter(model_body(q->log[at]))),
              "promise 1 or 2: c%u was not given offset %" PRIu64 " of %s", r->client.id, at,
              q->name);
}

static void take_delivery(struct client *c, struct reply *reply)
{
    struct stream_client *r = CONTAINER_OF(c, struct stream_client, client);
    read_short_string(&reply->arguments);
    r->unacked_tag = read_u64(&reply->arguments);
    struct field field;
    int64_t stated;
    CHECK(table_find(properties_load(reply->properties).headers, "x-stream-offset", &field) &&
              field_integer(&field, &stated),
          "c%u got a message with no offset", c->id);
    uint64_t offset = (uint64_t)stated;
    trace("c%u reads offset %" PRIu64 " of %s", c->id, offset, r->stream->name);
    CHECK(offset >= r->lowest, "promise 2: c%u went back to offset %" PRIu64 " of %s", c->id,
          offset, r->stream->name);
    CHECK(r->manner != FILTERED || passes_filter(reply->body), "c%u got what it had filtered out",
          c->id);
    check_passed_over(r, offset);
    compare_or_record(r, offset, reply->body);
    r->lowest = r->highest = offset + 1;
}

static void subscribe(struct stream_client *r)
{
    struct client *c = &r->client;
    struct writer arguments = {};
    r->lowest = r->highest = one_in(2) ? 0 : random_below(arrlenu(r->stream->log) + 1);
    if (r->manner == NAMED) {
        char name[16];
        snprintf(name, sizeof name, "reader-%u", r->name);
        table_write_string(&arguments, "x-stream-consumer", bytes_of_string(name));
        r->lowest = r->surely_acked;
        r->highest = r->acked;
    }
    if (r->manner == FILTERED)
        table_write_string(&arguments, "x-stream-filter", BYTES_LITERAL("third"));
    table_write_int64(&arguments, "x-stream-offset", r->manner == NAMED ? 0 : (int64_t)r->lowest);
    client_send(c, BASIC_QOS, "421", 0, (int)random_scale(20, 2000), 0);
    client_expect(c, BASIC_QOS_OK);
    client_send(c, BASIC_CONSUME, "2ss1t", 0, r->stream->name, "tag", 0, writer_bytes(&arguments));
    client_expect(c, BASIC_CONSUME_OK);
    writer_free(&arguments);
}

static void take_turn(struct stream_client *r)
{
    struct client *c = &r->client;
    if (workload.phase == PHASE_BUSY && one_in(20))
        fiber_sleep(random_scale(MS, SECOND)); /* Without reading, so that its socket fills. */
    client_poll(c, now_us() + 250 * MS);
    if (!r->unacked_tag || c->lost)
        return;
    client_send(c, BASIC_ACK, "81", r->unacked_tag, MULTIPLE);
    r->unacked_tag = 0;
    if (r->manner != NAMED)
        return;
    /* A count follows the channel's earlier acks to the stream. */
    uint64_t acked = r->lowest;
    r->acked = MAX(r->acked, acked);
    if (one_in(8) && ask_queue(c, r->stream, &(uint32_t){}))
        r->surely_acked = acked;
}

/* In the end every reader must get to the last message that any has seen. */
static bool is_done(const struct stream_client *r)
{
    return workload.phase == PHASE_OVER &&
           (r->stream->may_lose || r->manner == FILTERED || r->highest >= arrlenu(r->stream->log));
}

void reader_run(void *stream)
{
    static uint32_t names;
    struct stream_client r = {{"a reader", .notified = take_delivery}, stream, .name = ++names};
    while (now_us() < workload.backlog_until_us)
        fiber_wait(workload.backlog_until_us);
    while (!is_done(&r)) {
        r.manner = random_below(MANNERS);
        r.unacked_tag = 0;
        client_connect(&r.client, nullptr);
        declare_queue(&r.client, r.stream);
        subscribe(&r);
        while (!r.client.lost && !is_done(&r) &&
               (workload.phase == PHASE_BUSY ? !one_in(100) : r.manner != FILTERED))
            take_turn(&r);
        if (workload.phase == PHASE_BUSY && one_in(3))
            client_abort(&r.client);
        else
            client_close(&r.client);
        fiber_sleep(random_scale(MS, SECOND));
    }
}
