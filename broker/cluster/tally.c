/* Counting what queues hold, at their leader and outside the log, so that looking changes nothing.
 */
#include "broker/cluster/cluster_internal.h"

static void take_answer(const struct cluster *c, const Pb__Tally *answer)
{
    struct endpoint *e = endpoint_find(c->ctx, answer->asker);
    if (e && e->ops->tally && answer->n_counts == TALLY_COUNTS * answer->n_queues)
        e->ops->tally(e, answer);
}

void tally_receive(struct cluster *c, uint32_t from, const struct group *g, const Pb__Tally *tally)
{
    if (tally->n_counts > 0) {
        take_answer(c, tally);
        return;
    }
    if (!g->shard)
        return;
    uint64_t *counts = nullptr;
    for (size_t i = 0; i < tally->n_queues; i++) {
        struct queue_counts queue = shard_count(g->shard, tally->queues[i]);
        uint64_t *to = arraddnptr(counts, TALLY_COUNTS);
        to[TALLY_READY] = queue.ready;
        to[TALLY_WAITING] = queue.waiting;
        to[TALLY_UNACKED] = queue.unacked;
        to[TALLY_CONSUMERS] = queue.consumers;
        to[TALLY_READY_BYTES] = queue.ready_bytes;
        to[TALLY_FIRST_CONSUMER] = queue.first_consumer;
    }
    Pb__Tally answer = *tally;
    PB_SET_ARRAY(answer, counts, counts);
    if (from == c->ctx->node)
        take_answer(c, &answer);
    else if (counts)
        context_send(c->ctx, from, PEER_BULK, ENVELOPE(g->id, TALLY, tally, &answer), nullptr, 0);
    arrfree(counts);
}

bool cluster_ask_tally(struct cluster *c, uint32_t shard, const Pb__Tally *question)
{
    const struct group *g = c->groups[shard];
    if (!group_is_led(c, g))
        return false;
    if (group_is_ours(c, g))
        tally_receive(c, c->ctx->node, g, question);
    else
        context_send(c->ctx, g->leader, PEER_BULK,
                     ENVELOPE(shard, TALLY, tally, (Pb__Tally *)question), nullptr, 0);
    return true;
}
