/* Direct replies, which go straight to the node of the consumer that waits for them. */
#include "broker/cluster/cluster_internal.h"

static bool offer(const struct cluster *c, struct reply_address address,
                  const struct bytes *message)
{
    struct endpoint *e = endpoint_find(c->ctx, address.endpoint);
    return e && e->ops->reply && e->ops->reply(e, address, message);
}

static Pb__Event answer_for(uint64_t asker, bool exists)
{
    Pb__Event answer = PB__EVENT__INIT;
    answer.kind = exists ? PB__EVENT_KIND__PRESENT : PB__EVENT_KIND__ABSENT;
    answer.subject = asker;
    return answer;
}

static void take_answer(const struct cluster *c, const Pb__Event *answer)
{
    struct endpoint *e = endpoint_find(c->ctx, answer->subject);
    if (e && e->ops->event)
        e->ops->event(e, answer);
}

/* False if the endpoint is not on another node that we can reach. */
static bool forward(struct cluster *c, struct reply_address address, uint64_t asker,
                    struct bytes message)
{
    uint32_t node = endpoint_node(address.endpoint);
    if (node == c->ctx->node || node == 0 || node > MAX_NODES || context_is_congested(c->ctx, node))
        return false;
    Pb__DirectReply reply = PB__DIRECT_REPLY__INIT;
    reply.endpoint = address.endpoint;
    reply.token = address.token;
    reply.vhost = address.vhost;
    reply.asker = asker;
    context_send(c->ctx, node, PEER_BULK, ENVELOPE(0, DIRECT_REPLY, direct_reply, &reply),
                 &(struct span){.bytes = message}, 1);
    return true;
}

void cluster_send_reply(struct cluster *c, struct reply_address address, struct bytes message)
{
    if (!forward(c, address, 0, message))
        offer(c, address, &message);
}

void cluster_ask_reply_consumer(struct cluster *c, struct reply_address address, uint64_t asker)
{
    if (forward(c, address, asker, (struct bytes){}))
        return;
    Pb__Event answer = answer_for(asker, offer(c, address, nullptr));
    take_answer(c, &answer);
}

void replies_receive(struct cluster *c, uint32_t from, const Pb__Envelope *envelope,
                     struct bytes payload)
{
    if (envelope->body_case == PB__ENVELOPE__BODY_ANSWER) {
        take_answer(c, envelope->answer);
        return;
    }
    const Pb__DirectReply *reply = envelope->direct_reply;
    bool exists = offer(c, (struct reply_address){reply->endpoint, reply->token, reply->vhost},
                        reply->asker ? nullptr : &payload);
    Pb__Event answer = answer_for(reply->asker, exists);
    if (reply->asker)
        context_send(c->ctx, from, PEER_BULK, ENVELOPE(0, ANSWER, answer, &answer), nullptr, 0);
}
