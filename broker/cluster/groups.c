/* This node's links and replicas, as the roster calls for them. A replica is stored by a checkpoint
 * before it takes part, so that recovery knows of every group that has records in the log. */
#include "broker/cluster/steward.h"
#include "broker/logger.h"

const struct placement *group_placement(const struct cluster *c, const struct group *g)
{
    static const struct placement UNKNOWN = {.settled = true};
    const struct roster *roster = cluster_roster(c);
    return g->id < arrlenu(roster->placements) ? &roster->placements[g->id] : &UNKNOWN;
}

static void add_groups(struct cluster *c, size_t count)
{
    while (arrlenu(c->groups) < count) {
        struct group *g = NEW(struct group);
        g->id = (uint32_t)arrlenu(c->groups);
        g->link = link_new(c->ctx, g->id);
        g->led_ms = c->ctx->now_ms;
        g->recoveries = group_placement(c, g)->recoveries;
        arrput(c->groups, g);
    }
}

static void open_replica(struct cluster *c, struct group *g)
{
    g->shard = g->id == CATALOG_GROUP ? nullptr : shard_new(&c->ctx->resident_bytes);
    g->replica = replica_new(c->ctx, g->id,
                             g->shard ? shard_machine(g->shard) : catalog_machine(c->catalog));
    g->steward = g->shard ? steward_new(c, g) : nullptr;
    g->leader_commit = UINT64_MAX;
    link_set_local(g->link, g->replica);
    /* Answers about the catalog are of no use before our own copy has the change. */
    link_set_local_is_current(g->link, g->id == CATALOG_GROUP);
    arrput(c->checkpointer.replicas, g->replica);
}

static void free_departure(struct departure departure)
{
    replica_free(departure.replica);
    if (departure.shard)
        shard_free(departure.shard);
}

static void close_replica(struct cluster *c, struct group *g)
{
    /* Our replica may have reached a term that the group never will, and statuses of earlier
     * terms would be ignored. */
    if (group_is_ours(c, g) || g->leader == RAFT_NOBODY)
        group_set_leader(c, g, RAFT_NOBODY, 0);
    link_set_local(g->link, nullptr);
    steward_free(g->steward);
    replica_stop(g->replica);
    for (size_t i = arrlenu(c->checkpointer.replicas); i-- > 0;)
        if (c->checkpointer.replicas[i] == g->replica)
            arrdel(c->checkpointer.replicas, i);
    arrput(c->departures, ((struct departure){g->replica, g->shard}));
    g->replica = nullptr;
    g->shard = nullptr;
    g->steward = nullptr;
}

void groups_create_replica(struct checkpoint *cp, const struct placement *p, uint32_t group,
                           const struct seat *seat, uint64_t log_frame)
{
    struct raft_config founders = mover_founders(p, group);
    replica_create(cp, group, seat->id, seat->founder ? &founders : nullptr, log_frame);
}

static const struct seat *our_seat(const struct cluster *c, const struct group *g)
{
    return roster_seat(cluster_roster(c), g->id, c->ctx->node);
}

/* Until its first snapshot, a new member may have a roster from before it was admitted. */
static bool roster_knows_us(const struct cluster *c)
{
    return cluster_roster(c)->members[c->ctx->node].id == c->ctx->member_id;
}

static bool must_depart(const struct cluster *c, const struct group *g)
{
    const struct seat *seat = our_seat(c, g);
    return g->shard && roster_knows_us(c) && !c->state->removed &&
           (!seat || seat->id != replica_seat(g->replica));
}

static bool must_arrive(const struct cluster *c, const struct group *g)
{
    const struct seat *seat = our_seat(c, g);
    return !g->replica && roster_knows_us(c) && seat && (seat->wants != ROLE_NONE || seat->founder);
}

static void begin_checkpoint(struct checkpointer *checkpointer, struct checkpoint *cp)
{
    struct cluster *c = CONTAINER_OF(checkpointer, struct cluster, checkpointer);
    vouching_begin_checkpoint(c, cp);
    ARRAY_FOREACH (each, c->groups) {
        struct group *g = *each;
        if (must_depart(c, g)) {
            log_info("dropping our replica of group %u, which has moved", g->id);
            close_replica(c, g);
            checkpoint_delete_group(cp, g->id);
        } else if (must_arrive(c, g)) {
            g->arriving = true;
            groups_create_replica(cp, group_placement(c, g), g->id, our_seat(c, g),
                                  log_open_frame(c->ctx->log));
        }
    }
}

static void on_reads_ended(void *context)
{
    struct departure *departures = context;
    ARRAY_FOREACH (departure, departures)
        free_departure(*departure);
    arrfree(departures);
}

static void follow_placement(struct cluster *c, struct group *g)
{
    const struct placement *p = group_placement(c, g);
    const struct seat *seat = our_seat(c, g);
    g->insider = g->replica && seat && seat->id == replica_seat(g->replica) &&
                 seat->has == ROLE_VOTER && seat->wants == ROLE_VOTER;
    c->checkpointer.wanted |= must_depart(c, g) || (must_arrive(c, g) && !g->arriving);

    /* The link may have had answers that the survivor knows nothing of. */
    bool restarted = p->recoveries != g->recoveries || (p->successor && !g->retired);
    if (restarted && g->id != CATALOG_GROUP)
        link_lose(g->link, "the group has been recovered without its majority");
    g->recoveries = p->recoveries;
    g->retired = p->successor != 0;
}

static void follow_roster(struct cluster *c)
{
    c->roster_version = cluster_roster(c)->version;
    c->lease.roster_seen_version = catalog_version(c->catalog);
    members_follow_roster(c);
    add_groups(c, arrlenu(cluster_roster(c)->placements));
    ARRAY_FOREACH (g, c->groups)
        follow_placement(c, *g);
    context_stay_awake(c->ctx);
}

void groups_follow_roster(struct cluster *c)
{
    if (c->roster_version == cluster_roster(c)->version)
        return;
    follow_roster(c);
    joining_tick(c);
}

static void end_checkpoint(struct checkpointer *checkpointer)
{
    struct cluster *c = CONTAINER_OF(checkpointer, struct cluster, checkpointer);
    bool changed = c->departures || c->roster_version != cluster_roster(c)->version;
    vouching_end_checkpoint(c);
    if (c->departures)
        store_after_reads(c->ctx->store, on_reads_ended, c->departures);
    c->departures = nullptr;
    ARRAY_FOREACH (g, c->groups) {
        if ((*g)->arriving)
            open_replica(c, *g);
        changed |= (*g)->arriving;
        (*g)->arriving = false;
    }
    if (changed)
        follow_roster(c);
}

/* The log can still hold records of a replica that has been dropped. */
static void replay_record(void *context, const struct log_record *record,
                          struct log_position position)
{
    const struct cluster *c = context;
    if (record->type == LOG_CHECKPOINT)
        vouching_replay_checkpoint(c, record);
    else if (record->group < arrlenu(c->groups) && c->groups[record->group]->replica)
        replica_replay(c->groups[record->group]->replica, record, position);
}

void groups_start(struct cluster *c)
{
    struct context *ctx = c->ctx;
    ctx->member_id = c->state->member_id;
    ctx->node = seat_node(ctx->member_id);
    c->checkpointer.begin = begin_checkpoint;
    c->checkpointer.end = end_checkpoint;
    members_note(c, ctx->member_id, c->state->uid);
    cluster_self(c)->losses = ctx->wall_ms; /* A restart loses what was on its way too. */

    uint64_t oldest = UINT64_MAX, newest = 0;
    uint32_t *stored = store_list_groups(ctx->store);
    ARRAY_FOREACH (id, stored) {
        add_groups(c, *id + 1);
        struct group *g = c->groups[*id];
        open_replica(c, g);
        oldest = MIN(oldest, replica_replay_from(g->replica));
        newest = MAX(newest, replica_replay_from(g->replica));
    }
    arrfree(stored);
    log_recover(ctx->log, oldest, newest, replay_record, c);
    vouching_note_log(c);
    gossip_meet_members(c);
    follow_roster(c);
}

void groups_free(struct cluster *c)
{
    ARRAY_FOREACH (each, c->groups) {
        struct group *g = *each;
        link_free(g->link);
        if (g->steward)
            steward_free(g->steward);
        if (g->replica)
            free_departure((struct departure){g->replica, g->shard});
        free(g);
    }
    arrfree(c->groups);
    arrfree(c->checkpointer.replicas);
    if (c->checkpointer.next)
        checkpoint_free(c->checkpointer.next);
}
