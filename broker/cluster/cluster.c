#include "broker/cluster/steward.h"
#include "broker/logger.h"

enum { SEGMENT_BYTES = 8 * MIB, SEGMENTS_PER_CHECKPOINT = 4 };

static bool has_replica(const struct raft_config *config, uint32_t node)
{
    for (uint32_t i = 0; i < config->count; i++)
        if (config->members[i].id == node)
            return true;
    return false;
}

static void start_group(struct cluster *c, struct group *g)
{
    struct context *ctx = c->ctx;
    founding_lay_out(c->member_count, g);
    if (has_replica(&g->founders, ctx->node)) {
        g->shard = g->id == CATALOG_GROUP ? NULL : shard_new(&ctx->resident_bytes);
        g->replica = replica_new(ctx, g->id,
                                 g->shard ? shard_machine(g->shard) : catalog_machine(c->catalog),
                                 &g->founders);
        g->steward = g->shard ? steward_new(c, g) : NULL;
        arrput(c->checkpointer.replicas, g->replica);
    }
    g->link = link_new(ctx, g->id, g->replica);
}

static void replay_record(void *context, const struct log_record *record,
                          struct log_position position)
{
    const struct cluster *c = context;
    INVARIANT(record->group < arrlenu(c->groups) && c->groups[record->group].replica);
    replica_replay(c->groups[record->group].replica, record, position);
}

void cluster_start_groups(struct cluster *c)
{
    struct context *ctx = c->ctx;
    const Pb__Founding *founding = c->state->founding;
    c->member_count = (uint32_t)founding->n_members;
    for (uint32_t node = 1; node <= c->member_count; node++)
        ctx->uids[node] = founding->members[node - 1]->uid;
    ctx->node = cluster_node_of(c, c->state->uid);
    cluster_self(c)->losses = ctx->wall_ms; /* A restart loses what was on its way too. */

    arrsetlen(c->groups, 1 + SHARDS_PER_NODE * c->member_count);
    for (uint32_t id = 0; id < arrlenu(c->groups); id++) {
        c->groups[id] = (struct group){.id = id, .behind_since_ms = ctx->now_ms};
        start_group(c, &c->groups[id]);
    }
    uint64_t oldest = UINT64_MAX, newest = 0;
    ARRAY_FOREACH (r, c->checkpointer.replicas) {
        oldest = MIN(oldest, replica_replay_from(*r));
        newest = MAX(newest, replica_replay_from(*r));
    }
    log_recover(ctx->log, oldest, newest, replay_record, c);
}

struct cluster *cluster_new(struct context *ctx, int wake_fd)
{
    const struct settings *settings = ctx->settings;
    struct cluster *c = NEW(struct cluster);
    c->ctx = c->checkpointer.ctx = ctx;
    c->catalog = catalog_new();
    ctx->store = store_open(settings->data_dir, wake_fd);
    founding_load(c);
    ctx->log = log_open(&(struct log_options){
        .data_dir = settings->data_dir,
        .salt = c->state->log_salt,
        .generation = ctx->boot,
        .segment_bytes = MIN(SEGMENT_BYTES, settings->checkpoint_bytes / SEGMENTS_PER_CHECKPOINT),
        .wake_fd = wake_fd});
    if (c->state->founding)
        cluster_start_groups(c);
    return c;
}

void cluster_free(struct cluster *c)
{
    struct context *ctx = c->ctx;
    ARRAY_FOREACH (r, c->checkpointer.replicas)
        replica_stop(*r);
    store_close(ctx->store);
    if (c->groups)
        log_seal(ctx->log);
    log_close(ctx->log);
    ARRAY_FOREACH (g, c->groups) {
        link_free(g->link);
        if (g->steward)
            steward_free(g->steward);
        if (g->replica)
            replica_free(g->replica);
        if (g->shard)
            shard_free(g->shard);
    }
    catalog_free(c->catalog);
    protobuf_free(c->state);
    arrfree(c->groups);
    arrfree(c->checkpointer.replicas);
    arrfree(c->empty_uids);
    free(c);
}

void cluster_apply(struct cluster *c)
{
    if (!c->groups)
        return;
    ARRAY_FOREACH (r, c->checkpointer.replicas)
        replica_apply(*r);
    status_update(c);
    lease_update(c);
    ARRAY_FOREACH (g, c->groups) {
        link_check_lease(g->link);
        link_poll(g->link);
    }
    ARRAY_FOREACH (g, c->groups)
        if (g->steward)
            steward_poll(g->steward);
}

void cluster_flush(struct cluster *c)
{
    if (!c->groups)
        return;
    ARRAY_FOREACH (g, c->groups) {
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
    ARRAY_FOREACH (queue, removed)
        if (c->groups[queue->shard].steward)
            steward_review(c->groups[queue->shard].steward, queue->id);
    arrfree(removed);

    uint64_t reloads = replica_reloads(c->groups[CATALOG_GROUP].replica);
    ARRAY_FOREACH (g, c->groups)
        if (g->steward && reloads != c->catalog_reloads)
            steward_review_all(g->steward);
    c->catalog_reloads = reloads;
}

static void watch_disk(struct cluster *c, uint64_t free_bytes)
{
    bool alarm = free_bytes < c->ctx->settings->min_free_disk_bytes;
    if (alarm && !cluster_self(c)->disk_alarm)
        log_warn("free disk space is below min-free-disk; blocking publishers");
    if (!alarm && cluster_self(c)->disk_alarm)
        log_info("there is enough free disk space again");
    cluster_self(c)->disk_alarm = alarm;
}

void cluster_tick(struct cluster *c, uint64_t free_disk_bytes)
{
    if (!c->groups) {
        founding_tick(c);
        return;
    }
    watch_disk(c, free_disk_bytes);
    relay_tick(c);
    status_update(c);
    status_tick(c);
    review_removed_queues(c);
    c->alarm = false;
    for (uint32_t node = 1; node <= c->member_count; node++)
        c->alarm |= c->members[node].disk_alarm && member_is_alive(c, node);
    ARRAY_FOREACH (g, c->groups) {
        if (g->steward)
            steward_tick(g->steward);
        if (g->replica)
            replica_tick(g->replica);
        leadership_tick(c, g);
    }
    checkpointer_trim(&c->checkpointer);
    if (log_bytes_written(c->ctx->log) == c->ticked_log_bytes)
        log_seal(c->ctx->log);
    c->ticked_log_bytes = log_bytes_written(c->ctx->log);
}

uint64_t cluster_deadline_ms(const struct cluster *c)
{
    uint64_t deadline_ms = UINT64_MAX;
    ARRAY_FOREACH (g, c->groups) {
        if (g->replica)
            deadline_ms = MIN(deadline_ms, replica_deadline_ms(g->replica));
        if (g->steward)
            deadline_ms = MIN(deadline_ms, steward_deadline_ms(g->steward));
    }
    return deadline_ms;
}

bool cluster_is_ready(const struct cluster *c)
{
    ARRAY_FOREACH (g, c->groups)
        if (!link_is_open(g->link))
            return false;
    return cluster_can_route(c);
}

void cluster_leave(struct cluster *c)
{
    uint32_t led = 0;
    cluster_self(c)->leaving = true;
    status_owe_all(c);
    ARRAY_FOREACH (g, c->groups) {
        led += group_is_ours(c, g) && leadership_successor(c, g) != RAFT_NOBODY;
        leadership_tick(c, g);
    }
    if (c->member_count > 1)
        log_info("handing over the leadership of %u groups", led);
}

/* Whether a majority would be left without us. */
static bool others_carry_on(const struct cluster *c)
{
    uint32_t staying = 0;
    for (uint32_t node = 1; node <= c->member_count; node++)
        staying += member_is_alive(c, node) && !c->members[node].leaving;
    return 2 * staying > c->member_count;
}

bool cluster_has_left(const struct cluster *c)
{
    ARRAY_FOREACH (g, c->groups) {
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

uint64_t cluster_id(const struct cluster *c)
{
    return c->state->founding ? c->state->founding->cluster_id : 0;
}

struct catalog *cluster_catalog(const struct cluster *c)
{
    return c->catalog;
}

struct link *cluster_link(const struct cluster *c, uint32_t group)
{
    return group < arrlenu(c->groups) ? c->groups[group].link : NULL;
}

uint32_t cluster_place_queue(const struct cluster *c, uint64_t connection)
{
    uint32_t home = c->ctx->node;
    if (c->ctx->settings->place_queues_remotely)
        home = home % c->member_count + 1;
    uint32_t choice = XXH3_64bits(&connection, sizeof connection) % SHARDS_PER_NODE;
    return (home - 1) * SHARDS_PER_NODE + 1 + choice;
}

bool cluster_has_alarm(const struct cluster *c)
{
    return c->alarm;
}
