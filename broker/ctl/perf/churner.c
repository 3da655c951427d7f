/* A round of churn counts as a message would, and its end as the confirm. */
#include "broker/ctl/perf/amqp091.h"
#include "broker/ctl/perf/roles.h"
#include "broker/ctl/perf/topology.h"
#include "broker/ctl/perf/window.h"

struct churner {
    struct connection c;
    struct window window;
    bool is_busy;
};

static void init(struct connection *c)
{
    ((struct churner *)c)->window = window_new(c);
    if (c->run->plan->churn == CHURN_QUEUES)
        c->run->declarable = c->crew->size;
}

static void release(struct connection *c)
{
    window_free(&((struct churner *)c)->window);
}

static void begin_round(struct connection *c)
{
    struct churner *churner = (struct churner *)c;
    if (churner->is_busy)
        return;
    churner->is_busy = window_peek(&churner->window) != nullptr;
    if (!churner->is_busy) {
        if (window_is_done(&churner->window))
            connection_leave(c);
        return;
    }
    window_advance(&churner->window);
    if (c->run->plan->churn == CHURN_QUEUES)
        topology_declare_queue(&c->out, c->run->plan, c->id);
    else
        AMQP091.say_goodbye(c);
}

static void end_round(struct churner *churner)
{
    window_settle(&churner->window, 0, UINT64_MAX, true);
    churner->is_busy = false;
}

static void receive(struct connection *c)
{
    struct churner *churner = (struct churner *)c;
    for (struct arrival answer; amqp091_next(c, &answer);) {
        switch (answer.kind) {
        case CHANNEL_OPEN_OK:
            if (churner->is_busy && c->run->plan->churn == CHURN_CONNECTIONS)
                end_round(churner);
            window_rewind(&churner->window);
            churner->is_busy = false;
            connection_set_ready(c);
            break;
        case CONNECTION_CLOSE_OK:
            connection_renew(c);
            break;
        case QUEUE_DECLARE_OK:
            topology_delete_queue(&c->out, c->run->plan, c->id);
            break;
        case QUEUE_DELETE_OK:
            end_round(churner);
        }
    }
}

const struct role CHURNER = {&AMQP091, sizeof(struct churner), init, receive, begin_round, release};
