#include "broker/queue/model_testkit.h"

static void give(struct model *m, struct model_consumer *c, struct model_message *message)
{
    message->holder = c->id;
    message->number = c->next_number++;
    c->turn = m->turns++;
}

static void advance(struct model *m, uint64_t queue)
{
    for (size_t at = 0;; at++) {
        struct model_consumer *next = nullptr;
        ARRAY_FOREACH (c, m->consumers)
            if (c->queue == queue && c->subscribed && c->next_number < c->credit &&
                (!next || c->turn < next->turn))
                next = c;
        while (next && at < arrlenu(m->queues[queue]) && m->queues[queue][at].holder)
            at++;
        if (!next || at == arrlenu(m->queues[queue]))
            return;
        give(m, next, &m->queues[queue][at]);
    }
}

enum fate { FATE_GONE, FATE_UNSEEN, FATE_SEEN };

static void let_go(struct model *m, uint64_t queue, uint64_t holder, uint64_t first, uint64_t last,
                   enum fate fate)
{
    size_t kept = 0;
    ARRAY_FOREACH (message, m->queues[queue]) {
        if (message->holder == holder && message->number >= first && message->number <= last) {
            if (fate == FATE_GONE)
                continue;
            message->holder = 0;
            message->returns += fate == FATE_SEEN;
        }
        m->queues[queue][kept++] = *message;
    }
    arrsetlen(m->queues[queue], kept);
}

void model_publish(struct model *m, uint64_t queue, uint64_t serial)
{
    if (queue > PLAIN_QUEUES)
        return;
    arrput(m->queues[queue], (struct model_message){.serial = serial});
    advance(m, queue);
}

static void apply_to_queue(struct model *m, uint32_t node, const struct op *op)
{
    if (op->type == OP_PURGE) {
        let_go(m, op->first, 0, 0, UINT64_MAX, FATE_GONE);
        ARRAY_FOREACH (c, m->consumers)
            if (c->queue == op->first)
                c->purged_before = c->next_number;
    }
    if (op->type != OP_CONSUME && op->type != OP_GET)
        return;
    struct model_consumer c = {.id = op->subject,
                               .queue = op->first,
                               .turn = m->turns++,
                               .node = node,
                               .subscribed = op->type == OP_CONSUME};
    ARRAY_FOREACH (message, m->queues[op->first])
        if (op->type == OP_GET && !message->holder && c.next_number == 0)
            give(m, &c, message);
    arrput(m->consumers, c);
}

static void apply_to_consumer(struct model *m, struct model_consumer *c, const struct op *op)
{
    if (op->type == OP_SETTLE)
        let_go(m, c->queue, c->id, op->first, op->second,
               op->flags == SETTLE_ACK || op->flags == SETTLE_DISCARD ? FATE_GONE : FATE_SEEN);
    if (op->type == OP_CREDIT || op->type == OP_RECALL)
        c->credit = op->type == OP_CREDIT ? op->first : 0;
    if (op->type == OP_RECALL || op->type == OP_RELEASE) {
        let_go(m, c->queue, c->id, MAX(op->first, c->purged_before), UINT64_MAX, FATE_UNSEEN);
        let_go(m, c->queue, c->id, op->first, UINT64_MAX, FATE_GONE);
    }
    if (op->type == OP_RELEASE)
        let_go(m, c->queue, c->id, 0, UINT64_MAX, FATE_SEEN);
    if (op->type == OP_CANCEL || op->type == OP_RELEASE)
        c->subscribed = false;
    advance(m, c->queue);
}

void model_apply(struct model *m, uint32_t node, const struct op *op)
{
    if (op_names_a_queue(op) && op->first <= PLAIN_QUEUES)
        apply_to_queue(m, node, op);
    if (op_names_a_queue(op))
        return;
    ARRAY_FOREACH (c, m->consumers)
        if (c->id == op->subject)
            apply_to_consumer(m, c, op);
}

void model_close_session(struct model *m, uint32_t node)
{
    ARRAY_FOREACH (c, m->consumers)
        c->subscribed &= c->node != node;
    ARRAY_FOREACH (c, m->consumers)
        if (c->node == node)
            apply_to_consumer(m, c, &(struct op){.type = OP_RELEASE, .first = UINT64_MAX});
}

void model_free(struct model *m)
{
    for (size_t queue = 1; queue <= PLAIN_QUEUES; queue++)
        arrfree(m->queues[queue]);
    arrfree(m->consumers);
}
