/* The log and the database vouch for each other, so neither can go back in time unnoticed. */
#include "broker/cluster/cluster_internal.h"
#include "broker/store/failure.h"

void vouching_check_log(struct cluster *c)
{
    bool has_log = log_has_segments(c->ctx->log);
    if (has_log && !c->state->member_id)
        store_damaged(c->ctx->store, "is older than the log");
    /* A database that went back to its beginning does not know that there was one. */
    bool had_log =
        c->state->checkpoints > 0 || (c->remembered && c->remembered->logged_by == c->state->uid);
    if (!has_log && had_log)
        disk_damaged(c->ctx->settings->data_dir, "the log is missing");
}

void vouching_note_log(struct cluster *c)
{
    /* Peers remember the number of this boot, so a database that forgets it must not get by. */
    log_note_boot(c->ctx->log);
    if (c->state->checkpoints > 0)
        return;
    c->state->checkpoints++;
    store_put_node(c->ctx->store, c->state);
}

void vouching_begin_checkpoint(struct cluster *c, struct checkpoint *cp)
{
    c->state->checkpoints++;
    checkpoint_put_node(cp, c->state);
}

/* RocksDB takes a manifest that was cut short for a torn write, and goes back in time unasked. */
void vouching_end_checkpoint(struct cluster *c)
{
    log_append(c->ctx->log,
               &(struct log_record){.type = LOG_CHECKPOINT, .index = c->state->checkpoints});
}

void vouching_replay_checkpoint(const struct cluster *c, const struct log_record *record)
{
    if (record->index > c->state->checkpoints)
        store_damaged(c->ctx->store, "is older than the log");
}
