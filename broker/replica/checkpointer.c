#include "broker/replica/checkpointer.h"

#include "broker/replica/replica_internal.h"

enum {
    /* Even a trickle is checkpointed this often, so that segments come back for reuse. */
    MAX_INTERVAL_MS = 2000,
    /* Every replica keeps this much, for followers that are a moment behind when it is elected. */
    MARGIN_BYTES = 16 * MIB,
    MAX_SAVED_AHEAD = 16 * 1024,
};

/* Entries that cannot commit would pin the log for every group, so they move to its head. */
static void relog_if_stuck(struct checkpointer *c, struct replica *r)
{
    struct log *log = r->ctx->log;
    uint64_t first = r->applied + 1, last = raft_last_index(r->raft);
    if (first > last || (first <= raft_commit_index(r->raft) && r->fetch.state == FETCH_IDLE))
        return;
    uint64_t recent = log_frame_bytes_ago(log, 2 * r->ctx->settings->checkpoint_bytes);
    if (replica_entry(r, first)->position.frame >= recent)
        return;
    for (uint64_t index = first; index <= last; index++)
        replica_log_entry(r, index);
    c->relogged_frame = log_open_frame(log);
}

static void save_replica(struct checkpointer *c, struct replica *r, struct checkpoint *cp)
{
    Pb__GroupState state = PB__GROUP_STATE__INIT;
    Pb__Applied applied = PB__APPLIED__INIT;
    struct config_record config;
    state.seat = r->seat;
    state.term = raft_term(r->raft);
    state.voted_for = raft_voted_for(r->raft);
    state.replay_from = log_open_frame(r->ctx->log);
    state.generation = r->machine->space.generation;

    if (fetch_begin_switch(r)) {
        state.applied = r->fetch.staged;
        state.generation = !state.generation;
    } else {
        if (r->applied < raft_last_index(r->raft))
            state.replay_from = replica_entry(r, r->applied + 1)->position.frame;
        struct raft_snapshot snapshot;
        raft_snapshot_at(r->raft, r->applied, &snapshot);
        config_to_record(&snapshot.config, &config);
        applied.index = snapshot.index;
        applied.term = snapshot.term;
        applied.time_ms = r->machine->time_ms;
        applied.config = &config.message;
        state.applied = &applied;
        if (r->applied != r->stored_index)
            machine_save(r->machine, cp);
        relog_if_stuck(c, r);
    }
    r->saving_index = state.applied->index;
    r->saving_replay_from = state.replay_from;
    checkpoint_put_group(cp, r->group, &state);
}

static void on_stored(void *context)
{
    struct checkpointer *c = context;
    bool evict = c->ctx->resident_bytes > RESIDENT_EVICT_BYTES;
    c->running = false;
    ARRAY_FOREACH (each, c->replicas) {
        struct replica *r = *each;
        r->stored_index = r->saving_index;
        r->stored_replay_from = r->saving_replay_from;
        if (r->fetch.state == FETCH_SWITCHING)
            fetch_end_switch(r);
        else if (evict && r->machine->ops->evict)
            r->machine->ops->evict(r->machine);
        offers_resume(r);
    }
    c->end(c);
    checkpointer_trim(c);
}

static bool is_due(const struct checkpointer *c)
{
    const struct context *ctx = c->ctx;
    if (c->wanted || c->saved_ahead >= MAX_SAVED_AHEAD ||
        ctx->resident_bytes > RESIDENT_CHECKPOINT_BYTES ||
        log_bytes_written(ctx->log) - c->log_bytes >= ctx->settings->checkpoint_bytes)
        return true;
    bool overdue = ctx->now_ms >= c->started_ms + MAX_INTERVAL_MS;
    ARRAY_FOREACH (each, c->replicas) {
        const struct replica *r = *each;
        if (fetch_can_switch(r) ||
            (r->applied != r->stored_index &&
             (overdue || r->owes_checkpoint || r->fetch.state == FETCH_SETTLING)))
            return true;
    }
    return false;
}

static void save_ahead(struct checkpointer *c)
{
    if (!c->next)
        c->next = checkpoint_new(c->ctx->store);
    ARRAY_FOREACH (r, c->replicas)
        if (!replica_is_fetching(*r))
            c->saved_ahead += (*r)->machine->ops->save_ahead((*r)->machine, c->next);
}

bool checkpointer_is_behind(const struct checkpointer *c)
{
    return c->saved_ahead >= (size_t)2 * MAX_SAVED_AHEAD;
}

void checkpointer_poll(struct checkpointer *c)
{
    save_ahead(c);
    /* A checkpoint names log frames, so all that it may name must be durable but the open one. */
    if (c->running || !log_is_settled(c->ctx->log) ||
        log_synced_frame(c->ctx->log) < c->relogged_frame || !is_due(c))
        return;
    c->running = true;
    c->started_ms = c->ctx->now_ms;
    c->log_bytes = log_bytes_written(c->ctx->log);
    struct checkpoint *cp = c->next;
    c->next = nullptr;
    c->saved_ahead = 0;
    c->wanted = false;
    c->begin(c, cp);
    ARRAY_FOREACH (r, c->replicas)
        save_replica(c, *r, cp);
    checkpoint_write(cp, on_stored, c);
}

/* The oldest frame with an entry that one of our followers has yet to get. */
static uint64_t frame_followers_need(const struct replica *r)
{
    uint64_t first = UINT64_MAX;
    const struct raft_config *config = raft_config(r->raft);
    for (uint32_t i = 0; i < config->count; i++) {
        struct raft_progress progress;
        if (!raft_progress(r->raft, config->members[i].id, &progress))
            continue;
        /* One that is fetching a snapshot will go on from a checkpoint that we cannot name. */
        if (progress.match >= raft_base_index(r->raft) || progress.active)
            first = MIN(first, MAX(progress.match, raft_base_index(r->raft)) + 1);
    }
    if (first > raft_last_index(r->raft))
        return UINT64_MAX;
    const struct entry *entry = replica_entry(r, first);
    return entry && entry->position.frame ? entry->position.frame : UINT64_MAX;
}

static bool has_fetching_follower(const struct replica *r)
{
    const struct raft_config *config = raft_config(r->raft);
    for (uint32_t i = 0; i < config->count; i++) {
        struct raft_progress progress;
        if (raft_progress(r->raft, config->members[i].id, &progress) && progress.active &&
            progress.needs_snapshot)
            return true;
    }
    return false;
}

/* Drops the entries that lie before `frame`. The last checkpoint covers all of those. */
static void compact(struct replica *r, uint64_t frame)
{
    uint64_t index = raft_base_index(r->raft);
    while (index < r->stored_index && replica_entry(r, index + 1)->position.frame < frame)
        index++;
    while (r->dropped < index)
        r->kept_bytes -= raft_entry_at(r->raft, ++r->dropped)->size;
    if (index > raft_base_index(r->raft))
        raft_compact(r->raft, index);
}

void checkpointer_trim(struct checkpointer *c)
{
    if (c->running)
        return;
    struct log *log = c->ctx->log;
    uint64_t budget = c->ctx->settings->log_retention_bytes;
    uint64_t wanted = log_frame_bytes_ago(log, MIN(budget, MARGIN_BYTES)), needed = UINT64_MAX;
    ARRAY_FOREACH (r, c->replicas) {
        /* Or under steady traffic each snapshot would be out of date by the time it is in. */
        if (has_fetching_follower(*r))
            budget = MAX(budget, MARGIN_BYTES);
        wanted = MIN(wanted, frame_followers_need(*r));
        needed = MIN(needed, (*r)->stored_replay_from);
    }
    uint64_t keep_from =
        log_segment_start(log, MIN(needed, MAX(wanted, log_frame_bytes_ago(log, budget))));
    ARRAY_FOREACH (r, c->replicas)
        compact(*r, keep_from);
    log_trim(log, keep_from);
}
