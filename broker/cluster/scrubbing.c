/* Paces the reading back of the database and the log, which finds damage that no client reads. */
#include "broker/cluster/cluster_internal.h"

enum {
    /* A round starts at full speed, and then slows down to this. */
    SCRUB_BURST_BYTES = 64 * MIB,
    SCRUB_BYTES_PER_MS = 4 * KIB,
};

void scrubbing_tick(struct cluster *c)
{
    struct context *ctx = c->ctx;
    struct scrubbing *s = &c->scrubbing;
    uint64_t paced_bytes = s->bytes_read - MIN(s->bytes_read, SCRUB_BURST_BYTES);
    if (ctx->now_ms < s->round_ms + paced_bytes / SCRUB_BYTES_PER_MS ||
        store_is_scrubbing(ctx->store) || log_is_scrubbing(ctx->log))
        return;
    if (s->frame == 0 && store_scrub(ctx->store)) {
        s->bytes_read += SCRUB_PART_BYTES;
        return;
    }
    /* A busy log grows faster than it is read, so the round ends where the log did. */
    if (s->frame == 0)
        s->last_frame = log_segment_start(ctx->log, log_synced_frame(ctx->log));
    uint64_t bytes = s->frame < s->last_frame ? log_scrub(ctx->log, &s->frame) : 0;
    s->bytes_read += bytes;
    if (bytes > 0)
        return;
    s->round_ms = MAX(ctx->now_ms, s->round_ms + ctx->settings->scrub_interval_ms);
    s->bytes_read = s->frame = 0;
}
