/* A consumer has a source for each of its subscriptions. With dead letters it has two: an even one
 * whose messages it rejects, and an odd one from which it takes them again. */
#include "broker/ctl/perf/amqp091.h"
#include "broker/ctl/perf/roles.h"
#include "broker/ctl/perf/topology.h"
#include "proto/properties.h"
#include "proto/table.h"

enum { POLL_PAUSE_US = 1000, NO_ACK_BIT = 1 << 1 };

#define STREAM_OFFSET "x-stream-offset"

struct delivery {
    uint64_t tag, size;
    uint32_t source;
    bool is_redelivery;
    int64_t offset;
    struct body_check body;
};

struct consumer {
    struct connection c;
    uint32_t sources, subscribed;
    int64_t *offsets; /* For each source, where its stream goes on. */
    struct delivery delivery;
    uint64_t unacked, last_unacked_tag;
    uint32_t polled,
        found_empty; /* The source of the last basic.get; how many in a row had none. */
    bool is_polling;
};

static void init(struct connection *c)
{
    struct consumer *consumer = (struct consumer *)c;
    consumer->sources = plan_subscriptions_of(c->run->plan, c->id) << c->run->plan->dead_letter;
    consumer->offsets = must_calloc(consumer->sources, sizeof *consumer->offsets);
}

static void release(struct connection *c)
{
    free(((struct consumer *)c)->offsets);
}

static uint32_t subscription_of(const struct connection *c, uint32_t source)
{
    return c->id + (source >> c->run->plan->dead_letter) * (uint32_t)c->run->plan->consumers;
}

static struct short_text queue_of(const struct connection *c, uint32_t source)
{
    const struct plan *plan = c->run->plan;
    return (plan->dead_letter && source % 2 ? topology_morgue : topology_queue)(
        plan, subscription_of(c, source) % plan->queues);
}

static void subscribe(struct consumer *consumer, uint32_t source)
{
    const struct plan *plan = consumer->c.run->plan;
    struct writer *w = &consumer->c.out;
    char tag[16];
    snprintf(tag, sizeof tag, "%" PRIu32, source);
    size_t start = amqp091_begin(w, BASIC_CONSUME, queue_of(&consumer->c, source).text);
    write_short_string(w, bytes_of_string(tag));
    write_u8(w, plan->no_ack ? NO_ACK_BIT : 0);
    size_t arguments = table_begin(w);
    if (plan->stream)
        table_write_int64(w, STREAM_OFFSET, consumer->offsets[source]);
    table_end(w, arguments);
    method_end(w, start);
}

static void begin(struct consumer *consumer)
{
    struct connection *c = &consumer->c;
    consumer->unacked = consumer->subscribed = 0;
    consumer->is_polling = false;
    if (c->run->plan->get) {
        connection_set_ready(c);
        return;
    }
    uint8_t *qos = method_extend(&c->out, CHANNEL, BASIC_QOS, 7);
    store_be8(store_be16(store_be32(qos, 0), (uint16_t)c->run->plan->prefetch), false);
    for (uint32_t source = 0; source < consumer->sources; source++)
        subscribe(consumer, source);
}

static void ack(struct consumer *consumer)
{
    method_write_ack(&consumer->c.out, CHANNEL, consumer->last_unacked_tag, consumer->unacked > 1);
    consumer->unacked = 0;
}

static void poll_next(struct consumer *consumer)
{
    struct connection *c = &consumer->c;
    if (consumer->found_empty == consumer->sources) {
        consumer->found_empty = 0;
        connection_wake(c, POLL_PAUSE_US);
        return;
    }
    consumer->polled = (consumer->polled + 1) % consumer->sources;
    size_t start = amqp091_begin(&c->out, BASIC_GET, queue_of(c, consumer->polled).text);
    write_u8(&c->out, c->run->plan->no_ack);
    method_end(&c->out, start);
    consumer->is_polling = true;
}

/* Acks are not held back for more to come, as the prefetch may allow no more. */
static void send_requests(struct connection *c)
{
    struct consumer *consumer = (struct consumer *)c;
    if (consumer->unacked)
        ack(consumer);
    if (c->run->phase == PHASE_CLOSING)
        connection_leave(c);
    else if (c->run->plan->get && !consumer->is_polling)
        poll_next(consumer);
}

static void begin_delivery(struct consumer *consumer, uint32_t source, struct reader *r)
{
    uint64_t tag = read_u64(r);
    consumer->delivery =
        (struct delivery){.tag = tag, .source = source, .is_redelivery = read_u8(r) & 1};
    if (source >= consumer->sources)
        connection_break(&consumer->c, "it has delivered to an unknown consumer");
}

static void end_delivery(struct consumer *consumer)
{
    struct connection *c = &consumer->c;
    const struct plan *plan = c->run->plan;
    const struct delivery *d = &consumer->delivery;
    consumer->is_polling = false;
    if (c->is_leaving)
        return;
    if (plan->dead_letter && d->source % 2 == 0) {
        store_be8(store_be64(method_extend(&c->out, CHANNEL, BASIC_REJECT, 9), d->tag), false);
        c->run->progressed_us = c->run->now_us;
        return;
    }
    run_take_delivery(c->run, subscription_of(c, d->source), &d->body, d->is_redelivery);
    if (plan->stream)
        consumer->offsets[d->source] = d->offset + 1;
    consumer->last_unacked_tag = d->tag;
    if (!plan->no_ack && ++consumer->unacked == plan->ack_every)
        ack(consumer);
}

/* RabbitMQ skips an offset at each new segment, so counting deliveries would not do. */
static int64_t offset_in(struct bytes raw)
{
    struct properties properties;
    struct amqp_error error;
    struct field field;
    int64_t offset = 0;
    if (properties_parse(raw, &properties, &error) == ST_OK &&
        table_find(properties.headers, STREAM_OFFSET, &field))
        field_integer(&field, &offset);
    return offset;
}

static void take_header(struct consumer *consumer, struct reader *r)
{
    read_u32(r); /* Class and weight. */
    consumer->delivery.size = read_u64(r);
    if (consumer->c.run->plan->stream && !r->failed)
        consumer->delivery.offset = offset_in(r->rest);
    if (consumer->delivery.size == 0)
        end_delivery(consumer);
}

static void receive(struct connection *c)
{
    struct consumer *consumer = (struct consumer *)c;
    for (struct arrival frame; amqp091_next(c, &frame);) {
        switch (frame.kind) {
        case BASIC_DELIVER:
            begin_delivery(consumer, number_in(read_short_string(&frame.rest)), &frame.rest);
            break;
        case FRAME_HEADER:
            take_header(consumer, &frame.rest);
            break;
        case FRAME_BODY:
            body_check_part(&c->run->bodies, &consumer->delivery.body, frame.rest.rest);
            if (consumer->delivery.body.taken >= consumer->delivery.size)
                end_delivery(consumer);
            break;
        case BASIC_GET_OK:
            consumer->found_empty = 0;
            begin_delivery(consumer, consumer->polled, &frame.rest);
            break;
        case BASIC_GET_EMPTY:
            consumer->found_empty++;
            consumer->is_polling = false;
            break;
        case BASIC_CONSUME_OK:
            if (!c->was_ready)
                c->run->progressed_us = c->run->now_us;
            if (++consumer->subscribed == consumer->sources)
                connection_set_ready(c);
            break;
        case CHANNEL_OPEN_OK:
            begin(consumer);
        }
    }
}

const struct role CONSUMER = {&AMQP091, sizeof(struct consumer), init,
                              receive,  send_requests,           release};
