/* Founding a cluster. It happens only when every seed has met every other and all are empty, and
 * the result is a function of who they are, so no order of starting can make two. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

#include <inttypes.h>
#include <openssl/rand.h>

enum { COMPLAINT_INTERVAL_MS = 5000 };

static bool may_complain(struct cluster *c)
{
    if (c->complained_ms && c->ctx->now_ms < c->complained_ms + COMPLAINT_INTERVAL_MS)
        return false;
    c->complained_ms = c->ctx->now_ms;
    return true;
}

static int compare_members(const void *a, const void *b)
{
    return strcmp((*(Pb__Member *const *)a)->name, (*(Pb__Member *const *)b)->name);
}

static void store_founding(struct cluster *c, const Pb__Founding *founding)
{
    c->state->founding = protobuf_clone(&founding->base);
    store_put_node(c->ctx->store, c->state);
    log_info("founded cluster %016" PRIx64 " with %zu node%s", founding->cluster_id,
             founding->n_members, founding->n_members == 1 ? "" : "s");
}

static Pb__Founding make_founding(Pb__Member **members, size_t count)
{
    Pb__Founding founding = PB__FOUNDING__INIT;
    founding.members = members;
    founding.n_members = count;
    for (size_t i = 0; i < count; i++)
        founding.cluster_id = XXH3_64bits_withSeed(members[i]->name, strlen(members[i]->name),
                                                   founding.cluster_id + members[i]->uid);
    return founding;
}

void founding_load(struct cluster *c)
{
    struct context *ctx = c->ctx;
    const struct settings *settings = ctx->settings;
    c->state = store_get_node(ctx->store);
    if (!c->state) {
        uint64_t random[2];
        INVARIANT(RAND_bytes((unsigned char *)random, sizeof random) == 1);
        pb__node_state__init(c->state = NEW(Pb__NodeState));
        c->state->uid = random[0] | 1;
        c->state->log_salt = random[1];
    }
    ctx->boot = ++c->state->boot;
    store_put_node(ctx->store, c->state);

    const Pb__Founding *stored = c->state->founding;
    if (stored && stored->n_members > 1 && settings->seeds.count == 0)
        log_fatal("%s holds a node of a cluster of %zu; set seeds to their peer addresses",
                  settings->data_dir, stored->n_members);
    if (stored && stored->n_members == 1 && settings->seeds.count > 1)
        log_fatal("%s holds a lone node, which cannot found a cluster with others; remove the "
                  "seeds, or start with an empty data-dir",
                  settings->data_dir);
    if (!stored && settings->seeds.count == 0) {
        Pb__Member self = PB__MEMBER__INIT;
        self.name = (char *)settings->name;
        self.uid = c->state->uid;
        Pb__Member *members[] = {&self};
        Pb__Founding founding = make_founding(members, 1);
        store_founding(c, &founding);
    }
}

void founding_announce(struct cluster *c, uint64_t uid, enum peer_lane lane)
{
    Pb__Founding none = PB__FOUNDING__INIT;
    Pb__Founding *founding = c->state->founding ? c->state->founding : &none;
    peers_send(c->ctx->peers, uid, lane, ENVELOPE(0, FOUNDING, founding, founding), NULL, 0);
}

static void adopt(struct cluster *c, const Pb__Founding *founding)
{
    store_founding(c, founding);
    cluster_start_groups(c);
    for (size_t i = 0; i < founding->n_members; i++)
        for (enum peer_lane lane = 0; lane < PEER_LANES; lane++)
            founding_announce(c, founding->members[i]->uid, lane);
}

static bool is_empty(const struct cluster *c, uint64_t uid)
{
    ARRAY_FOREACH (empty, c->empty_uids)
        if (*empty == uid)
            return true;
    return uid == c->state->uid;
}

static void try_to_found(struct cluster *c, bool complain)
{
    const struct address_list *seeds = &c->ctx->settings->seeds;
    Pb__Member *members[SETTINGS_MAX_SEEDS];
    bool includes_us = false;
    for (size_t i = 0; i < seeds->count; i++) {
        members[i] = (Pb__Member *)peers_member_at(c->ctx->peers, i);
        if (!members[i] || !is_empty(c, members[i]->uid)) {
            if (complain && may_complain(c))
                log_info("waiting for the seed %s:%u, to found the cluster", seeds->items[i].host,
                         seeds->items[i].port);
            return;
        }
        includes_us |= members[i]->uid == c->state->uid;
    }
    if (!includes_us)
        log_fatal("none of the seeds leads to this node; list its peer-listen address too");
    qsort(members, seeds->count, sizeof(Pb__Member *), compare_members);
    for (size_t i = 1; i < seeds->count; i++)
        if (strcmp(members[i - 1]->name, members[i]->name) == 0)
            log_fatal("two seeds lead to a node called '%s'; list each node once, and give each "
                      "its own name",
                      members[i]->name);
    Pb__Founding founding = make_founding(members, seeds->count);
    adopt(c, &founding);
}

static bool includes(const Pb__Founding *founding, uint64_t uid)
{
    for (size_t i = 0; i < founding->n_members; i++)
        if (founding->members[i]->uid == uid)
            return true;
    return false;
}

void founding_receive(struct cluster *c, uint64_t uid, const Pb__Founding *founding)
{
    if (!c->state->founding && founding->n_members == 0) {
        if (!is_empty(c, uid))
            arrput(c->empty_uids, uid);
        try_to_found(c, false);
        return;
    }
    founding_forget(c, uid);
    if (!c->state->founding && founding->n_members <= MAX_NODES &&
        includes(founding, c->state->uid))
        adopt(c, founding);

    const Pb__Founding *ours = c->state->founding;
    uint32_t node = cluster_node_of(c, uid);
    if (node && founding->cluster_id == ours->cluster_id)
        c->members[node].trusted = true;
    else if (!ours && may_complain(c))
        log_error("cluster %016" PRIx64 " was founded without this node, whose data directory is "
                  "new; a running cluster takes no new members",
                  founding->cluster_id);
    else if (ours && (!node || founding->n_members > 0) && may_complain(c))
        log_warn("ignoring a peer that is not a member of cluster %016" PRIx64, ours->cluster_id);
}

void founding_forget(struct cluster *c, uint64_t uid)
{
    for (size_t i = arrlenu(c->empty_uids); i-- > 0;)
        if (c->empty_uids[i] == uid)
            arrdelswap(c->empty_uids, i);
}

void founding_tick(struct cluster *c)
{
    /* Also shows the connection to be alive, as statuses will later. */
    ARRAY_FOREACH (uid, c->empty_uids)
        founding_announce(c, *uid, PEER_CONTROL);
    try_to_found(c, true);
}

void founding_lay_out(uint32_t member_count, struct group *g)
{
    struct raft_config *config = &g->founders;
    if (g->id == CATALOG_GROUP) {
        g->home = 1;
        for (uint32_t node = 1; node <= member_count; node++)
            config->members[config->count++] =
                (struct raft_member){node, node <= MAX_CATALOG_VOTERS};
        return;
    }
    /* The order says who stands first when the home fails; alternating it shares the load out. */
    uint32_t replicas = MIN(SHARD_REPLICAS, member_count);
    g->home = (g->id - 1) / SHARDS_PER_NODE + 1;
    for (uint32_t i = 0; i < replicas; i++) {
        uint32_t step = g->id % 2 ? i : (replicas - i) % replicas;
        config->members[config->count++] =
            (struct raft_member){(g->home - 1 + step) % member_count + 1, true};
    }
}
