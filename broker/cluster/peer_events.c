/* What peers send, and their coming and going. */
#include "broker/cluster/browse.h"
#include "broker/cluster/cluster_internal.h"
#include "broker/cluster/vetting.h"
#include "broker/logger.h"

void cluster_resume_with(struct cluster *c, uint32_t node, enum peer_lane lane)
{
    c->members[node].owed_status = true;
    GROUP_FOREACH (g, c) {
        if (lane == PEER_BULK)
            link_peer_connected(g->link, node);
        if (!g->replica)
            continue;
        replica_peer_connected(g->replica, node, lane);
        /* Spares a cluster that is starting the wait for an election timeout. */
        if (MAX(group_placement(c, g)->home, 1) == c->ctx->node && !cluster_self(c)->has_served)
            replica_campaign(g->replica);
    }
}

static void on_peer_connected(void *context, uint64_t uid, enum peer_lane lane)
{
    struct cluster *c = context;
    uint32_t node = cluster_node_of(c, uid);
    gossip_refresh(c);
    gossip_send_members(c, uid, lane, false);
    if (node)
        cluster_resume_with(c, node, lane);
}

static void on_peer_lost(void *context, uint64_t uid, enum peer_lane lane)
{
    struct cluster *c = context;
    uint32_t node = cluster_node_of(c, uid);
    if (lane == PEER_CONTROL)
        stranger_forget(c, uid);
    if (!node)
        return;
    cluster_self(c)->losses++;
    if (c->ctx->relays[node])
        return;
    if (lane == PEER_CONTROL)
        c->members[node].sent_ms = 0;
    ARRAY_FOREACH (r, c->checkpointer.replicas)
        replica_peer_lost(*r, node);
}

static void take_from_member(struct cluster *c, uint32_t node, const Pb__Envelope *envelope,
                             struct span payload)
{
    struct group *g = c->groups[envelope->group];
    if (!vet_envelope(envelope, payload.bytes, node)) {
        if (log_is_due(&c->complained_ms, c->ctx->now_ms))
            log_error("ignoring a malformed message from %s", member_name(c, node));
        return;
    }
    if (envelope->body_case == PB__ENVELOPE__BODY_STATUS)
        status_receive(c, node, envelope->status);
    else if (envelope->body_case == PB__ENVELOPE__BODY_CENSUS)
        quota_receive(c, node, envelope->census);
    else if (envelope->body_case == PB__ENVELOPE__BODY_FEED)
        link_receive_feed(g->link, envelope->feed, payload.bytes);
    else if (envelope->body_case == PB__ENVELOPE__BODY_DIRECT_REPLY ||
             envelope->body_case == PB__ENVELOPE__BODY_ANSWER)
        replies_receive(c, node, envelope, payload.bytes);
    else if (envelope->body_case == PB__ENVELOPE__BODY_SURVEY)
        surveys_receive(c, node, envelope->survey, payload.bytes);
    else if (envelope->body_case == PB__ENVELOPE__BODY_TALLY)
        tally_receive(c, node, g, envelope->tally);
    else if (envelope->body_case == PB__ENVELOPE__BODY_MEND)
        mending_receive(c, node, g, envelope->mend, payload);
    else if (envelope->body_case == PB__ENVELOPE__BODY_BROWSE)
        browse_receive(c, node, g->id, envelope->browse, payload);
    else if (g->replica)
        replica_receive(g->replica, node, envelope, payload);
}

static void on_peer_message(void *context, uint64_t uid, enum peer_lane lane,
                            const Pb__Envelope *envelope, struct span payload)
{
    struct cluster *c = context;
    if (envelope->body_case == PB__ENVELOPE__BODY_GOSSIP)
        gossip_receive(c, uid, lane, envelope->gossip);
    else if (envelope->body_case == PB__ENVELOPE__BODY_VERDICT)
        joining_receive(c, uid, envelope->verdict);

    uint32_t node = cluster_node_of(c, uid);
    if (!node || envelope->relay_from > MAX_NODES || envelope->relay_to > MAX_NODES)
        return;
    if (lane == PEER_CONTROL && c->members[node].card)
        c->members[node].direct_heard_ms = c->ctx->now_ms;
    uint32_t origin = envelope->relay_from ? envelope->relay_from : node;
    if (envelope->relay_to)
        relay_forward(c, node, lane, envelope, payload);
    else if (c->members[origin].id && envelope->group < arrlenu(c->groups) &&
             !c->groups[envelope->group]->retired)
        take_from_member(c, origin, envelope, payload);
}

struct peer_handlers cluster_peer_handlers(struct cluster *c)
{
    return (struct peer_handlers){c, on_peer_connected, on_peer_lost, on_peer_message};
}
