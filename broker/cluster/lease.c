/* Routing leases. A node routes with its own copy of the catalog, but only under a lease from the
 * catalog's leader. A change is "visible", and may be answered, once every holder of a lease has
 * applied it or let its lease run out. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

enum {
    LEASE_MS = 2000, /* Outlasts an election, so that routing goes on through one. */
    /* Covers the longest wait for a lease to end, with one clock 2% fast and the other 2% slow. */
    CLOCK_SLACK_MS = (ELECTION_MS + LEASE_MS) * 5 / 100,
    SAMPLE_MS = 250,  /* A node that stays one or two of these behind gets no new lease. */
    CENSUS_MS = 1000, /* How long a fresh leader waits to hear of a node that kept running. */
};

bool cluster_can_route(const struct cluster *c)
{
    return c->ctx->now_ms < c->lease.until_ms;
}

uint64_t cluster_visible_version(const struct cluster *c)
{
    return c->lease.visible_version;
}

static bool is_granting(const struct cluster *c)
{
    const struct group *g = c->groups[CATALOG_GROUP];
    return c->lease.granting_term == g->term && group_is_confirmed(c, g);
}

/* What is not durable goes when the whole cluster has restarted, before anyone may route. Returns
 * false until that is decided and done. */
static bool settle_transient(struct cluster *c, struct group *g)
{
    if (c->lease.reset_term == g->term)
        return replica_applied(g->replica) >= c->lease.reset_index;
    bool all_heard = true;
    MEMBER_FOREACH (node, c) {
        if (c->members[node].has_served)
            return true;
        all_heard &= member_is_alive(c, node);
    }
    if (!catalog_has_transient(c->catalog))
        return true;
    if (!all_heard && c->ctx->now_ms < g->since_ms + CENSUS_MS)
        return false;

    log_info("the whole cluster has restarted; dropping what is not durable");
    Pb__Command command = PB__COMMAND__INIT;
    command.action_case = PB__COMMAND__ACTION_DROP_TRANSIENT;
    c->lease.reset_index = replica_propose_command(g->replica, &command.base);
    c->lease.reset_term = g->term;
    return false;
}

/* Anyone may hold a lease from the leader before, who may even have granted one since. */
static void begin_granting(struct cluster *c, const struct group *g)
{
    c->lease.granting_term = g->term;
    MEMBER_FOREACH (node, c)
        c->members[node].may_route_until_ms = g->since_ms + ELECTION_MS + LEASE_MS + CLOCK_SLACK_MS;
    status_owe_all(c);
}

static void advance_visible(struct cluster *c, uint64_t version)
{
    MEMBER_FOREACH (node, c) {
        const struct member *m = &c->members[node];
        /* It has closed its clients; but if it said so before our term, it may be back since. */
        bool has_left = m->leaving && m->heard_ms >= c->groups[CATALOG_GROUP]->since_ms;
        if (node != c->ctx->node && !has_left && c->ctx->now_ms < m->may_route_until_ms)
            version = MIN(version, m->catalog_version);
    }
    if (version > c->lease.visible_version) {
        c->lease.visible_version = version;
        status_owe_all(c);
    }
}

static void take_offer_if_met(struct routing_lease *lease, uint64_t version)
{
    if (version >= lease->offered_version)
        lease->until_ms = MAX(lease->until_ms, lease->offered_until_ms);
}

void lease_update(struct cluster *c)
{
    struct routing_lease *lease = &c->lease;
    struct group *g = c->groups[CATALOG_GROUP];
    uint64_t version = catalog_version(c->catalog);
    if (version != lease->reported_version) {
        lease->reported_version = version;
        c->members[g->leader].owed_status = true;
    }
    if (c->ctx->now_ms >= lease->sampled_ms + SAMPLE_MS) {
        lease->sampled_ms = c->ctx->now_ms;
        lease->older_version = lease->recent_version;
        lease->recent_version = version;
    }
    if (group_is_ours(c, g) && lease->granting_term != g->term && replica_is_serving(g->replica) &&
        !recovery_is_under_way(c) && settle_transient(c, g))
        begin_granting(c, g);
    if (is_granting(c)) {
        lease->until_ms = MAX(lease->until_ms, g->confirmed_ms + LEASE_MS);
        advance_visible(c, version);
    }
    take_offer_if_met(lease, version);
    if (cluster_can_route(c) && !cluster_self(c)->has_served) {
        cluster_self(c)->has_served = true;
        c->routable_ms = c->ctx->now_ms;
        status_owe_all(c);
    }
}

bool lease_grant(struct cluster *c, uint32_t node)
{
    struct member *m = &c->members[node];
    if (!is_granting(c) || m->sent_ms == 0 || m->catalog_version < c->lease.older_version)
        return false;
    m->may_route_until_ms = MAX(m->may_route_until_ms, m->heard_ms + LEASE_MS + CLOCK_SLACK_MS);
    return true;
}

void lease_receive(struct cluster *c, const Pb__Status *status)
{
    struct routing_lease *lease = &c->lease;
    lease->visible_version = MAX(lease->visible_version, status->visible_version);
    if (!status->grants_lease)
        return;
    /* An offer is kept until it is met, or a stream of changes would keep it out of reach. */
    uint64_t version = catalog_version(c->catalog);
    take_offer_if_met(lease, version);
    if (version >= lease->offered_version || c->ctx->now_ms >= lease->offered_until_ms) {
        lease->offered_version = status->catalog_version;
        lease->offered_until_ms = status->echo_ms + LEASE_MS;
    }
}
