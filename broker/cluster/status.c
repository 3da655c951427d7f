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
    /* And one that does for this long is reported as catching up. */
    CATCHING_UP_MS = 1000,
};

bool group_is_confirmed(const struct cluster *c, const struct group *g)
{
    return group_is_ours(c, g) && g->confirmed_ms && c->ctx->now_ms < g->confirmed_ms + ELECTION_MS;
}

bool group_is_led(const struct cluster *c, const struct group *g)
{
    return g->leader != RAFT_NOBODY && g->led_ms >= g->since_ms &&
           c->ctx->now_ms < g->led_ms + ELECTION_MS;
}

void status_owe_all(struct cluster *c)
{
    MEMBER_FOREACH (node, c)
        c->members[node].owed_status = true;
}

static uint64_t follows_ms(const struct group *g, uint32_t seat)
{
    return g->follower_seats[seat_node(seat)] == seat ? g->follows_ms[seat_node(seat)] : 0;
}

/* The latest time by which a majority of the voters had shown that they follow us. */
static void confirm(struct cluster *c, struct group *g)
{
    const struct raft_config *config = raft_config(replica_raft(g->replica));
    bool was_confirmed = group_is_confirmed(c, g);
    g->follows_ms[c->ctx->node] = c->ctx->now_ms;
    g->follower_seats[c->ctx->node] = replica_seat(g->replica);
    for (uint32_t i = 0; i < config->count; i++) {
        uint64_t time_ms = follows_ms(g, config->members[i].id);
        uint32_t voters = 0, since = 0;
        for (uint32_t j = 0; j < config->count; j++) {
            voters += config->members[j].voter;
            since += config->members[j].voter && follows_ms(g, config->members[j].id) >= time_ms;
        }
        if (2 * since > voters)
            g->confirmed_ms = MAX(g->confirmed_ms, time_ms);
    }
    if (g->confirmed_ms)
        link_renew(g->link, g->confirmed_ms);
    if (group_is_confirmed(c, g))
        g->led_ms = c->ctx->now_ms;
    if (!was_confirmed && group_is_confirmed(c, g))
        status_owe_all(c);
}

void group_set_leader(struct cluster *c, struct group *g, uint32_t leader, uint64_t term)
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
    if (current)
        g->current_ms = c->ctx->now_ms;
    else
        g->leader_commit = commit;
    if (g->id != CATALOG_GROUP)
        link_set_local_is_current(g->link,
                                  current && g->insider && !c->members[c->ctx->node].stalled);
}

static void receive_leadership(struct cluster *c, uint32_t from, const Pb__Leadership *news,
                               uint64_t echo_ms)
{
    struct group *g = c->groups[news->group];
    g->policy_version = MAX(g->policy_version, news->policy_version);
    if (news->leader == RAFT_NOBODY)
        g->tips[from] = (struct log_tip){news->seat, news->last_term, news->last_index};
    if (!g->insider && news->term >= g->term && news->leader == from)
        group_set_leader(c, g, from, news->term);
    if (news->term != g->term || news->leader != g->leader)
        return;
    if (group_is_ours(c, g)) {
        g->follows_ms[from] = echo_ms;
        g->follower_seats[from] = news->seat;
        if (from == group_placement(c, g)->home)
            g->home_is_current = news->current;
        confirm(c, g);
    } else if (from == g->leader) {
        if (news->confirmed && echo_ms) {
            link_renew(g->link, echo_ms);
            g->led_ms = c->ctx->now_ms;
        }
        g->settled_version = MAX(g->settled_version, news->settled_version);
        if (g->replica)
            note_leader_commit(c, g, news->commit);
    }
}

void status_receive(struct cluster *c, uint32_t from, const Pb__Status *status)
{
    struct member *m = &c->members[from];
    if (status->member_id != m->id)
        return;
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
    m->drained = status->drained;
    m->stalled = status->stalled;
    m->connections = status->connections;
    m->write_rate = status->write_rate;
    m->behind = status->behind;
    m->copied_bytes = status->copied_bytes;
    m->damaged_queue = status->damaged_queue;
    if (status->echo_ms > c->ctx->now_ms)
        return;
    status_update(c);
    for (size_t i = 0; i < status->n_groups; i++)
        if (status->groups[i]->group < arrlenu(c->groups) &&
            !c->groups[status->groups[i]->group]->retired)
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
        struct raft_member m = config->members[i];
        lagging |= raft_progress(raft, m.id, &progress) && progress.active &&
                   !progress.needs_snapshot && progress.lag_bytes > limit &&
                   member_is_alive(c, seat_node(m.id));
    }
    if (!lagging || !g->lagging_since_ms)
        g->lagging_since_ms = lagging ? c->ctx->now_ms : 0;
    return lagging && c->ctx->now_ms < g->lagging_since_ms + MAX_SLOWING_MS;
}

/* A replica that is joining or leaving hears little from Raft, so statuses can know better. */
static void follow_raft(struct cluster *c, struct group *g)
{
    const struct raft *raft = replica_raft(g->replica);
    uint32_t leader = seat_node(raft_leader(raft));
    if (g->insider || group_is_ours(c, g) || (leader != RAFT_NOBODY && raft_term(raft) >= g->term))
        group_set_leader(c, g, leader, raft_term(raft));
}

void status_update(struct cluster *c)
{
    bool congested = c->ctx->resident_bytes > RESIDENT_CONGESTED_BYTES;
    GROUP_FOREACH (g, c) {
        if (g->replica)
            follow_raft(c, g);
        if (group_is_ours(c, g)) {
            g->current_ms = c->ctx->now_ms;
            link_set_local_is_current(g->link, true);
            congested |= slows_for_follower(c, g);
        }
    }
    if (congested != cluster_self(c)->congested)
        status_owe_all(c);
    cluster_self(c)->congested = congested;
    GROUP_FOREACH (g, c)
        link_set_congested(g->link, c->members[g->leader].congested);
}

static void send_status(struct cluster *c, uint32_t node, Pb__Leadership *described)
{
    /* A follower's view matters only to its leader. */
    Pb__Leadership **groups = nullptr;
    ARRAY_FOREACH (news, described)
        if (news->leader == node || news->leader == c->ctx->node || news->leader == RAFT_NOBODY)
            arrput(groups, news);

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
    status.member_id = self->id;
    status.drained = self->drained;
    status.stalled = self->stalled;
    status.connections = self->connections;
    status.write_rate = self->write_rate;
    status.behind = self->behind;
    status.copied_bytes = self->copied_bytes;
    status.damaged_queue = self->damaged_queue;
    PB_SET_ARRAY(status, groups, groups);
    context_send(c->ctx, node, PEER_CONTROL, ENVELOPE(0, STATUS, status, &status), nullptr, 0);
    arrfree(groups);
}

static Pb__Leadership *describe_groups(const struct cluster *c)
{
    Pb__Leadership *described = nullptr;
    GROUP_FOREACH (g, c) {
        if (!g->replica)
            continue;
        const struct raft *raft = replica_raft(g->replica);
        Pb__Leadership news = PB__LEADERSHIP__INIT;
        news.group = g->id;
        news.seat = replica_seat(g->replica);
        news.term = raft_term(raft);
        news.leader = seat_node(raft_leader(raft));
        news.policy_version = g->policy_version;
        news.commit = raft_commit_index(raft);
        news.current = link_is_fed_locally(g->link) && link_is_open(g->link);
        news.confirmed = group_is_confirmed(c, g) && news.term == g->term;
        news.settled_version = group_placement(c, g)->settled ? 0 : g->settled_version;
        if (news.leader == RAFT_NOBODY) {
            news.last_term = raft_last_term(raft);
            news.last_index = raft_last_index(raft);
        }
        arrput(described, news);
    }
    return described;
}

void status_send_owed(struct cluster *c)
{
    Pb__Leadership *described = nullptr;
    MEMBER_FOREACH (node, c) {
        struct member *m = &c->members[node];
        if (!m->owed_status || node == c->ctx->node)
            continue;
        m->owed_status = false;
        described = described ? described : describe_groups(c);
        send_status(c, node, described);
    }
    arrfree(described);
}

static void count_replicas_behind(struct cluster *c)
{
    struct member *self = cluster_self(c);
    self->behind = !cluster_can_route(c);
    self->copied_bytes = 0;
    GROUP_FOREACH (g, c) {
        const struct seat *seat = roster_seat(cluster_roster(c), g->id, c->ctx->node);
        self->behind += g->id != CATALOG_GROUP && seat && seat->wants != ROLE_NONE &&
                        (!g->replica || c->ctx->now_ms > g->current_ms + CATCHING_UP_MS);
        self->copied_bytes += g->replica ? replica_copied_bytes(g->replica) : 0;
    }
}

void status_tick(struct cluster *c)
{
    count_replicas_behind(c);
    status_owe_all(c);
    /* A sole voter has nobody to hear it from. */
    GROUP_FOREACH (g, c)
        if (group_is_ours(c, g))
            confirm(c, g);
}
