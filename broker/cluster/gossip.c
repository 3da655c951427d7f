/* Gossip: each node's card says who and where it is. Nodes swap the cards of all members when they
 * connect, and every second with one member at random, and dial whomever they hear of. The cards
 * are also kept on disk, so a node finds its cluster when all its seeds have gone. */
#include "broker/cluster/cluster_internal.h"
#include "broker/settings_values.h"
#include "broker/store/data_dir.h"
#include "broker/version.h"

enum { GOSSIP_PERIOD_MS = 1000 };

struct stranger *stranger_find(const struct cluster *c, uint64_t uid)
{
    ARRAY_FOREACH (s, c->strangers)
        if (s->card->uid == uid)
            return s;
    return nullptr;
}

void stranger_forget(struct cluster *c, uint64_t uid)
{
    struct stranger *s = stranger_find(c, uid);
    if (!s)
        return;
    protobuf_free(s->card);
    protobuf_free(s->gossip);
    free(s->refusal);
    *s = arrpop(c->strangers);
}

struct stranger *stranger_add(struct cluster *c, Pb__Card *card)
{
    struct stranger *s = stranger_find(c, card->uid);
    if (!s) {
        arrput(c->strangers, (struct stranger){});
        s = &arrlast(c->strangers);
    }
    protobuf_free(s->card);
    s->card = card;
    return s;
}

void gossip_load(struct cluster *c)
{
    struct writer file = {};
    data_dir_read_members(c->ctx->settings->data_dir, &file);
    if (file.len > 0)
        c->remembered = protobuf_unpack(&pb__gossip__descriptor, writer_bytes(&file));
    writer_free(&file);
}

void gossip_free(struct cluster *c)
{
    MEMBER_FOREACH (node, c)
        protobuf_free(c->members[node].card);
    while (arrlenu(c->strangers) > 0)
        stranger_forget(c, c->strangers[0].card->uid);
    arrfree(c->strangers);
    protobuf_free(c->card);
    protobuf_free(c->remembered);
}

static Pb__Card **other_cards(const struct cluster *c)
{
    Pb__Card **cards = nullptr;
    MEMBER_FOREACH (node, c)
        if (c->members[node].card)
            arrput(cards, c->members[node].card);
    return cards;
}

/* A node can lose its data between its admission and showing its card, and is then still missed. */
static char **cardless_names(const struct cluster *c)
{
    char **names = nullptr;
    MEMBER_FOREACH (node, c)
        if (!member_card(c, node))
            arrput(names, (char *)member_name(c, node));
    return names;
}

static void send_cards(struct cluster *c, uint64_t uid, enum peer_lane lane, Pb__Card **cards,
                       bool wants_reply)
{
    Pb__Gossip gossip = PB__GOSSIP__INIT;
    arrins(cards, 0, c->card);
    PB_SET_ARRAY(gossip, cards, cards);
    char **cardless = cardless_names(c);
    PB_SET_ARRAY(gossip, cardless, cardless);
    gossip.wants_reply = wants_reply;
    peers_send(c->ctx->peers, uid, lane, ENVELOPE(0, GOSSIP, gossip, &gossip), nullptr, 0);
    arrfree(cards);
    arrfree(cardless);
}

void gossip_send_card(struct cluster *c, uint64_t uid, enum peer_lane lane)
{
    send_cards(c, uid, lane, nullptr, false);
}

void gossip_send_members(struct cluster *c, uint64_t uid, enum peer_lane lane, bool wants_reply)
{
    send_cards(c, uid, lane, other_cards(c), wants_reply);
}

/* A wildcard says nothing, so it gives way to the address that peers reach us at. */
static struct address_text advertised(const struct cluster *c, const struct address *chosen,
                                      const struct address *listened)
{
    struct address address = chosen->port ? *chosen : *listened;
    const char *local = peers_local_host(c->ctx->peers);
    if (strcmp(address.host, "0.0.0.0") == 0 || strcmp(address.host, "::") == 0)
        snprintf(address.host, sizeof address.host, "%s", local[0] ? local : "localhost");
    return address_format(&address);
}

static bool tells_the_same(const Pb__Card *a, const Pb__Card *b)
{
    return a && a->cluster_id == b->cluster_id && a->member_id == b->member_id &&
           a->proposal == b->proposal && strcmp(a->peer, b->peer) == 0 &&
           strcmp(a->amqp, b->amqp) == 0 && strcmp(a->version, b->version) == 0;
}

void gossip_refresh(struct cluster *c)
{
    const struct settings *settings = c->ctx->settings;
    struct address_text peer = advertised(c, &settings->peer_advertise, &settings->peer_listen);
    struct address_text amqp = advertised(c, &settings->amqp_advertise, &settings->amqp_listen);
    Pb__Card card = PB__CARD__INIT;
    card.uid = c->state->uid;
    card.boot = c->ctx->boot;
    card.serial = c->card ? c->card->serial + 1 : 0;
    card.cluster_id = c->state->member_id ? c->state->cluster_id : c->wanted_cluster;
    card.member_id = c->state->member_id;
    card.proposal = c->proposal;
    card.name = (char *)settings->name;
    card.zone = (char *)settings->zone;
    card.version = (char *)TERCET_VERSION;
    card.peer = peer.text;
    card.amqp = amqp.text;
    if (tells_the_same(c->card, &card))
        return;
    protobuf_free(c->card);
    c->card = protobuf_clone(&card.base);

    /* On both connections, so that it comes before whatever a member sends next. */
    for (enum peer_lane lane = 0; lane < PEER_LANES; lane++) {
        MEMBER_FOREACH (node, c)
            gossip_send_members(c, c->ctx->uids[node], lane, lane == PEER_CONTROL);
        ARRAY_FOREACH (s, c->strangers)
            gossip_send_members(c, s->card->uid, lane, false);
    }
}

/* False unless it is the card of another member. */
static bool take_card(struct cluster *c, const Pb__Card *card)
{
    if (!c->groups || card->cluster_id != c->state->cluster_id || !card->member_id ||
        card->uid == c->state->uid || !members_note(c, card->member_id, card->uid))
        return false;
    uint32_t node = seat_node(card->member_id);
    Pb__Card *known = c->members[node].card;
    if (known &&
        (card->boot < known->boot || (card->boot == known->boot && card->serial <= known->serial)))
        return true;
    c->members[node].card = protobuf_clone(&card->base);
    c->members_changed |= !tells_the_same(known, card);
    /* Before it serves: with no member on its disk, a node takes itself for a lone one. */
    if (!c->remembered)
        gossip_remember_now(c, &c->members[node].card, 1);
    /* What we sent it before it was a member was dropped. */
    for (enum peer_lane lane = 0; !known && lane < PEER_LANES; lane++)
        cluster_resume_with(c, node, lane);
    protobuf_free(known);
    stranger_forget(c, card->uid);
    return true;
}

void gossip_meet_members(struct cluster *c)
{
    gossip_refresh(c);
    for (size_t i = 0; c->remembered && i < c->remembered->n_cards; i++)
        take_card(c, c->remembered->cards[i]);
    for (size_t i = arrlenu(c->strangers); i-- > 0;)
        take_card(c, c->strangers[i].card);
    MEMBER_FOREACH (node, c)
        gossip_send_members(c, c->ctx->uids[node], PEER_CONTROL, true);
    c->members_changed = true;
}

void gossip_receive(struct cluster *c, uint64_t uid, enum peer_lane lane, const Pb__Gossip *gossip)
{
    if (gossip->n_cards == 0 || gossip->cards[0]->uid != uid)
        return;
    const Pb__Card *own = gossip->cards[0];
    if (take_card(c, own)) {
        for (size_t i = 1; i < gossip->n_cards; i++)
            take_card(c, gossip->cards[i]);
        if (gossip->wants_reply)
            gossip_send_members(c, uid, lane, false);
        return;
    }
    /* The two connections do not keep order with each other. */
    if (lane != PEER_CONTROL)
        return;
    struct stranger *s = stranger_add(c, protobuf_clone(&own->base));
    protobuf_free(s->gossip);
    s->gossip = protobuf_clone(&gossip->base);
    s->cluster_size = (uint32_t)(gossip->n_cards + gossip->n_cardless);
    s->knows_our_name = false;
    for (size_t i = 1; i < gossip->n_cards; i++)
        s->knows_our_name |= strcmp(gossip->cards[i]->name, c->ctx->settings->name) == 0;
    for (size_t i = 0; i < gossip->n_cardless; i++)
        s->knows_our_name |= strcmp(gossip->cardless[i], c->ctx->settings->name) == 0;
    founding_advance(c);
    joining_tick(c);
}

void gossip_seek(struct cluster *c, const char *address)
{
    struct address parsed;
    if (settings_parse_address(address, &parsed) == nullptr)
        peers_seek(c->ctx->peers, &parsed);
}

static void seek_missing_members(struct cluster *c)
{
    const struct address_list *seeds = &c->ctx->settings->seeds;
    bool needs_seeds = c->present == node_bit(c->ctx->node);
    MEMBER_FOREACH (node, c) {
        const Pb__Card *card = c->members[node].card;
        if (node == c->ctx->node || peers_is_connected(c->ctx->peers, c->ctx->uids[node]))
            continue;
        needs_seeds = true;
        gossip_seek(c, card ? card->peer : cluster_roster(c)->members[node].first_address);
    }
    for (size_t i = 0; needs_seeds && i < seeds->count; i++)
        peers_seek(c->ctx->peers, &seeds->items[i]);
}

static Pb__Gossip members_record(const struct cluster *c, Pb__Card **members, size_t count)
{
    Pb__Gossip gossip = PB__GOSSIP__INIT;
    gossip.cards = members;
    gossip.n_cards = count;
    gossip.logged_by = c->groups ? c->state->uid : 0;
    return gossip;
}

static void save_members(struct cluster *c)
{
    Pb__Card **cards = other_cards(c);
    Pb__Gossip gossip = members_record(c, cards, arrlenu(cards));
    store_save_members(c->ctx->store, &gossip.base);
    arrfree(cards);
    c->members_changed = false;
}

void gossip_remember_now(struct cluster *c, Pb__Card **members, size_t count)
{
    Pb__Gossip gossip = members_record(c, members, count);
    struct writer packed = {};
    write_protobuf(&packed, &gossip.base);
    data_dir_write_members(c->ctx->settings->data_dir, writer_bytes(&packed));
    protobuf_free(c->remembered);
    c->remembered = protobuf_clone(&gossip.base);
    writer_free(&packed);
}

static void swap_with_any(struct cluster *c)
{
    uint64_t reachable = relay_reachable(c);
    if (!reachable)
        return;
    c->gossip_rounds++;
    uint64_t random =
        XXH3_64bits_withSeed(&c->gossip_rounds, sizeof c->gossip_rounds, c->state->uid);
    for (uint64_t skip = random % (uint64_t)__builtin_popcountll(reachable); skip > 0; skip--)
        reachable &= reachable - 1;
    gossip_send_members(c, c->ctx->uids[__builtin_ctzll(reachable) + 1], PEER_CONTROL, true);
}

void gossip_tick(struct cluster *c)
{
    gossip_refresh(c);
    if (c->groups)
        seek_missing_members(c);
    if (c->members_changed && c->remembered && c->fate == FATE_RUN)
        save_members(c);
    if (c->ctx->now_ms < c->gossiped_ms + GOSSIP_PERIOD_MS)
        return;
    c->gossiped_ms = c->ctx->now_ms;
    swap_with_any(c);
    /* Also shows the connection to be alive, as statuses do between members. */
    ARRAY_FOREACH (s, c->strangers)
        gossip_send_members(c, s->card->uid, PEER_CONTROL, false);
}
