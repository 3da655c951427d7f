#include "broker/ctl/perf/amqp091.h"
#include "broker/ctl/perf/publishes.h"
#include "broker/ctl/perf/roles.h"
#include "broker/ctl/perf/window.h"

struct publisher {
    struct connection c;
    struct window window;
    uint64_t uncommitted;
    bool is_committing;
};

static void init(struct connection *c)
{
    ((struct publisher *)c)->window = window_new(c);
}

static void release(struct connection *c)
{
    window_free(&((struct publisher *)c)->window);
}

static void publish(struct connection *c)
{
    struct publisher *p = (struct publisher *)c;
    if (p->is_committing)
        return;
    for (const struct stamp *stamp; connection_has_room(c) && (stamp = window_peek(&p->window));) {
        publishes_write(c, stamp);
        window_advance(&p->window);
        p->uncommitted++;
    }
    uint64_t transaction = c->run->plan->transaction;
    p->is_committing =
        transaction && p->uncommitted &&
        (p->uncommitted == transaction || (p->window.is_spent && !window_peek(&p->window)));
    if (p->is_committing)
        method_write_empty(&c->out, CHANNEL, TX_COMMIT);
    else if (window_is_done(&p->window))
        connection_leave(c);
}

static void begin(struct publisher *p)
{
    const struct plan *plan = p->c.run->plan;
    window_rewind(&p->window);
    p->uncommitted = 0;
    p->is_committing = false;
    if (plan->transaction)
        method_write_empty(&p->c.out, CHANNEL, TX_SELECT);
    else if (plan->no_confirms)
        connection_set_ready(&p->c);
    else
        store_be8(method_extend(&p->c.out, CHANNEL, CONFIRM_SELECT, 1), 0);
}

static void receive(struct connection *c)
{
    struct publisher *p = (struct publisher *)c;
    for (struct arrival method; amqp091_next(c, &method);) {
        switch (method.kind) {
        case BASIC_ACK:
        case BASIC_NACK: {
            /* A tag of 0, which stands for all, wraps round to the highest. */
            struct method_settle settle = method_read_ack(&method.rest);
            uint64_t tag = settle.delivery_tag - 1;
            window_settle(&p->window, settle.multiple ? 0 : tag, tag, method.kind == BASIC_ACK);
            break;
        }
        case TX_COMMIT_OK:
            window_settle(&p->window, 0, UINT64_MAX, true);
            p->uncommitted = 0;
            p->is_committing = false;
            break;
        case CHANNEL_OPEN_OK:
            begin(p);
            break;
        case CONFIRM_SELECT_OK:
        case TX_SELECT_OK:
            connection_set_ready(c);
        }
    }
}

const struct role PUBLISHER = {&AMQP091, sizeof(struct publisher), init, receive, publish, release};
