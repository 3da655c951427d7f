/* Replacing damaged pages with the messages of another replica.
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
    MENDED_BYTES_PER_TICK = 4 * MIB,
    RECHECK_MS = 500,
    /* A page that is still damaged after this long is reported to the operator. */
    PATIENCE_MS = 2000,
};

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
             "messages %" PRIu64 " to %" PRIu64 " of queue '%.*s' cannot be read: %s", page->first,
             page->last, BYTES_FORMAT(queue ? queue->destination.name : BYTES_LITERAL("")),
             page->problem);
    if (c->present == node_bit(c->ctx->node))
        disk_damaged(c->ctx->settings->data_dir, "%s", what);
    uint32_t source = choose_source(c, g);
    if (log_is_due(&c->mending.complained_ms, c->ctx->now_ms))
        log_error("the data in %s is damaged: %s. %s", c->ctx->settings->data_dir, what,
                  source ? "Fetching them from another node"
                         : "They wait, as no other copy is within reach");
    Pb__Mend question = PB__MEND__INIT;
    question.lane = page->lane;
    question.first = page->first;
    question.last = page->last;
    question.size = page->size;
    context_send(c->ctx, source, PEER_BULK, ENVELOPE(g->id, MEND, mend, &question), nullptr, 0);
}

struct page_order {
    struct context *ctx;
    uint32_t node, group;
    Pb__Mend answer;
};

/* Our pages begin and end elsewhere than the asker's. */
static void send_page(void *context, uint64_t, uint64_t offset, struct buffer **pages)
{
    struct page_order *order = context;
    struct writer page = {};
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
    /* The asker asks again and again, also while an answer is on its way. */
    if (payload.bytes.len > 0 && !context_is_congested(order->ctx, order->node))
        context_send(order->ctx, order->node, PEER_BULK,
                     ENVELOPE(order->group, MEND, mend, &order->answer), &payload, 1);
    buffer_unref(payload.buffer);
    free(order);
}

void mending_receive(struct cluster *c, uint32_t from, const struct group *g, const Pb__Mend *mend,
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
        store_mend_page(space, mend->lane, mend->last, page, &c->ctx->vitals.pages_mended);
        c->checkpointer.wanted = true;
    }
}

static void ignore_pages(void *, uint64_t, uint64_t, struct buffer **)
{
}

static void note_finding(struct cluster *c, const struct damaged_page *page)
{
    struct mending *m = &c->mending;
    if (!m->since_ms) {
        m->watched = *page;
        m->since_ms = m->checked_ms = c->ctx->now_ms;
    }
    if (page->group == m->watched.group && page->lane == m->watched.lane &&
        page->last == m->watched.last)
        m->found_ms = c->ctx->now_ms;
}

/* Reading the page finds it again, unless it has been mended or its messages have gone. */
static void watch_page(struct cluster *c)
{
    struct mending *m = &c->mending;
    uint64_t now_ms = c->ctx->now_ms;
    const struct group *g = c->groups[m->watched.group];
    if (!g->shard || now_ms > m->found_ms + PATIENCE_MS)
        m->since_ms = 0;
    bool is_unmended = m->since_ms && m->found_ms > m->since_ms + PATIENCE_MS;
    cluster_self(c)->damaged_queue = is_unmended ? lane_queue_id(m->watched.lane) : 0;
    if (!m->since_ms || now_ms < m->checked_ms + RECHECK_MS)
        return;
    m->checked_ms = now_ms;
    store_read_pages(replica_machine(g->replica)->space, m->watched.lane, m->watched.last, 0,
                     ignore_pages, nullptr);
}

void mending_tick(struct cluster *c)
{
    /* Just after a start, nobody seems to be there to ask. */
    struct damaged_page page;
    for (size_t bytes = 0; bytes < MENDED_BYTES_PER_TICK && cluster_can_route(c) &&
                           store_take_damaged_page(c->ctx->store, &page);
         bytes += page.size) {
        if (page.group < arrlenu(c->groups) && c->groups[page.group]->shard) {
            ask_for_page(c, &page);
            note_finding(c, &page);
        }
    }
    watch_page(c);
}
