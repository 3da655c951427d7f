/* Each keeper has every so-manyth queue. They go round the brokers, and so do the leaders. */
#include "broker/ctl/perf/amqp091.h"
#include "broker/ctl/perf/roles.h"
#include "broker/ctl/perf/topology.h"

struct keeper {
    struct connection c;
    uint64_t done;
    unsigned unanswered;
};

static void send_requests(struct connection *c)
{
    struct keeper *k = (struct keeper *)c;
    struct run *run = c->run;
    bool is_declaring = run->phase == PHASE_DECLARING;
    uint64_t queue = c->id + k->done * c->crew->size;
    if (k->unanswered)
        return;
    if (run->has_failed || queue >= (is_declaring ? run->plan->queues : run->declarable)) {
        connection_leave(c);
    } else if (is_declaring) {
        run->declarable = MAX(run->declarable, queue + 1);
        k->unanswered = k->done ? 0 : topology_declare_exchange(&c->out, run->plan);
        k->unanswered += topology_declare_queue(&c->out, run->plan, queue);
    } else {
        k->unanswered = queue ? 0 : topology_delete_exchange(&c->out, run->plan);
        k->unanswered += topology_delete_queue(&c->out, run->plan, queue);
    }
}

static void receive(struct connection *c)
{
    struct keeper *k = (struct keeper *)c;
    for (struct arrival answer; amqp091_next(c, &answer);) {
        if (answer.kind == CHANNEL_OPEN_OK) {
            k->unanswered = 0;
            connection_set_ready(c);
        } else if (answer.kind >> 16 > CLASS_CHANNEL && k->unanswered && --k->unanswered == 0) {
            k->done++;
            c->run->chores++;
            c->run->progressed_us = c->run->now_us;
        }
        if (answer.kind == QUEUE_DELETE_OK && !c->run->plan->stream)
            c->run->left_over += read_u32(&answer.rest);
    }
}

const struct role KEEPER = {&AMQP091, sizeof(struct keeper), .receive = receive,
                            .send = send_requests};
