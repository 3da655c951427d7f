/* Each node counts only its own, and asks the others when a limit applies. Bids that are made at
 * the same time are ordered by their tickets, which form a Lamport clock, and each counts those
 * before it. So they neither exceed the limit together, nor all turn each other away. */
#include "broker/cluster/quota.h"

#include "broker/cluster/cluster_internal.h"

/* A node that does not answer is taken to have lost its clients. */
enum { ANSWER_TIMEOUT_MS = 2000 };

struct quota {
    uint64_t key;
    uint64_t held;
    TAILQ_HEAD(, bid) bids; /* By rising ticket. */
    UT_hash_handle hh;
};

struct bid {
    uint64_t ticket;
    uint64_t awaited; /* A bit for each node. */
    uint64_t elsewhere;
    uint64_t give_up_ms;
    TAILQ_ENTRY(bid) entry;
};

static struct quota *find_quota(const struct cluster *c, uint64_t key)
{
    struct quota *quota;
    HASH_FIND(hh, c->quotas, &key, sizeof key, quota);
    return quota;
}

static uint64_t count_before(const struct quota *quota, uint64_t ticket)
{
    uint64_t count = quota->held;
    for (const struct bid *bid = TAILQ_FIRST(&quota->bids); bid && bid->ticket < ticket;
         bid = TAILQ_NEXT(bid, entry))
        count++;
    return count;
}

static void send_census(struct cluster *c, uint32_t node, Pb__Census *census)
{
    context_send(c->ctx, node, PEER_CONTROL, ENVELOPE(0, CENSUS, census, census), nullptr, 0);
}

static struct bid *bid_new(struct cluster *c, struct quota *quota)
{
    struct bid *bid = NEW(struct bid);
    bid->ticket = ++c->last_ticket;
    bid->give_up_ms = c->ctx->now_ms + ANSWER_TIMEOUT_MS;
    TAILQ_INSERT_TAIL(&quota->bids, bid, entry);
    Pb__Census question = PB__CENSUS__INIT;
    question.quota = quota->key;
    question.ticket = bid->ticket;
    MEMBER_FOREACH (node, c) {
        if (node == c->ctx->node || !member_is_alive(c, node))
            continue;
        bid->awaited |= node_bit(node);
        send_census(c, node, &question);
    }
    return bid;
}

void quota_receive(struct cluster *c, uint32_t from, const Pb__Census *census)
{
    const struct quota *quota = find_quota(c, census->quota);
    if (!census->is_answer) {
        Pb__Census answer = *census;
        answer.is_answer = true;
        /* Of two equal tickets, the lower node's comes first. */
        answer.count = quota ? count_before(quota, census->ticket + (c->ctx->node < from)) : 0;
        c->last_ticket = MAX(c->last_ticket, census->ticket);
        send_census(c, from, &answer);
        return;
    }
    struct bid *bid = quota ? TAILQ_FIRST(&quota->bids) : nullptr;
    while (bid && bid->ticket != census->ticket)
        bid = TAILQ_NEXT(bid, entry);
    if (bid && (bid->awaited & node_bit(from))) {
        bid->awaited &= ~node_bit(from);
        bid->elsewhere += census->count;
    }
}

static void end_bid(struct claim *claim)
{
    TAILQ_REMOVE(&claim->quota->bids, claim->bid, entry);
    free(claim->bid);
    claim->bid = nullptr;
}

static struct quota *quota_for(struct cluster *c, uint64_t key)
{
    struct quota *quota = find_quota(c, key);
    if (quota)
        return quota;
    quota = NEW(struct quota);
    quota->key = key;
    TAILQ_INIT(&quota->bids);
    HASH_ADD(hh, c->quotas, key, sizeof key, quota);
    return quota;
}

enum status quota_claim(struct cluster *c, struct claim *claim, enum quota_kind kind,
                        uint64_t owner, uint64_t limit)
{
    if (!claim->quota) {
        claim->quota = quota_for(c, owner * QUOTA_KINDS + kind);
        if (limit == UINT64_MAX)
            claim->quota->held++;
        else
            claim->bid = bid_new(c, claim->quota);
    }
    const struct bid *bid = claim->bid;
    if (!bid)
        return ST_OK;
    if (bid->awaited && c->ctx->now_ms < bid->give_up_ms)
        return ST_AGAIN;
    if (count_before(claim->quota, bid->ticket) + bid->elsewhere >= limit) {
        quota_release(c, claim);
        return ST_REFUSED;
    }
    end_bid(claim);
    claim->quota->held++;
    return ST_OK;
}

void quota_release(struct cluster *c, struct claim *claim)
{
    struct quota *quota = claim->quota;
    if (!quota)
        return;
    if (claim->bid)
        end_bid(claim);
    else
        quota->held--;
    claim->quota = nullptr;
    if (quota->held == 0 && TAILQ_EMPTY(&quota->bids)) {
        HASH_DEL(c->quotas, quota);
        free(quota);
    }
}
