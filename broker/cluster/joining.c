/* Letting nodes in, and telling those that are out. Any member does both. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

#include <inttypes.h>

static void send_verdict(struct cluster *c, uint64_t uid, Pb__Verdict__Kind kind,
                         uint32_t member_id, const char *reason)
{
    Pb__Verdict verdict = PB__VERDICT__INIT;
    verdict.kind = kind;
    verdict.cluster_id = c->state->cluster_id;
    verdict.member_id = member_id;
    verdict.reason = (char *)reason;
    verdict.founding = kind == PB__VERDICT__KIND__ADMITTED ? founding_describe(c) : nullptr;
    peers_send(c->ctx->peers, uid, PEER_CONTROL, ENVELOPE(0, VERDICT, verdict, &verdict), nullptr,
               0);
    protobuf_free(verdict.founding);
}

void joining_invite(struct cluster *c, uint64_t uid)
{
    send_verdict(c, uid, PB__VERDICT__KIND__INVITED, 0, "");
}

/* The members' side */

static bool has_lost_its_data(const struct cluster *c, uint32_t node, const Pb__Card *successor)
{
    const Pb__Card *known = c->members[node].card;
    bool same_address = known && strcmp(known->peer, successor->peer) == 0 &&
                        !c->ctx->relays[node] && !peers_is_connected(c->ctx->peers, known->uid);
    return same_address || member_health(c, node) == HEALTH_DEAD;
}

const char *joining_obstacle(const struct cluster *c, const Pb__Card *card)
{
    uint32_t namesake = roster_find(cluster_roster(c), card->name);
    if (namesake && !has_lost_its_data(c, namesake, card))
        return "a running member has the same name; give each node a name of its own";
    if (!namesake && __builtin_popcountll(c->present) == MAX_NODES)
        return "the cluster has 64 members, which is the most";
    return nullptr;
}

/* An application can still be on its way when its sender has been admitted and removed again. It
 * must not be granted a second time, so that node gets its old id, and is then told the rest. */
static uint32_t id_given_to(const struct cluster *c, uint64_t uid)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (cluster_roster(c)->members[node].uid == uid)
            return cluster_roster(c)->members[node].id;
    return 0;
}

static void answer_applicant(struct cluster *c, const Pb__Card *card)
{
    uint32_t id = id_given_to(c, card->uid);
    if (id) {
        send_verdict(c, card->uid, PB__VERDICT__KIND__ADMITTED, id, "");
        return;
    }
    if (!planner_is_free(c))
        return;
    const char *obstacle = joining_obstacle(c, card);
    if (obstacle) {
        send_verdict(c, card->uid, PB__VERDICT__KIND__REFUSED, 0, obstacle);
        return;
    }
    struct plan plan = planner_draft(c);
    plan_admit(&plan, card->uid, card->name, card->zone, card->peer);
    planner_propose(c, &plan);
}

/* nullptr if this node could start afresh and lose nothing by it. */
static const char *reason_to_stay(const struct cluster *c)
{
    if (!c->groups)
        return nullptr;
    if (c->present != node_bit(c->ctx->node))
        return "it is a member of another cluster; remove it from that one first";
    if (!cluster_can_route(c))
        return "it is still starting; try again";
    return catalog_is_empty(c->catalog) ? nullptr
                                        : "it has queues or exchanges of its own, which would be "
                                          "lost; delete them, or its data directory";
}

static void start_over_with(struct cluster *c, const Pb__Card *member)
{
    Pb__Gossip gossip = PB__GOSSIP__INIT;
    gossip.cards = (Pb__Card *[]){(Pb__Card *)member};
    gossip.n_cards = 1;
    store_save_members(c->ctx->store, &gossip.base);
    log_info("starting afresh, to join the cluster of %s", member->name);
    c->fate = FATE_START_OVER;
}

static bool is_seed(struct cluster *c, uint64_t uid)
{
    const struct address_list *seeds = &c->ctx->settings->seeds;
    for (size_t i = 0; i < seeds->count; i++)
        if (peers_seek(c->ctx->peers, &seeds->items[i]).uid == uid)
            return true;
    return false;
}

/* A lone node that was given seeds only later, or a wiped one that did not hear of its cluster in
 * time. Of two that are alone, only one may go to the other. */
static void meet_foreigner(struct cluster *c, const struct stranger *s)
{
    bool attracts = s->cluster_size > 1 || s->card->cluster_id < c->state->cluster_id;
    if (!attracts || !(s->knows_our_name || is_seed(c, s->card->uid)))
        return;
    const char *reason = reason_to_stay(c);
    if (!reason)
        start_over_with(c, s->card);
    else if (log_is_due(&c->complained_ms, c->ctx->now_ms))
        log_warn("%s at %s belongs to another cluster, which this node does not join: %s",
                 s->card->name, s->card->peer, reason);
}

void joining_tick(struct cluster *c)
{
    ARRAY_FOREACH (s, c->strangers) {
        const Pb__Card *card = s->card;
        bool ours = card->cluster_id == c->state->cluster_id;
        if (!c->groups || c->fate != FATE_RUN)
            return;
        if (ours && card->member_id)
            send_verdict(c, card->uid, PB__VERDICT__KIND__REMOVED, card->member_id, "");
        else if (ours)
            answer_applicant(c, card);
        else if (card->member_id)
            meet_foreigner(c, s);
    }
}

/* The other side */

void joining_note_removal(struct cluster *c)
{
    if (c->state->removed)
        return;
    c->state->removed = true;
    c->fate = FATE_REOPEN;
}

static void become_member(struct cluster *c, const Pb__Gossip *members, const Pb__Verdict *verdict)
{
    gossip_remember_now(c, members->cards, members->n_cards);
    /* The member may have the only copy of the founding, without which nobody can be elected. */
    if (verdict->founding && verdict->founding->cluster_id == verdict->cluster_id &&
        founding_follow(c, verdict->founding))
        return;
    c->state->cluster_id = verdict->cluster_id;
    c->state->member_id = verdict->member_id;
    struct checkpoint *cp = checkpoint_new(c->ctx->store);
    replica_create(cp, CATALOG_GROUP, verdict->member_id, nullptr, 1);
    checkpoint_put_node(cp, c->state);
    checkpoint_write_now(cp);
    log_info("joined cluster %016" PRIx64, verdict->cluster_id);
    groups_start(c);
}

static void take_invitation(struct cluster *c, const struct stranger *from)
{
    /* Invitations are repeated, and this identity may have been admitted by now. */
    if (!c->state->member_id && c->wanted_cluster == from->card->cluster_id)
        return;
    const char *reason = reason_to_stay(c);
    if (reason)
        send_verdict(c, from->card->uid, PB__VERDICT__KIND__REFUSED, 0, reason);
    else
        start_over_with(c, from->card);
}

void joining_receive(struct cluster *c, uint64_t uid, const Pb__Verdict *verdict)
{
    struct stranger *from = stranger_find(c, uid);
    bool is_empty = !c->state->member_id;
    if (c->fate != FATE_RUN)
        return;
    if (verdict->kind == PB__VERDICT__KIND__ADMITTED) {
        if (is_empty && from && from->gossip && verdict->cluster_id == c->wanted_cluster &&
            verdict->member_id)
            become_member(c, from->gossip, verdict);
    } else if (verdict->kind == PB__VERDICT__KIND__REMOVED) {
        if (!is_empty && verdict->cluster_id == c->state->cluster_id &&
            verdict->member_id == c->state->member_id)
            joining_note_removal(c);
    } else if (from && verdict->kind == PB__VERDICT__KIND__INVITED) {
        take_invitation(c, from);
    } else if (from) {
        free(from->refusal);
        from->refusal = strdup(verdict->reason);
        if (is_empty && c->ctx->now_ms > c->started_ms + 2 * ELECTION_MS &&
            log_is_due(&c->complained_ms, c->ctx->now_ms))
            log_error("%s does not let this node join: %s", from->card->name, verdict->reason);
    }
}
