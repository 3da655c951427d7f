/* A sender has a link to each queue. Counts of transfers and deliveries wrap at 32 bits. */
#include "broker/ctl/perf/amqp10.h"
#include "broker/ctl/perf/roles.h"
#include "broker/ctl/perf/window.h"

enum { TRANSFER_OVERHEAD = 96 }; /* At most, with the sections that precede the body. */

struct credit {
    uint32_t used, limit;
};

struct sender {
    struct connection c;
    struct window window;
    struct credit session, *credits;
    uint32_t *links, attached;
    uint64_t tag;     /* Of the message being sent. */
    uint64_t written; /* Of its body. */
};

static void init(struct connection *c)
{
    struct sender *s = (struct sender *)c;
    s->window = window_new(c);
    s->credits = must_calloc(c->run->plan->queues, sizeof *s->credits);
    s->links = must_calloc(c->run->plan->queues, sizeof *s->links);
}

static void release(struct connection *c)
{
    struct sender *s = (struct sender *)c;
    window_free(&s->window);
    free(s->credits);
    free(s->links);
}

static bool has_credit(struct credit credit)
{
    return (int32_t)(credit.limit - credit.used) > 0;
}

static void write_sections(struct writer *w, const struct plan *plan)
{
    value_write_descriptor(w, SECTION_HEADER);
    size_t start = value_begin(w, VALUE_LIST);
    value_write_number(w, VALUE_BOOL, !plan->transient);
    value_end(w, start, 1);
    value_write_descriptor(w, SECTION_DATA);
    write_u8(w, VALUE_BINARY);
    write_u32(w, (uint32_t)plan->size);
}

/* Returns whether it was the message's last. */
static bool write_transfer(struct sender *s, uint32_t link, const struct stamp *stamp)
{
    const struct plan *plan = s->c.run->plan;
    struct writer *w = &s->c.out;
    size_t len = MIN(plan->size - s->written, s->c.frame_max - TRANSFER_OVERHEAD);
    bool is_last = s->written + len == plan->size;
    struct outgoing frame = amqp10_begin(w, TRANSFER);
    amqp10_write_uints(w, (uint32_t[]){link, (uint32_t)s->tag}, 2);
    value_write_bytes(w, VALUE_BINARY, (struct bytes){(const uint8_t *)&s->tag, sizeof s->tag});
    amqp10_write_uints(w, (uint32_t[]){0}, 1);
    value_write_number(w, VALUE_BOOL, plan->no_confirms);
    value_write_number(w, VALUE_BOOL, !is_last);
    amqp10_end_fields(w, frame, 6);
    if (s->written == 0)
        write_sections(w, plan);
    body_store(&s->c.run->bodies, stamp, s->written, len, writer_extend(w, len));
    amqp10_end(w, frame);
    s->written = is_last ? 0 : s->written + len;
    s->session.used++;
    return is_last;
}

static void send_transfers(struct connection *c)
{
    struct sender *s = (struct sender *)c;
    for (const struct stamp *stamp; connection_has_room(c) && (stamp = window_peek(&s->window));) {
        uint32_t link = audit_queue_of(c->run->plan, stamp);
        if (!has_credit(s->session) || (s->written == 0 && !has_credit(s->credits[link])))
            break;
        if (!write_transfer(s, link, stamp))
            continue;
        s->credits[link].used++;
        s->tag++;
        window_advance(&s->window);
    }
    if (window_is_done(&s->window))
        connection_leave(c);
}

static void begin(struct sender *s, const struct incoming *frame)
{
    const struct plan *plan = s->c.run->plan;
    struct value fields[3];
    amqp10_read_fields(frame->fields, fields, ARRAY_LEN(fields));
    s->session = (struct credit){.limit = (uint32_t)MIN(fields[2].number, INT32_MAX)};
    s->tag = s->written = s->attached = 0;
    window_rewind(&s->window);
    for (uint32_t link = 0; link < plan->queues; link++) {
        s->credits[link] = (struct credit){};
        amqp10_attach(&s->c, link, link, false, plan->no_confirms);
    }
}

static void take_flow(struct sender *s, const struct incoming *frame)
{
    enum { NEXT_INCOMING, INCOMING_WINDOW, HANDLE = 4, DELIVERIES, CREDIT, FIELDS };
    struct value fields[FIELDS];
    amqp10_read_fields(frame->fields, fields, FIELDS);
    s->session.limit =
        (uint32_t)(fields[NEXT_INCOMING].number + MIN(fields[INCOMING_WINDOW].number, INT32_MAX));
    if (fields[HANDLE].type == VALUE_NULL)
        return;
    uint32_t link =
        amqp10_link_of(&s->c, fields[HANDLE].number, s->links, (uint32_t)s->c.run->plan->queues);
    s->credits[link].limit =
        (uint32_t)(fields[DELIVERIES].number + MIN(fields[CREDIT].number, INT32_MAX));
}

static uint64_t tag_of(const struct sender *s, const struct value *delivery_id)
{
    return s->tag - (uint32_t)(s->tag - delivery_id->number);
}

static void take_disposition(struct sender *s, const struct incoming *frame)
{
    enum { FIRST = 1, LAST, STATE = 4, FIELDS };
    struct value fields[FIELDS];
    amqp10_read_fields(frame->fields, fields, FIELDS);
    window_settle(&s->window, tag_of(s, &fields[FIRST]),
                  tag_of(s, &fields[fields[LAST].type == VALUE_NULL ? FIRST : LAST]),
                  fields[STATE].descriptor == OUTCOME_ACCEPTED);
}

static void receive(struct connection *c)
{
    struct sender *s = (struct sender *)c;
    uint32_t links = (uint32_t)c->run->plan->queues;
    for (struct incoming frame; amqp10_next(c, &frame);) {
        switch (frame.kind) {
        case DISPOSITION:
            take_disposition(s, &frame);
            break;
        case FLOW:
            take_flow(s, &frame);
            break;
        case ATTACH:
            amqp10_learn_handle(c, &frame, s->links, links);
            if (++s->attached == links && !c->is_broken)
                connection_set_ready(c);
            break;
        case BEGIN:
            begin(s, &frame);
        }
    }
}

const struct role SENDER = {&AMQP10, sizeof(struct sender), init, receive, send_transfers, release};
