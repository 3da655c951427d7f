/* Noticing that the disk has stalled, so that this node hands over what it leads. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"

enum { STALL_MS = 1000 };

void disk_watch_tick(struct cluster *c)
{
    const struct context *ctx = c->ctx;
    struct disk_watch *w = &c->disk_watch;
    if (log_is_settled(ctx->log) || log_synced_frame(ctx->log) != w->synced_frame)
        w->synced_ms = ctx->now_ms;
    w->synced_frame = log_synced_frame(ctx->log);
    bool checkpoint_is_stuck = c->checkpointer.running &&
                               ctx->resident_bytes > RESIDENT_MAX_BYTES &&
                               ctx->now_ms > c->checkpointer.started_ms + 3 * STALL_MS;
    bool stalled = checkpoint_is_stuck || ctx->now_ms > w->synced_ms + STALL_MS;
    if (stalled != cluster_self(c)->stalled)
        log_warn(stalled ? "the disk has stalled; handing over what this node leads"
                         : "the disk works again");
    cluster_self(c)->stalled = stalled;
}
