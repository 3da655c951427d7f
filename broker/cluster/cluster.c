/* The cluster's part in a node's life and in each of its turns. */
#include "broker/cluster/steward.h"
#include "broker/logger.h"

#include <inttypes.h>

enum {
    SEGMENT_BYTES = 8 * MIB,
    SEGMENTS_PER_CHECKPOINT = 4,
    RATE_PERIOD_MS = 1000,
    READY_PATIENCE_MS = 5000, /* For groups that have lost their majority. */
};

struct cluster *cluster_new(struct context *ctx, struct loop *loop, int wake_fd)
{
    const struct settings *settings = ctx->settings;
    struct cluster *c = NEW(struct cluster);
    c->ctx = c->checkpointer.ctx = ctx;
    c->started_ms = c->scrubbing.round_ms = ctx->now_ms;
    ctx->clock_offset_ms = ctx->wall_ms - ctx->now_ms;
    c->catalog = catalog_new();
    ctx->store = store_open(settings->data_dir, settings->checkpoint_bytes, wake_fd);
    gossip_load(c);
    founding_load(c);
    ctx->log = log_open(&(struct log_options){
        .data_dir = settings->data_dir,
        .salt = c->state->log_salt,
        .generation = ctx->boot,
        .segment_bytes = MIN(SEGMENT_BYTES, settings->checkpoint_bytes / SEGMENTS_PER_CHECKPOINT),
        .wake_fd = wake_fd});
    vouching_check_log(c);
    ctx->peers =
        peers_new(loop, settings, c->state->uid, ctx->boot, wake_fd, cluster_peer_handlers(c));

    if (c->state->removed)
        log_warn("this node was removed from its cluster, and serves nobody. To have it join "
                 "again, delete %s or use 'tercetctl member add'",
                 settings->data_dir);
    else if (c->state->member_id)
        groups_start(c);
    if (!settings->secret[0] && c->present & (c->present - 1))
        log_fatal("%s holds one of several members of a cluster; set the secret that they share",
                  settings->data_dir);
    gossip_refresh(c);
    founding_advance(c);
    return c;
}

void cluster_free(struct cluster *c)
{
    struct context *ctx = c->ctx;
    peers_hang_up(ctx->peers);
    ARRAY_FOREACH (r, c->checkpointer.replicas)
        replica_stop(*r);
    if (c->fate == FATE_REOPEN)
        store_put_node(ctx->store, c->state);
    store_close(ctx->store);
    if (c->groups)
        log_seal(ctx->log);
    log_close(ctx->log);
    peers_free(ctx->peers);

    groups_free(c);
    gossip_free(c);
    catalog_free(c->catalog);
    protobuf_free(c->state);
    free(c);
}

void cluster_apply(struct cluster *c)
{
    if (!c->groups)
        return;
    ARRAY_FOREACH (r, c->checkpointer.replicas)
        replica_apply(*r);
    groups_follow_roster(c);
    status_update(c);
    lease_update(c);
    rollout_poll(c);
    GROUP_FOREACH (g, c) {
        link_check_lease(g->link);
        link_poll(g->link);
    }
    GROUP_FOREACH (g, c) {
        if (g->steward)
            steward_poll(g->steward);
        if (g->replica)
            mover_poll(c, g);
    }
}

void cluster_flush(struct cluster *c)
{
    if (!c->groups)
        return;
    GROUP_FOREACH (g, c) {
        link_flush(g->link);
        if (g->replica)
            replica_flush(g->replica);
    }
    status_send_owed(c);
    checkpointer_poll(&c->checkpointer);
}

static void review_removed_queues(struct cluster *c)
{
    struct removed_queue *removed = catalog_take_removed(c->catalog);
    ARRAY_FOREACH (queue, removed) {
        const struct group *g = c->groups[queue->shard];
        if (g->steward)
            steward_review(g->steward, queue->id);
        meter_add(c->ctx->meter, COUNT_QUEUE_DELETED, group_is_ours(c, g), c->ctx->now_ms);
    }
    arrfree(removed);

    uint64_t reloads = replica_reloads(c->groups[CATALOG_GROUP]->replica);
    GROUP_FOREACH (g, c)
        if (g->steward && reloads != c->catalog_reloads)
            steward_review_all(g->steward);
    c->catalog_reloads = reloads;
}

static void take_readings(struct cluster *c, struct node_readings readings)
{
    const struct context *ctx = c->ctx;
    struct member *self = cluster_self(c);
    bool alarm = readings.free_disk_bytes < ctx->settings->min_free_disk_bytes;
    if (alarm && !self->disk_alarm)
        log_warn("free disk space is below min-free-disk; blocking publishers");
    if (!alarm && self->disk_alarm)
        log_info("there is enough free disk space again");
    self->disk_alarm = alarm;
    self->connections = readings.connections;

    bool drained = member_is_draining(c, ctx->node);
    if (drained != self->drained)
        log_info(drained ? "draining: this node takes no clients, and hands over what it leads"
                         : "resuming: this node takes clients again");
    self->drained = drained;

    if (ctx->now_ms < c->rate_ms + RATE_PERIOD_MS)
        return;
    self->write_rate =
        (log_bytes_written(ctx->log) - c->rate_log_bytes) * 1000 / (ctx->now_ms - c->rate_ms);
    c->rate_log_bytes = log_bytes_written(ctx->log);
    c->rate_ms = ctx->now_ms;
}

/* What was set aside may hold the only copy of something, until every replica is back. But it must
 * not take the room that they need. */
static void drop_set_aside(struct cluster *c)
{
    if (c->has_dropped_set_aside || !cluster_can_route(c))
        return;
    GROUP_FOREACH (g, c)
        if (!group_is_led(c, g) || !(group_placement(c, g)->settled || cluster_self(c)->disk_alarm))
            return;
    c->has_dropped_set_aside = true;
    store_drop_set_aside(c->ctx->store);
}

void cluster_tick(struct cluster *c, struct node_readings readings)
{
    gossip_tick(c);
    founding_advance(c);
    if (!c->groups)
        return;
    take_readings(c, readings);
    relay_tick(c);
    status_update(c);
    status_tick(c);
    review_removed_queues(c);
    c->alarm = false;
    MEMBER_FOREACH (node, c)
        c->alarm |= c->members[node].disk_alarm && member_is_alive(c, node);

    GROUP_FOREACH (g, c) {
        if (g->steward)
            steward_tick(g->steward);
        if (g->replica)
            replica_tick(g->replica);
        leadership_tick(c, g);
    }
    joining_tick(c);
    planner_tick(c);
    disk_watch_tick(c);
    scrubbing_tick(c);
    mending_tick(c);
    drop_set_aside(c);

    checkpointer_trim(&c->checkpointer);
    if (log_bytes_written(c->ctx->log) == c->ticked_log_bytes)
        log_seal(c->ctx->log);
    c->ticked_log_bytes = log_bytes_written(c->ctx->log);
}

uint64_t cluster_deadline_ms(const struct cluster *c)
{
    uint64_t deadline_ms = UINT64_MAX;
    GROUP_FOREACH (g, c) {
        if (g->replica)
            deadline_ms = MIN(deadline_ms, replica_deadline_ms(g->replica));
        if (g->steward)
            deadline_ms = MIN(deadline_ms, steward_deadline_ms(g->steward));
    }
    return deadline_ms;
}

bool cluster_is_ready(const struct cluster *c)
{
    if (c->is_preloading)
        return false;
    GROUP_FOREACH (g, c)
        if (!link_is_open(g->link) && c->ctx->now_ms < c->routable_ms + READY_PATIENCE_MS)
            return false;
    return cluster_can_route(c);
}

bool cluster_takes_clients(const struct cluster *c)
{
    return !c->state->removed && !c->members[c->ctx->node].drained;
}

enum cluster_fate cluster_fate(const struct cluster *c)
{
    return c->fate;
}

void cluster_leave(struct cluster *c)
{
    uint32_t led = 0;
    cluster_self(c)->leaving = true;
    status_owe_all(c);
    GROUP_FOREACH (g, c) {
        led += group_is_ours(c, g) && leadership_successor(c, g) != RAFT_NOBODY;
        leadership_tick(c, g);
    }
    if (led > 0)
        log_info("handing over the leadership of %u groups", led);
}

/* Whether a majority would be left without us. */
static bool others_carry_on(const struct cluster *c)
{
    int staying = 0;
    MEMBER_FOREACH (node, c)
        staying += member_is_alive(c, node) && !c->members[node].leaving;
    return 2 * staying > __builtin_popcountll(c->present);
}

bool cluster_has_left(const struct cluster *c)
{
    GROUP_FOREACH (g, c) {
        /* The catalog's next leader has to hear that we are leaving, or it waits out our lease. */
        if (g->leader == RAFT_NOBODY && others_carry_on(c))
            return false;
        if (group_is_ours(c, g) && leadership_successor(c, g) != RAFT_NOBODY)
            return false;
        if (link_is_open(g->link) && !link_has_applied(g->link, link_mark(g->link)))
            return false;
    }
    return true;
}

uint64_t cluster_uid(const struct cluster *c)
{
    return c->state->uid;
}

struct cluster_name cluster_name(const struct cluster *c)
{
    struct cluster_name name;
    snprintf(name.text, sizeof name.text, "tercet-%016" PRIx64, c->state->cluster_id);
    return name;
}

struct catalog *cluster_catalog(const struct cluster *c)
{
    return c->catalog;
}

struct link *cluster_link(const struct cluster *c, uint32_t group)
{
    return group < arrlenu(c->groups) ? c->groups[group]->link : nullptr;
}

bool cluster_has_alarm(const struct cluster *c)
{
    return c->alarm;
}
