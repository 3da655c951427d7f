/* The statuses that nodes exchange: who is alive, who leads what, and who is short of room.
 * Each echoes the time of the last one from the other side, so that a lease can be counted from a
 * moment on its holder's own clock, before the one at which it was granted. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

#include <inttypes.h>

enum {
    /* A follower this far behind slows publishers down, until it is half as far or the time is up.
     */
    MAX_LAG_BYTES = 32 * MIB,
    MAX_SLOWING_MS = 30 * 1000,
    /* A replica that trails its leader for this long leaves the feeding of our link to it. */
    MAX_BEHIND_MS = 300,
};

bool member_is_alive(const struct cluster *c, uint32_t node)
{
    const struct member *m = &c->members[node];
    return node == c->ctx->node || (m->heard_ms && c->ctx->now_ms < m->heard_ms + ELECTION_MS);
}

bool group_is_confirmed(const struct cluster *c, const struct group *g)
{
    return group_is_ours(c, g) && g->confirmed_ms && c->ctx->now_ms < g->confirmed_ms + ELECTION_MS;
}

void status_owe_all(struct cluster *c)
{
    for (uint32_t node = 1; node <= c->member_count; node++)
        c->members[node].owed_status = true;
}

/* The latest time by which a majority of the voters had shown that they follow us. */
static void confirm(struct cluster *c, struct group *g)
{
    const struct raft_config *config = raft_config(replica_raft(g->replica));
    bool was_confirmed = group_is_confirmed(c, g);
    g->follows_ms[c->ctx->node] = c->ctx->now_ms;
    for (uint32_t i = 0; i < config->count; i++) {
        uint64_t time_ms = g->follows_ms[config->members[i].id];
        uint32_t voters = 0, since = 0;
        for (uint32_t j = 0; j < config->count; j++) {
            voters += config->members[j].voter;
            since += config->members[j].voter && g->follows_ms[config->members[j].id] >= time_ms;
        }
        if (2 * since > voters)
            g->confirmed_ms = MAX(g->confirmed_ms, time_ms);
    }
    if (g->confirmed_ms)
        link_renew(g->link, g->confirmed_ms);
    if (!was_confirmed && group_is_confirmed(c, g))
        status_owe_all(c);
}

static void set_leader(struct cluster *c, struct group *g, uint32_t leader, uint64_t term)
{
    if (leader == g->leader && term == g->term)
        return;
    g->leader = leader;
    g->term = term;
    g->since_ms = c->ctx->now_ms;
    g->confirmed_ms = g->lagging_since_ms = 0;
    g->home_is_current = false;
    memset(g->follows_ms, 0, sizeof g->follows_ms);
    link_set_leader(g->link, leader, term);
    if (leader != RAFT_NOBODY)
        status_owe_all(c);
    if (group_is_ours(c, g)) {
        log_info("leading group %u in term %" PRIu64, g->id, term);
        confirm(c, g);
    }
}

static void note_leader_commit(const struct cluster *c, struct group *g, uint64_t commit)
{
    if (replica_applied(g->replica) >= g->leader_commit) {
        g->behind_since_ms = c->ctx->now_ms;
        g->leader_commit = commit;
    }
    bool was_current = link_is_fed_locally(g->link);
    uint64_t allowed_ms = was_current ? MAX_BEHIND_MS : 0;
    bool current = c->ctx->now_ms <= g->behind_since_ms + allowed_ms;
    if (!current)
        g->leader_commit = commit;
    /* Answers about the catalog are of no use before our own copy has the change. */
    link_set_local_is_current(g->link, current || g->id == CATALOG_GROUP);
}

static void receive_leadership(struct cluster *c, uint32_t from, const Pb__Leadership *news,
                               uint64_t echo_ms)
{
    struct group *g = &c->groups[news->group];
    if (!g->replica && news->term >= g->term && news->leader == from)
        set_leader(c, g, from, news->term);
    if (news->term != g->term || news->leader != g->leader)
        return;
    if (group_is_ours(c, g)) {
        g->follows_ms[from] = echo_ms;
        if (from == g->home)
            g->home_is_current = news->current;
        confirm(c, g);
    } else if (from == g->leader) {
        if (news->confirmed && echo_ms)
            link_renew(g->link, echo_ms);
        if (g->replica)
            note_leader_commit(c, g, news->commit);
    }
}

void status_receive(struct cluster *c, uint32_t from, const Pb__Status *status)
{
    struct member *m = &c->members[from];
    /* Leases wait for an echo, so a first status is answered at once. */
    m->owed_status |= m->sent_ms == 0;
    m->heard_ms = c->ctx->now_ms;
    m->sent_ms = status->sent_ms;
    m->catalog_version = status->catalog_version;
    m->congested = status->congested;
    m->leaving = status->leaving;
    m->has_served = status->has_served;
    m->disk_alarm = status->disk_alarm;
    m->reaches = status->reaches;
    m->losses = status->losses;
    if (status->echo_ms > c->ctx->now_ms)
        return;
    status_update(c);
    for (size_t i = 0; i < status->n_groups; i++)
        if (status->groups[i]->group < arrlenu(c->groups))
            receive_leadership(c, from, status->groups[i], status->echo_ms);
    lease_receive(c, status);
}

static bool slows_for_follower(const struct cluster *c, struct group *g)
{
    const struct raft *raft = replica_raft(g->replica);
    const struct raft_config *config = raft_config(raft);
    uint64_t limit = g->lagging_since_ms ? MAX_LAG_BYTES / 2 : MAX_LAG_BYTES;
    bool lagging = false;
    for (uint32_t i = 0; i < config->count; i++) {
        struct raft_progress progress;
        uint32_t node = config->members[i].id;
        lagging |= raft_progress(raft, node, &progress) && progress.active &&
                   !progress.needs_snapshot && progress.lag_bytes > limit &&
                   member_is_alive(c, node);
    }
    if (!lagging || !g->lagging_since_ms)
        g->lagging_since_ms = lagging ? c->ctx->now_ms : 0;
    return lagging && c->ctx->now_ms < g->lagging_since_ms + MAX_SLOWING_MS;
}

void status_update(struct cluster *c)
{
    bool congested = c->ctx->resident_bytes > RESIDENT_CONGESTED_BYTES;
    ARRAY_FOREACH (g, c->groups) {
        if (g->replica)
            set_leader(c, g, raft_leader(replica_raft(g->replica)),
                       raft_term(replica_raft(g->replica)));
        if (group_is_ours(c, g)) {
            link_set_local_is_current(g->link, true);
            congested |= slows_for_follower(c, g);
        }
    }
    if (congested != cluster_self(c)->congested)
        status_owe_all(c);
    cluster_self(c)->congested = congested;
    ARRAY_FOREACH (g, c->groups)
        link_set_congested(g->link, c->members[g->leader].congested);
}

static void send_status(struct cluster *c, uint32_t node, Pb__Leadership **groups)
{
    const struct member *self = cluster_self(c);
    Pb__Status status = PB__STATUS__INIT;
    status.sent_ms = c->ctx->now_ms;
    status.echo_ms = c->members[node].sent_ms;
    status.catalog_version = catalog_version(c->catalog);
    status.visible_version = c->lease.visible_version;
    status.grants_lease = lease_grant(c, node);
    status.congested = self->congested;
    status.leaving = self->leaving;
    status.has_served = self->has_served;
    status.disk_alarm = self->disk_alarm;
    status.reaches = relay_reachable(c);
    status.losses = self->losses;
    PB_SET_ARRAY(status, groups, groups);
    context_send(c->ctx, node, PEER_CONTROL, ENVELOPE(0, STATUS, status, &status), NULL, 0);
}

static Pb__Leadership **describe_groups(const struct cluster *c, Pb__Leadership *storage)
{
    Pb__Leadership **described = NULL;
    ARRAY_FOREACH (g, c->groups) {
        if (!g->replica || g->leader == RAFT_NOBODY)
            continue;
        pb__leadership__init(storage);
        storage->group = g->id;
        storage->term = g->term;
        storage->leader = g->leader;
        storage->commit = raft_commit_index(replica_raft(g->replica));
        storage->current = link_is_fed_locally(g->link) && link_is_open(g->link);
        storage->confirmed = group_is_confirmed(c, g);
        arrput(described, storage++);
    }
    return described;
}

void status_send_owed(struct cluster *c)
{
    Pb__Leadership storage[1 + SHARDS_PER_NODE * MAX_NODES], **groups = NULL;
    for (uint32_t node = 1; node <= c->member_count; node++) {
        struct member *m = &c->members[node];
        if (!m->owed_status || !m->trusted)
            continue;
        m->owed_status = false;
        groups = groups ? groups : describe_groups(c, storage);
        send_status(c, node, groups);
    }
    arrfree(groups);
}

void status_tick(struct cluster *c)
{
    status_owe_all(c);
    /* A sole voter has nobody to hear it from. */
    ARRAY_FOREACH (g, c->groups)
        if (group_is_ours(c, g))
            confirm(c, g);
}
