/* Who the other members are, and how they are. The roster alone adds and removes them; but as ids
 * come only from there, a card that shows one is believed before our own roster has caught up. */
#include "broker/cluster/cluster_internal.h"

enum { DEAD_MS = 1200 };

static bool is_void(const struct cluster *c, uint32_t id)
{
    const struct roster *roster = cluster_roster(c);
    const struct roster_member *listed = &roster->members[seat_node(id)];
    return roster->version > 0 && seat_serial(id) <= roster->last_serial &&
           (listed->id != id || listed->standing == STANDING_VACANT);
}

static void forget_member(struct cluster *c, uint32_t node)
{
    struct context *ctx = c->ctx;
    struct member *m = &c->members[node];
    /* It has yet to be told. */
    if (m->card && peers_is_connected(ctx->peers, ctx->uids[node]))
        stranger_add(c, m->card);
    else
        protobuf_free(m->card);
    /* Its links and its lease outlive it. */
    *m =
        (struct member){.known_since_ms = m->heard_ms, .may_route_until_ms = m->may_route_until_ms};
    ctx->uids[node] = ctx->relays[node] = 0;
    c->present &= ~node_bit(node);
    c->members_changed = true;
}

bool members_note(struct cluster *c, uint32_t id, uint64_t uid)
{
    uint32_t node = seat_node(id);
    struct member *m = &c->members[node];
    if (id == m->id)
        return uid == c->ctx->uids[node];
    if (id < m->id || is_void(c, id) || (m->id && node == c->ctx->node))
        return false;
    if (m->id)
        forget_member(c, node);
    m->id = id;
    m->known_since_ms = c->ctx->now_ms;
    c->ctx->uids[node] = uid;
    c->present |= node_bit(node);
    return true;
}

void members_follow_roster(struct cluster *c)
{
    MEMBER_FOREACH (node, c) {
        if (is_void(c, c->members[node].id) && node == c->ctx->node)
            joining_note_removal(c);
        else if (is_void(c, c->members[node].id))
            forget_member(c, node);
    }
    for (uint32_t node = 1; node <= MAX_NODES; node++) {
        const struct roster_member *listed = &cluster_roster(c)->members[node];
        if (listed->standing != STANDING_VACANT)
            members_note(c, listed->id, listed->uid);
    }
}

uint32_t cluster_node_of(const struct cluster *c, uint64_t uid)
{
    MEMBER_FOREACH (node, c)
        if (c->ctx->uids[node] == uid)
            return node;
    return 0;
}

bool member_is_alive(const struct cluster *c, uint32_t node)
{
    const struct member *m = &c->members[node];
    return node == c->ctx->node || (m->heard_ms && c->ctx->now_ms < m->heard_ms + ELECTION_MS);
}

uint64_t member_silence_ms(const struct cluster *c, uint32_t node)
{
    const struct member *m = &c->members[node];
    return node == c->ctx->node ? 0 : c->ctx->now_ms - MAX(m->heard_ms, m->known_since_ms);
}

enum health member_health(const struct cluster *c, uint32_t node)
{
    if (member_is_alive(c, node))
        return HEALTH_ALIVE;
    /* One that another member hears is only cut off from us. */
    MEMBER_FOREACH (other, c)
        if (member_is_alive(c, other) && (c->members[other].reaches & node_bit(node)))
            return HEALTH_SUSPECT;
    return member_silence_ms(c, node) < DEAD_MS ? HEALTH_SUSPECT : HEALTH_DEAD;
}

bool member_is_draining(const struct cluster *c, uint32_t node)
{
    const struct roster_member *listed = &cluster_roster(c)->members[node];
    const Pb__Card *card = member_card(c, node);
    return listed->id == c->members[node].id &&
           (listed->standing == STANDING_REMOVING || (card && card->boot == listed->drained_boot));
}

const char *member_name(const struct cluster *c, uint32_t node)
{
    return cluster_roster(c)->members[node].name;
}

const char **cluster_addresses(const struct cluster *c)
{
    const char **addresses = nullptr;
    MEMBER_FOREACH (node, c) {
        const Pb__Card *card = member_card(c, node);
        if (card)
            arrput(addresses, card->amqp);
    }
    return addresses;
}

const Pb__Card *member_card(const struct cluster *c, uint32_t node)
{
    return node == c->ctx->node ? c->card : c->members[node].card;
}
