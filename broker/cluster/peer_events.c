/* What peers send, and their coming and going. */
#include "broker/cluster/cluster_internal.h"

uint32_t cluster_node_of(const struct cluster *c, uint64_t uid)
{
    for (uint32_t node = 1; node <= c->member_count; node++)
        if (c->ctx->uids[node] == uid)
            return node;
    return 0;
}

void cluster_resume_with(struct cluster *c, uint32_t node, enum peer_lane lane)
{
    c->members[node].owed_status = true;
    ARRAY_FOREACH (g, c->groups) {
        if (lane == PEER_BULK)
            link_peer_connected(g->link, node);
        if (!g->replica)
            continue;
        replica_peer_connected(g->replica, node, lane);
        /* Spares a cluster that is starting the wait for an election timeout. */
        if (g->home == c->ctx->node && !cluster_self(c)->has_served)
            replica_campaign(g->replica);
    }
}

static void on_peer_connected(void *context, uint64_t uid, enum peer_lane lane)
{
    struct cluster *c = context;
    uint32_t node = cluster_node_of(c, uid);
    founding_announce(c, uid, lane);
    if (c->members[node].trusted)
        cluster_resume_with(c, node, lane);
}

static void on_peer_lost(void *context, uint64_t uid, enum peer_lane lane)
{
    struct cluster *c = context;
    uint32_t node = cluster_node_of(c, uid);
    founding_forget(c, uid);
    if (!c->members[node].trusted)
        return;
    cluster_self(c)->losses++;
    if (c->ctx->relays[node])
        return;
    if (lane == PEER_CONTROL)
        c->members[node].sent_ms = 0;
    ARRAY_FOREACH (r, c->checkpointer.replicas)
        replica_peer_lost(*r, node);
}

static void on_peer_message(void *context, uint64_t uid, enum peer_lane lane,
                            const Pb__Envelope *envelope, struct span payload)
{
    struct cluster *c = context;
    uint32_t node = cluster_node_of(c, uid);
    bool trusted = c->members[node].trusted;
    if (envelope->body_case == PB__ENVELOPE__BODY_FOUNDING) {
        founding_receive(c, uid, envelope->founding);
        node = cluster_node_of(c, uid);
        for (enum peer_lane each = 0; each < PEER_LANES; each++)
            if (!trusted && c->members[node].trusted)
                cluster_resume_with(c, node, each);
    }
    if (lane == PEER_CONTROL)
        c->members[node].direct_heard_ms = c->ctx->now_ms;
    if (!trusted || envelope->group >= arrlenu(c->groups) || envelope->relay_from > c->member_count)
        return;
    if (envelope->relay_to) {
        relay_forward(c, node, lane, envelope, payload);
        return;
    }
    node = envelope->relay_from ? envelope->relay_from : node;

    struct group *g = &c->groups[envelope->group];
    if (envelope->body_case == PB__ENVELOPE__BODY_STATUS)
        status_receive(c, node, envelope->status);
    else if (envelope->body_case == PB__ENVELOPE__BODY_FEED)
        link_receive_feed(g->link, envelope->feed, payload.bytes);
    else if (envelope->body_case == PB__ENVELOPE__BODY_DIRECT_REPLY ||
             envelope->body_case == PB__ENVELOPE__BODY_ANSWER)
        replies_receive(c, node, envelope, payload.bytes);
    else if (g->replica)
        replica_receive(g->replica, node, envelope, payload);
}

struct peer_handlers cluster_peer_handlers(struct cluster *c)
{
    return (struct peer_handlers){c, on_peer_connected, on_peer_lost, on_peer_message};
}
