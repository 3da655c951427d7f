/* A browser's first question about a shard goes to its leader, which names the end of its log. From
 * then on any replica that has applied that much will do, so the one on this node is preferred. */
#include "broker/cluster/browse.h"

#include "broker/cluster/cluster_internal.h"
#include "broker/queue/scan.h"
#include "proto/page.h"

enum { ANSWER_PATIENCE_MS = 2000, PAUSE_MS = 2 };

struct browser {
    struct endpoint endpoint;
    struct cluster *cluster;
    uint64_t *min_indexes; /* By shard; 0 until its leader has said. */

    uint64_t serial;
    uint32_t shard, wanted;
    uint64_t asked_term, ask_again_ms;
    bool is_answered;
    struct browsed answer;
};

/* A question that a replica on this node is answering. */
struct inquiry {
    struct cluster *cluster;
    uint32_t from, shard;
    Pb__Browse question;
    struct scan scan;
};

static void answer(struct inquiry *inquiry, bool is_early)
{
    struct cluster *c = inquiry->cluster;
    struct span sightings = span_of_writer(&inquiry->scan.output);
    Pb__Browse reply = inquiry->question;
    reply.kind = is_early                  ? PB__BROWSE__KIND__NOT_YET
                 : inquiry->scan.has_ended ? PB__BROWSE__KIND__LAST
                                           : PB__BROWSE__KIND__MORE;
    reply.bookmark = &inquiry->scan.at;
    reply.count -= inquiry->scan.wanted;
    if (inquiry->from == c->ctx->node)
        browse_receive(c, inquiry->from, inquiry->shard, &reply, sightings);
    else
        context_send(c->ctx, inquiry->from, PEER_BULK,
                     ENVELOPE(inquiry->shard, BROWSE, browse, &reply), &sightings, 1);
    buffer_unref(sightings.buffer);
    free(inquiry);
}

static bool can_answer(const struct group *g, uint64_t min_index)
{
    return g->shard && min_index && replica_applied(g->replica) >= min_index;
}

static void on_pages(void *context, uint64_t, uint64_t, struct buffer **pages)
{
    struct inquiry *inquiry = context;
    const struct group *g = inquiry->cluster->groups[inquiry->shard];
    /* A page can be missing because the store is ahead: the message's end is yet to be applied. */
    bool is_done =
        can_answer(g, inquiry->question.min_index) && shard_scan(g->shard, &inquiry->scan, pages);
    answer(inquiry, !is_done && inquiry->scan.output.len == 0);
}

static void inquire(struct cluster *c, uint32_t from, const struct group *g,
                    const Pb__Browse *question)
{
    struct inquiry *inquiry = NEW(struct inquiry);
    *inquiry = (struct inquiry){c, from, g->id, *question,
                                .scan = {.queue = question->queue,
                                         .at = *question->bookmark,
                                         .wanted = question->count,
                                         .body_bytes = question->body_bytes,
                                         .has_positions = question->has_positions}};
    /* Neither may outlive the envelope that they came in. */
    inquiry->question.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&pb__browse__descriptor);
    inquiry->scan.at.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&pb__bookmark__descriptor);
    if (g->shard && group_is_ours(c, g)) {
        /* What an earlier leader named may have been lost with it. */
        uint64_t last = raft_last_index(replica_raft(g->replica));
        inquiry->question.min_index = question->min_index ? MIN(question->min_index, last) : last;
    }
    struct scan *scan = &inquiry->scan;
    bool is_early = !can_answer(g, inquiry->question.min_index);
    if (is_early || shard_scan(g->shard, scan, nullptr) || scan->output.len > 0)
        answer(inquiry, is_early);
    else
        store_read_pages(scan->space, scan->lane, scan->at.offset,
                         scan->wanted > 1 ? SCAN_BYTES - PAGE_TARGET_BYTES : 0, on_pages, inquiry);
}

static void on_answer(struct endpoint *e, const Pb__Browse *reply, struct span sightings)
{
    struct browser *b = CONTAINER_OF(e, struct browser, endpoint);
    struct context *ctx = b->cluster->ctx;
    if (reply->serial != b->serial || b->is_answered || reply->count > b->wanted)
        return;
    b->min_indexes[b->shard] = reply->min_index;
    if (reply->kind == PB__BROWSE__KIND__NOT_YET) {
        b->ask_again_ms = ctx->now_ms + PAUSE_MS;
        context_wake_by(ctx, b->ask_again_ms);
        return;
    }
    buffer_unref(b->answer.sightings.buffer);
    b->answer = (struct browsed){span_ref(sightings), reply->count, *reply->bookmark,
                                 reply->kind == PB__BROWSE__KIND__LAST};
    b->answer.next.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&pb__bookmark__descriptor);
    b->is_answered = true;
    context_stay_awake(ctx);
}

static const struct endpoint_ops BROWSER_OPS = {.browsed = on_answer};

void browse_receive(struct cluster *c, uint32_t from, uint32_t shard, const Pb__Browse *browse,
                    struct span sightings)
{
    struct endpoint *e = endpoint_find(c->ctx, browse->asker);
    if (browse->kind == PB__BROWSE__KIND__QUESTION)
        inquire(c, from, c->groups[shard], browse);
    else if (e && e->ops->browsed)
        e->ops->browsed(e, browse, sightings);
}

static void ask(struct browser *b, const struct group *g, const struct browsing *what)
{
    struct cluster *c = b->cluster;
    while (arrlenu(b->min_indexes) <= g->id)
        arrput(b->min_indexes, 0);
    Pb__Browse question = PB__BROWSE__INIT;
    question.asker = b->endpoint.id;
    question.serial = b->serial;
    question.queue = what->queue;
    question.bookmark = (Pb__Bookmark *)&what->from;
    question.count = b->wanted = what->count;
    question.body_bytes = what->body_bytes;
    question.has_positions = what->has_positions;
    question.min_index = b->min_indexes[b->shard = g->id];
    bool is_local = can_answer(g, question.min_index);
    if (!is_local && !group_is_led(c, g))
        return;
    b->asked_term = g->term;
    b->ask_again_ms = c->ctx->now_ms + ANSWER_PATIENCE_MS;
    if (is_local || group_is_ours(c, g))
        inquire(c, c->ctx->node, g, &question);
    else
        context_send(c->ctx, g->leader, PEER_BULK, ENVELOPE(g->id, BROWSE, browse, &question),
                     nullptr, 0);
}

bool browser_read(struct browser *b, const struct browsing *what, struct browsed *out)
{
    const struct group *g = b->cluster->groups[what->shard];
    struct context *ctx = b->cluster->ctx;
    if (!b->is_answered && (ctx->now_ms >= b->ask_again_ms || g->term != b->asked_term))
        ask(b, g, what);
    if (!b->is_answered) {
        if (b->ask_again_ms > ctx->now_ms)
            context_wake_by(ctx, b->ask_again_ms);
        return false;
    }
    *out = b->answer;
    b->is_answered = false;
    b->ask_again_ms = 0;
    b->serial++;
    return true;
}

struct browser *browser_new(struct cluster *c)
{
    struct browser *b = NEW(struct browser);
    b->cluster = c;
    endpoint_add(c->ctx, &b->endpoint, &BROWSER_OPS);
    return b;
}

void browser_free(struct browser *b)
{
    if (!b)
        return;
    endpoint_remove(b->cluster->ctx, &b->endpoint);
    buffer_unref(b->answer.sightings.buffer);
    arrfree(b->min_indexes);
    free(b);
}
