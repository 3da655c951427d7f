/* What an empty node does: it joins the cluster that a seed belongs to, or founds one.
 *
 * A founding takes every seed: each must be empty, have met all the others, and have no other
 * seeds. The result is a function of who they are. So no order of starting can make two clusters,
 * and no more can seed lists that overlap. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"
#include "broker/settings_values.h"
#include "broker/store/data_dir.h"

#include <inttypes.h>
#include <openssl/rand.h>

/* A node with no seed but itself may be a member that has lost its data, so it first gives that
 * cluster the time to call. */
enum { ALONE_AFTER_MS = 1000 };

/* The groups of data in format 1 may be stored already, and then lack only their seats. */
static void store_founding(struct cluster *c, const Pb__Founding *founding)
{
    struct store *store = c->ctx->store;
    struct roster *roster = NEW(struct roster);
    for (uint32_t node = 1; node <= founding->n_members; node++) {
        const Pb__Member *founder = founding->members[node - 1];
        struct roster_member *m = &roster->members[node];
        *m = (struct roster_member){seat_make(0, node), founder->uid, .standing = STANDING_ACTIVE};
        snprintf(m->name, sizeof m->name, "%s", founder->name);
        if (founder->uid == c->state->uid)
            c->state->member_id = m->id;
    }
    plan_found(roster, (uint32_t)founding->n_members);
    c->state->cluster_id = founding->cluster_id;

    struct checkpoint *cp = checkpoint_new(store);
    for (uint32_t group = 0; group < arrlenu(roster->placements); group++) {
        const struct seat *seat = roster_seat(roster, group, seat_node(c->state->member_id));
        Pb__GroupState *stored = store_get_group(store, group);
        if (stored) {
            stored->seat = seat->id;
            checkpoint_put_group(cp, group, stored);
        } else if (seat) {
            groups_create_replica(cp, &roster->placements[group], group, seat, 1);
        }
        if (group == CATALOG_GROUP)
            catalog_put_roster(cp, (struct keyspace){store, group, stored ? stored->generation : 0},
                               roster);
        protobuf_free(stored);
    }
    checkpoint_put_node(cp, c->state);
    checkpoint_write_now(cp);
    roster_free(roster);
}

void founding_load(struct cluster *c)
{
    struct context *ctx = c->ctx;
    c->state = store_get_node(ctx->store);
    if (!c->state && data_dir_has_log(ctx->settings->data_dir))
        store_damaged(ctx->store, "is empty");
    if (!c->state) {
        uint64_t random[2];
        INVARIANT(RAND_bytes((unsigned char *)random, sizeof random) == 1);
        pb__node_state__init(c->state = NEW(Pb__NodeState));
        c->state->uid = random[0] | 1;
        c->state->log_salt = random[1];
    }
    ctx->boot = ++c->state->boot;

    Pb__Founding *format_1 = c->state->founding;
    c->state->founding = nullptr;
    if (format_1)
        store_founding(c, format_1);
    else
        store_put_node(ctx->store, c->state);
    protobuf_free(format_1);
}

static bool is_member(const Pb__Card *card)
{
    return card && card->member_id;
}

static const Pb__Card *card_at(struct cluster *c, const struct address *seed)
{
    uint64_t uid = peers_seek(c->ctx->peers, seed).uid;
    const struct stranger *s = stranger_find(c, uid);
    return uid == c->state->uid ? c->card : s ? s->card : nullptr;
}

/* The one that we were part of or invited to, that of a seed, or one that misses us. */
static uint64_t choose_cluster(struct cluster *c)
{
    const struct address_list *seeds = &c->ctx->settings->seeds;
    uint64_t remembered = c->remembered ? c->remembered->cards[0]->cluster_id : 0, chosen = 0;
    for (size_t i = 0; c->remembered && i < c->remembered->n_cards; i++)
        gossip_seek(c, c->remembered->cards[i]->peer);
    for (size_t i = 0; i < seeds->count; i++) {
        const Pb__Card *card = card_at(c, &seeds->items[i]);
        /* A seed may have gone to another cluster since, while ours counts on us. */
        if (!chosen && !remembered && is_member(card))
            chosen = card->cluster_id;
    }
    ARRAY_FOREACH (s, c->strangers) {
        bool misses_us = is_member(s->card) && !chosen && !remembered && s->knows_our_name;
        if (misses_us)
            gossip_remember_now(c, &s->card, 1);
        if (misses_us || (is_member(s->card) && s->card->cluster_id == remembered))
            chosen = s->card->cluster_id;
    }
    return chosen;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const Pb__Card *const *)a)->name, (*(const Pb__Card *const *)b)->name);
}

#define WAIT(c, ...)                                                                               \
    ((c)->ctx->now_ms > (c)->started_ms + ALONE_AFTER_MS && !(c)->wanted_cluster &&                \
             log_is_due(&(c)->complained_ms, (c)->ctx->now_ms)                                     \
         ? log_info(__VA_ARGS__)                                                                   \
         : (void)0)

/* Finds the founders, in the order of their names. Returns how many, or 0 if they are not known. */
static size_t gather_founders(struct cluster *c, const Pb__Card *founders[SETTINGS_MAX_SEEDS])
{
    const struct address_list *seeds = &c->ctx->settings->seeds;
    bool includes_us = seeds->count == 0;
    founders[0] = c->card;
    if (c->remembered) {
        WAIT(c, "waiting for the members of cluster %016" PRIx64 ", to join them",
             c->remembered->cards[0]->cluster_id);
        return 0;
    }
    for (size_t i = 0; i < seeds->count; i++) {
        struct peer_sighting sighting = peers_seek(c->ctx->peers, &seeds->items[i]);
        if (!(founders[i] = card_at(c, &seeds->items[i]))) {
            WAIT(c, "waiting for the seed %s: %s", address_format(&seeds->items[i]).text,
                 sighting.problem ? sighting.problem : "it has yet to answer");
            return 0;
        }
        /* Each of the nodes behind such a name could take itself for the only one. */
        includes_us |= founders[i] == c->card && !(sighting.ambiguous && seeds->count == 1);
    }
    if (!includes_us) {
        WAIT(c, "waiting for a seed to have a cluster. To found one, list every founder among the "
                "seeds, this node too");
        return 0;
    }
    size_t count = MAX(seeds->count, 1);
    qsort(founders, count, sizeof(Pb__Card *), compare_names);
    for (size_t i = 1; i < count; i++) {
        if (compare_names(&founders[i - 1], &founders[i]) == 0) {
            WAIT(c,
                 "two seeds lead to a node called '%s'; list each node once, and give each its "
                 "own name",
                 founders[i]->name);
            return 0;
        }
    }
    return count;
}

static bool all_agree(struct cluster *c, const Pb__Card **founders, size_t count)
{
    /* One that has founded it has seen them agree. */
    if (c->wanted_cluster)
        return c->wanted_cluster == c->proposal;
    for (size_t i = 0; i < count; i++) {
        if (founders[i] != c->card && founders[i]->proposal != c->proposal) {
            WAIT(c, "waiting for %s to have met the same seeds, to found the cluster",
                 founders[i]->name);
            return false;
        }
    }
    /* The others may join the first to found it, and then only that one can be elected. */
    for (size_t i = MAX_CATALOG_VOTERS; i < count; i++)
        if (founders[i] == c->card)
            return false;
    return count > 1 || !c->ctx->settings->secret[0] ||
           c->ctx->now_ms >= c->started_ms + ALONE_AFTER_MS;
}

static Pb__Founding *founding_of(uint64_t cluster_id, Pb__Member *members, size_t count)
{
    Pb__Member *pointers[MAX_NODES];
    for (size_t i = 0; i < count; i++)
        pointers[i] = &members[i];
    Pb__Founding founding = PB__FOUNDING__INIT;
    founding.cluster_id = cluster_id;
    founding.members = pointers;
    founding.n_members = count;
    return protobuf_clone(&founding.base);
}

Pb__Founding *founding_describe(const struct cluster *c)
{
    const struct roster *roster = cluster_roster(c);
    if (roster->version != 1)
        return nullptr;
    Pb__Member members[MAX_NODES];
    size_t count = 0;
    for (; count < MAX_NODES && roster->members[count + 1].id; count++) {
        pb__member__init(&members[count]);
        members[count].name = (char *)roster->members[count + 1].name;
        members[count].uid = roster->members[count + 1].uid;
    }
    return founding_of(c->state->cluster_id, members, count);
}

bool founding_follow(struct cluster *c, const Pb__Founding *founding)
{
    size_t ours = 0;
    for (size_t i = 0; i < founding->n_members; i++)
        ours += founding->members[i]->uid == c->state->uid;
    if (ours != 1 || founding->n_members > MAX_NODES)
        return false;
    store_founding(c, founding);
    log_info("founded cluster %016" PRIx64 " with %zu node%s", founding->cluster_id,
             founding->n_members, founding->n_members == 1 ? "" : "s");
    groups_start(c);
    return true;
}

static void found(struct cluster *c, const Pb__Card **founders, size_t count)
{
    Pb__Member members[SETTINGS_MAX_SEEDS];
    for (size_t i = 0; i < count; i++) {
        pb__member__init(&members[i]);
        members[i].name = founders[i]->name;
        members[i].uid = founders[i]->uid;
    }
    Pb__Founding *founding = founding_of(c->proposal, members, count);
    founding_follow(c, founding);
    protobuf_free(founding);
}

void founding_advance(struct cluster *c)
{
    if (c->state->member_id || c->fate != FATE_RUN)
        return;
    const Pb__Card *founders[SETTINGS_MAX_SEEDS];
    c->wanted_cluster = choose_cluster(c);
    size_t count = gather_founders(c, founders);
    c->proposal = 0;
    for (size_t i = 0; i < count; i++)
        c->proposal = XXH3_64bits_withSeed(founders[i]->name, strlen(founders[i]->name),
                                           c->proposal + founders[i]->uid);
    if (count > 0 && all_agree(c, founders, count))
        found(c, founders, count);
    gossip_refresh(c);
}
