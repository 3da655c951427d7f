/* Noticing damage to this node's data, and mending pages from the other replicas.
 *
 * A damaged page costs the node none of its promises, so it keeps its votes. That matters, as pages
 * are nearly all that it stores, and two nodes may well have a bad one at the same time. */
#include "broker/cluster/cluster_internal.h"
#include "broker/logger.h"
#include "broker/queue/lane.h"
#include "broker/store/failure.h"
#include "proto/page.h"

#include <inttypes.h>

enum {
    /* A round of scrubbing starts at full speed, and then slows down to this. */
    SCRUB_BURST_BYTES = 64 * MIB,
    SCRUB_BYTES_PER_MS = 4 * KIB,
    MENDED_BYTES_PER_TICK = 4 * MIB,
    STALL_MS = 1000,
};

/* The log and the database vouch for each other */

void repair_check_log(struct cluster *c)
{
    bool has_log = log_has_segments(c->ctx->log);
    if (has_log && !c->state->member_id)
        store_damaged(c->ctx->store, "is older than the log");
    if (!has_log && c->state->checkpoints > 0)
        disk_damaged(c->ctx->settings->data_dir, "the log is missing");
}

void repair_note_log(struct cluster *c)
{
    if (c->state->checkpoints > 0)
        return;
    c->state->checkpoints++;
    store_put_node(c->ctx->store, c->state);
}

void repair_begin_checkpoint(struct cluster *c, struct checkpoint *cp)
{
    c->state->checkpoints++;
    checkpoint_put_node(cp, c->state);
}

/* RocksDB takes a manifest that was cut short for a torn write, and goes back in time unasked. */
void repair_end_checkpoint(struct cluster *c)
{
    log_append(c->ctx->log,
               &(struct log_record){.type = LOG_CHECKPOINT, .index = c->state->checkpoints});
}

void repair_replay_checkpoint(const struct cluster *c, const struct log_record *record)
{
    if (record->index > c->state->checkpoints)
        store_damaged(c->ctx->store, "is older than the log");
}

/* Mending */

/* At random, as the one that was asked before may have the same page damaged. */
static uint32_t choose_source(const struct cluster *c, const struct group *g)
{
    uint32_t others[MAX_NODES], count = 0;
    MEMBER_FOREACH (node, c) {
        const struct seat *seat = roster_seat(cluster_roster(c), g->id, node);
        if (node != c->ctx->node && member_is_alive(c, node) && seat && seat->has == ROLE_VOTER)
            others[count++] = node;
    }
    uint64_t random = XXH3_64bits(&c->ctx->now_ms, sizeof c->ctx->now_ms);
    return count ? others[random % count] : 0;
}

static void ask_for_page(struct cluster *c, const struct damaged_page *page)
{
    const struct group *g = c->groups[page->group];
    const struct queue_info *queue = catalog_queue_by_id(c->catalog, lane_queue_id(page->lane));
    char what[KIB];
    snprintf(what, sizeof what,
             "messages %" PRIu64 " to %" PRIu64 " of queue '%.*s' cannot be read from db: %s",
             page->first, page->last,
             BYTES_FORMAT(queue ? queue->destination.name : BYTES_LITERAL("")), page->problem);
    if (c->present == node_bit(c->ctx->node))
        disk_damaged(c->ctx->settings->data_dir, "%s", what);
    uint32_t source = choose_source(c, g);
    if (log_is_due(&c->repair.complained_ms, c->ctx->now_ms))
        log_error("the data in %s is damaged: %s. %s", c->ctx->settings->data_dir, what,
                  source ? "Fetching them from another node"
                         : "They wait, as no other copy is within reach");
    Pb__Mend question = PB__MEND__INIT;
    question.lane = page->lane;
    question.first = page->first;
    question.last = page->last;
    question.size = page->size;
    context_send(c->ctx, source, PEER_BULK, ENVELOPE(g->id, MEND, mend, &question), NULL, 0);
}

struct page_order {
    struct context *ctx;
    uint32_t node, group;
    Pb__Mend answer;
};

/* Our pages begin and end elsewhere than the asker's. */
static void send_page(void *context, uint64_t lane, uint64_t offset, struct buffer **pages)
{
    (void)lane;
    struct page_order *order = context;
    struct writer page = {0};
    ARRAY_FOREACH (stored, pages) {
        struct page_item item;
        for (struct reader r = {.rest = span_of_buffer(*stored).bytes}; page_next(&r, &item);) {
            if (item.offset < offset || item.offset > order->answer.last)
                continue;
            page_write(&page, item);
            offset = item.offset + 1;
        }
    }
    struct span payload = span_of_writer(&page);
    if (payload.bytes.len > 0)
        context_send(order->ctx, order->node, PEER_BULK,
                     ENVELOPE(order->group, MEND, mend, &order->answer), &payload, 1);
    buffer_unref(payload.buffer);
    free(order);
}

void repair_receive(struct cluster *c, uint32_t from, const struct group *g, const Pb__Mend *mend,
                    struct span page)
{
    if (!g->shard)
        return;
    struct keyspace space = replica_machine(g->replica)->space;
    if (page.bytes.len == 0) {
        struct page_order *order = NEW(struct page_order);
        *order = (struct page_order){c->ctx, from, g->id, PB__MEND__INIT};
        order->answer.lane = mend->lane;
        order->answer.last = mend->last;
        /* Ours may still hold messages that the asker had let go of. */
        size_t ahead_bytes = 4 * (size_t)MAX(mend->size, MIB);
        store_read_pages(space, mend->lane, mend->first, ahead_bytes, send_page, order);
    } else if (!replica_is_fetching(g->replica)) {
        store_mend_page(space, mend->lane, mend->last, page);
        c->checkpointer.wanted = true;
        c->ctx->vitals.pages_mended++;
    }
}

static void scrub(struct cluster *c)
{
    struct context *ctx = c->ctx;
    struct repair *r = &c->repair;
    uint64_t paced_bytes = r->scrubbed_bytes - MIN(r->scrubbed_bytes, SCRUB_BURST_BYTES);
    if (ctx->now_ms < r->round_ms + paced_bytes / SCRUB_BYTES_PER_MS ||
        store_is_scrubbing(ctx->store) || log_is_scrubbing(ctx->log))
        return;
    if (r->scrubbed_frame == 0 && store_scrub(ctx->store)) {
        r->scrubbed_bytes += SCRUB_PART_BYTES;
        return;
    }
    /* A busy log grows faster than it is read, so the round ends where the log did. */
    if (r->scrubbed_frame == 0)
        r->last_frame = log_segment_start(ctx->log, log_synced_frame(ctx->log));
    uint64_t bytes =
        r->scrubbed_frame < r->last_frame ? log_scrub(ctx->log, &r->scrubbed_frame) : 0;
    r->scrubbed_bytes += bytes;
    if (bytes > 0)
        return;
    r->round_ms = MAX(ctx->now_ms, r->round_ms + ctx->settings->scrub_interval_ms);
    r->scrubbed_bytes = r->scrubbed_frame = 0;
}

static void watch_for_stall(struct cluster *c)
{
    const struct context *ctx = c->ctx;
    struct repair *r = &c->repair;
    if (log_is_settled(ctx->log) || log_synced_frame(ctx->log) != r->synced_frame)
        r->synced_ms = ctx->now_ms;
    r->synced_frame = log_synced_frame(ctx->log);
    bool checkpoint_is_stuck = c->checkpointer.running &&
                               ctx->resident_bytes > RESIDENT_MAX_BYTES &&
                               ctx->now_ms > c->checkpointer.started_ms + 3 * STALL_MS;
    bool stalled = checkpoint_is_stuck || ctx->now_ms > r->synced_ms + STALL_MS;
    if (stalled != cluster_self(c)->stalled)
        log_warn(stalled ? "the disk has stalled; handing over what this node leads"
                         : "the disk works again");
    cluster_self(c)->stalled = stalled;
}

/* What was set aside may hold the only copy of something, until every replica is back. But it must
 * not take the room that they need. */
static void drop_set_aside(struct cluster *c)
{
    if (c->repair.has_tidied || !cluster_can_route(c))
        return;
    GROUP_FOREACH (g, c)
        if (!group_is_led(c, g) || !(group_placement(c, g)->settled || cluster_self(c)->disk_alarm))
            return;
    c->repair.has_tidied = true;
    store_drop_set_aside(c->ctx->store);
}

void repair_tick(struct cluster *c)
{
    watch_for_stall(c);
    scrub(c);
    drop_set_aside(c);
    /* Just after a start, nobody seems to be there to ask. */
    struct damaged_page page;
    for (size_t bytes = 0; bytes < MENDED_BYTES_PER_TICK && cluster_can_route(c) &&
                           store_take_damaged_page(c->ctx->store, &page);
         bytes += page.size)
        if (page.group < arrlenu(c->groups) && c->groups[page.group]->shard)
            ask_for_page(c, &page);
}
