/* Reaching a node through another when the direct path is cut. All that nodes send each other may
 * be lost, repeated or late, so nothing above this needs to know, beyond being told when to send
 * again. */
#include "broker/cluster/cluster_internal.h"

enum {
    /* Shorter than an election timeout, so that a cut path does not even cause a pre-vote. */
    DIRECT_SILENCE_MS = 4 * HEARTBEAT_MS,
    MAX_RELAYED_BACKLOG_BYTES = 64 * MIB,
};

static bool is_direct(const struct cluster *c, uint32_t node)
{
    const struct member *m = &c->members[node];
    return c->ctx->now_ms < m->direct_heard_ms + DIRECT_SILENCE_MS &&
           peers_backlog(c->ctx->peers, c->ctx->uids[node]) != SIZE_MAX;
}

uint64_t relay_reachable(const struct cluster *c)
{
    uint64_t reachable = 0;
    MEMBER_FOREACH (node, c)
        reachable |= is_direct(c, node) ? node_bit(node) : 0;
    return reachable;
}

static uint32_t choose_relay(const struct cluster *c, uint32_t node)
{
    if (node == c->ctx->node || is_direct(c, node))
        return 0;
    MEMBER_FOREACH (other, c)
        if ((c->members[other].reaches & node_bit(node)) && is_direct(c, other))
            return other;
    return 0;
}

void relay_tick(struct cluster *c)
{
    struct context *ctx = c->ctx;
    MEMBER_FOREACH (node, c) {
        struct member *m = &c->members[node];
        uint32_t relay = choose_relay(c, node);
        uint64_t losses = relay ? c->members[relay].losses : 0;
        /* Gives the other side something to hear, should the direct path come back. */
        if (relay)
            gossip_send_card(c, ctx->uids[node], PEER_CONTROL);
        m->owed_resumption |= relay != ctx->relays[node] || losses != m->relay_losses;
        ctx->relays[node] = relay;
        m->relay_losses = losses;

        if (!m->owed_resumption || (!relay && !is_direct(c, node)))
            continue;
        m->owed_resumption = false;
        for (enum peer_lane lane = 0; lane < PEER_LANES; lane++)
            cluster_resume_with(c, node, lane);
    }
}

void relay_forward(struct cluster *c, uint32_t from, enum peer_lane lane,
                   const Pb__Envelope *envelope, struct span payload)
{
    uint64_t uid = c->ctx->uids[envelope->relay_to];
    size_t backlog = peers_backlog(c->ctx->peers, uid);
    if (lane == PEER_BULK && backlog > MAX_RELAYED_BACKLOG_BYTES) {
        cluster_self(c)->losses++;
        return;
    }
    Pb__Envelope forwarded = *envelope;
    forwarded.relay_to = 0;
    forwarded.relay_from = from;
    peers_send(c->ctx->peers, uid, lane, &forwarded, &payload, 1);
}
