/* A receiver has a link for each of its subscriptions. */
#include "broker/ctl/perf/amqp10.h"
#include "broker/ctl/perf/roles.h"

struct source {
    uint32_t deliveries, granted_at; /* The link's count now, and when it last got credit. */
    uint32_t delivery_id;
    struct writer parts; /* Of a message that takes several transfers. */
};

struct receiver {
    struct connection c;
    struct source *sources;
    uint32_t *links, count, attached;
    uint32_t next_transfer;
    uint32_t first_unsettled, unsettled;
};

static void init(struct connection *c)
{
    struct receiver *r = (struct receiver *)c;
    r->count = plan_subscriptions_of(c->run->plan, c->id);
    r->sources = must_calloc(r->count, sizeof *r->sources);
    r->links = must_calloc(r->count, sizeof *r->links);
}

static void release(struct connection *c)
{
    struct receiver *r = (struct receiver *)c;
    for (uint32_t link = 0; link < r->count; link++)
        writer_free(&r->sources[link].parts);
    free(r->sources);
    free(r->links);
}

static uint32_t subscription_of(const struct connection *c, uint32_t link)
{
    return c->id + link * (uint32_t)c->run->plan->consumers;
}

static void settle(struct receiver *r)
{
    struct writer *w = &r->c.out;
    if (!r->unsettled)
        return;
    struct outgoing frame = amqp10_begin(w, DISPOSITION);
    value_write_number(w, VALUE_BOOL, true); /* As the receiver. */
    amqp10_write_uints(w, (uint32_t[]){r->first_unsettled, r->first_unsettled + r->unsettled - 1},
                       2);
    value_write_number(w, VALUE_BOOL, true);
    value_write_descriptor(w, OUTCOME_ACCEPTED);
    value_end(w, value_begin(w, VALUE_LIST), 0);
    amqp10_end_fields(w, frame, 5);
    r->unsettled = 0;
}

static void accept_delivery(struct receiver *r, uint32_t delivery_id)
{
    if (delivery_id != r->first_unsettled + r->unsettled)
        settle(r);
    if (r->unsettled++ == 0)
        r->first_unsettled = delivery_id;
    if (r->unsettled == r->c.run->plan->ack_every)
        settle(r);
}

static void grant_credit(struct receiver *r, uint32_t link)
{
    struct source *source = &r->sources[link];
    struct outgoing frame = amqp10_begin(&r->c.out, FLOW);
    amqp10_write_uints(&r->c.out,
                       (uint32_t[]){r->next_transfer, SESSION_WINDOW, 0, SESSION_WINDOW, link,
                                    source->deliveries, (uint32_t)r->c.run->plan->prefetch},
                       7);
    amqp10_end_fields(&r->c.out, frame, 7);
    source->granted_at = source->deliveries;
}

static void check_message(struct connection *c, uint32_t link, struct bytes sections)
{
    enum { FIRST_ACQUIRER = 3, DELIVERY_COUNT, FIELDS };
    struct body_check body = {};
    bool is_redelivery = false;
    for (struct reader r = {.rest = sections}; r.rest.len > 0 && !r.failed;) {
        struct value section = value_read(&r), fields[FIELDS];
        if (section.descriptor == SECTION_DATA)
            body_check_part(&c->run->bodies, &body, section.data);
        if (section.descriptor != SECTION_HEADER)
            continue;
        amqp10_read_fields(items_of(&section), fields, FIELDS);
        /* A broker need not count the deliveries to a connection that broke. */
        is_redelivery =
            fields[DELIVERY_COUNT].number || (c->run->reconnects && !fields[FIRST_ACQUIRER].number);
    }
    run_take_delivery(c->run, subscription_of(c, link), &body, is_redelivery);
}

static void take_transfer(struct receiver *r, const struct incoming *frame)
{
    enum { HANDLE, DELIVERY_ID, MORE = 5, FIELDS };
    const struct plan *plan = r->c.run->plan;
    struct value fields[FIELDS];
    amqp10_read_fields(frame->fields, fields, FIELDS);
    uint32_t link = amqp10_link_of(&r->c, fields[HANDLE].number, r->links, r->count);
    struct source *source = &r->sources[link];
    r->next_transfer++;
    if (fields[DELIVERY_ID].type != VALUE_NULL)
        source->delivery_id = (uint32_t)fields[DELIVERY_ID].number;
    if (fields[MORE].number || source->parts.len)
        write_bytes(&source->parts, frame->payload);
    if (fields[MORE].number)
        return;
    check_message(&r->c, link, source->parts.len ? writer_bytes(&source->parts) : frame->payload);
    source->parts.len = 0;
    if (!plan->no_ack)
        accept_delivery(r, source->delivery_id);
    if (++source->deliveries - source->granted_at > plan->prefetch / 4)
        grant_credit(r, link);
}

static void begin(struct receiver *r, const struct incoming *frame)
{
    const struct plan *plan = r->c.run->plan;
    struct value fields[2];
    amqp10_read_fields(frame->fields, fields, ARRAY_LEN(fields));
    r->next_transfer = (uint32_t)fields[1].number;
    r->attached = r->unsettled = 0;
    for (uint32_t link = 0; link < r->count; link++)
        amqp10_attach(&r->c, link, subscription_of(&r->c, link) % plan->queues, true, plan->no_ack);
}

static void take_attach(struct receiver *r, const struct incoming *frame)
{
    enum { HANDLE = 1, DELIVERIES = 9, FIELDS };
    struct value fields[FIELDS];
    amqp10_read_fields(frame->fields, fields, FIELDS);
    amqp10_learn_handle(&r->c, frame, r->links, r->count);
    uint32_t link = amqp10_link_of(&r->c, fields[HANDLE].number, r->links, r->count);
    r->sources[link].deliveries = (uint32_t)fields[DELIVERIES].number;
    r->sources[link].parts.len = 0;
    grant_credit(r, link);
    if (++r->attached == r->count && !r->c.is_broken)
        connection_set_ready(&r->c);
}

static void receive(struct connection *c)
{
    struct receiver *r = (struct receiver *)c;
    for (struct incoming frame; amqp10_next(c, &frame);) {
        if (frame.kind == TRANSFER && !c->is_leaving)
            take_transfer(r, &frame);
        else if (frame.kind == ATTACH)
            take_attach(r, &frame);
        else if (frame.kind == BEGIN)
            begin(r, &frame);
    }
}

static void send_outcomes(struct connection *c)
{
    settle((struct receiver *)c);
    if (c->run->phase == PHASE_CLOSING)
        connection_leave(c);
}

const struct role RECEIVER = {&AMQP10, sizeof(struct receiver), init,
                              receive, send_outcomes,           release};
