/* Listing queues. Their leaders are asked for the counts, a slice of the list at a time, so that
 * a long list holds up no turn for long. */
#include "broker/admin/request.h"

#include <event2/buffer.h>

enum { SLICE_QUEUES = 256, TALLY_TIMEOUT_MS = 500 };

struct counted {
    uint64_t counts[TALLY_COUNTS];
    bool known;
};

struct counting {
    struct endpoint endpoint;
    struct context *ctx;
    uint64_t *ids;   /* Rising. */
    size_t from, to; /* The slice that is being counted. */
    struct counted counted[SLICE_QUEUES];
    uint32_t awaited;
    uint64_t give_up_ms;
    bool is_array, has_written;
};

static void on_tally(struct endpoint *e, const Pb__Tally *tally)
{
    struct counting *l = CONTAINER_OF(e, struct counting, endpoint);
    if (tally->serial != l->from)
        return;
    size_t next = 0;
    for (size_t i = l->from; i < l->to && next < tally->n_queues; i++) {
        struct counted *counted = &l->counted[i - l->from];
        if (l->ids[i] != tally->queues[next])
            continue;
        memcpy(counted->counts, &tally->counts[TALLY_COUNTS * next++], sizeof counted->counts);
        counted->known = true;
    }
    l->awaited--;
    context_stay_awake(l->ctx);
}

static const struct endpoint_ops LISTING_OPS = {.tally = on_tally};

static void free_listing(void *state)
{
    struct counting *l = state;
    endpoint_remove(l->ctx, &l->endpoint);
    arrfree(l->ids);
    free(l);
}

static void count_next_slice(struct request *r, struct counting *l)
{
    l->from = l->to;
    l->to = MIN(l->from + SLICE_QUEUES, arrlenu(l->ids));
    l->awaited = 0;
    l->give_up_ms = r->ctx->now_ms + TALLY_TIMEOUT_MS;
    memset(l->counted, 0, sizeof l->counted);

    uint64_t **by_shard = NULL;
    for (size_t i = l->from; i < l->to; i++) {
        const struct queue_info *q = catalog_queue_by_id(cluster_catalog(r->cluster), l->ids[i]);
        while (q && arrlenu(by_shard) <= q->shard)
            arrput(by_shard, NULL);
        if (q)
            arrput(by_shard[q->shard], l->ids[i]);
    }
    for (uint32_t shard = 0; shard < arrlenu(by_shard); shard++) {
        Pb__Tally question = PB__TALLY__INIT;
        question.asker = l->endpoint.id;
        question.serial = l->from;
        PB_SET_ARRAY(question, queues, by_shard[shard]);
        l->awaited++;
        if (!by_shard[shard] || !cluster_ask_tally(r->cluster, shard, &question))
            l->awaited--;
        arrfree(by_shard[shard]);
    }
    arrfree(by_shard);
    context_stay_awake(r->ctx);
}

static json_t *json_of_queue(const struct queue_info *q, const struct group_report *g,
                             const struct counted *counted)
{
    const Pb__QueueDefinition *definition = queue_definition(q);
    json_t *members = json_of_names(g->staying);
    ARRAY_FOREACH (name, g->leaving)
        json_array_append_new(members, json_of_text(*name));
    json_t *queue = json_pack(
        "{s:o, s:o, s:b, s:b, s:b, s:o, s:o, s:o, s:o, s:o, s:i, s:s}", "name",
        json_of_bytes(q->destination.name), "vhost", json_of_bytes(q->destination.vhost->name),
        "durable", definition->durable, "auto_delete", definition->auto_delete, "exclusive",
        definition->owner_node != 0, "arguments", json_of_table(bytes_of_pb(definition->arguments)),
        "node", json_of_text(g->leader), "leader", json_of_text(g->leader), "members", members,
        "online", json_of_names(g->online), "shard", g->id, "state",
        counted->known ? "running" : "down");
    if (!counted->known)
        return queue;
    const uint64_t *counts = counted->counts;
    json_object_update_new(
        queue,
        json_pack("{s:I, s:I, s:I, s:I}", "messages",
                  (json_int_t)(counts[TALLY_READY] + counts[TALLY_WAITING] + counts[TALLY_UNACKED]),
                  "messages_ready", (json_int_t)counts[TALLY_READY], "messages_unacknowledged",
                  (json_int_t)counts[TALLY_UNACKED], "consumers",
                  (json_int_t)counts[TALLY_CONSUMERS]));
    return queue;
}

static void write_slice(struct request *r, struct counting *l)
{
    struct group_report *groups = report_groups(r->cluster);
    for (size_t i = l->from; i < l->to; i++) {
        const struct queue_info *q = catalog_queue_by_id(cluster_catalog(r->cluster), l->ids[i]);
        if (!q)
            continue;
        const struct group_report *g = groups;
        while (g->id != q->shard)
            g++;
        if (l->has_written)
            evbuffer_add(evhttp_request_get_output_buffer(r->http), ",", 1);
        reply_append(r, json_of_queue(q, g, &l->counted[i - l->from]));
        l->has_written = true;
    }
    report_free_groups(groups);
}

static void reply_no_queue(struct request *r)
{
    reply_error(r, HTTP_NOTFOUND, "no queue '%.*s' in vhost '%.*s'", BYTES_FORMAT(r->parameters[1]),
                BYTES_FORMAT(r->vhost));
}

static void go_on(struct request *r)
{
    struct counting *l = r->state;
    if (l->awaited > 0 && r->ctx->now_ms < l->give_up_ms)
        return;
    write_slice(r, l);
    if (l->to < arrlenu(l->ids)) {
        count_next_slice(r, l);
    } else if (l->is_array || l->has_written) {
        evbuffer_add(evhttp_request_get_output_buffer(r->http), "]", l->is_array);
        reply_written(r, HTTP_OK);
    } else {
        reply_no_queue(r);
    }
}

static void begin(struct request *r, uint64_t *ids, bool is_array)
{
    struct counting *l = r->state = NEW(struct counting);
    *l = (struct counting){.ctx = r->ctx, .ids = ids, .is_array = is_array};
    endpoint_add(r->ctx, &l->endpoint, &LISTING_OPS);
    r->free_state = free_listing;
    r->handler = go_on;
    evbuffer_add(evhttp_request_get_output_buffer(r->http), "[", is_array);
    count_next_slice(r, l);
}

static void get_queues(struct request *r)
{
    uint64_t *ids = NULL;
    for (const struct queue_info *q = NULL;
         (q = catalog_next_queue(cluster_catalog(r->cluster), q));)
        if (!q->delays_for)
            arrput(ids, q->settings.id);
    begin(r, ids, true);
}

static void get_queue(struct request *r)
{
    const struct queue_info *q =
        catalog_queue(catalog_vhost(cluster_catalog(r->cluster), r->vhost), r->parameters[1]);
    if (!q) {
        reply_no_queue(r);
        return;
    }
    uint64_t *ids = NULL;
    arrput(ids, q->settings.id);
    begin(r, ids, false);
}

const struct route QUEUE_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/queues", get_queues, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/queues/{vhost}", get_queues, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/queues/{vhost}/*", get_queue, .access = ACCESS_MANAGEMENT},
    {0},
};
