/* The routes of queues. Leaders are asked what they hold, and all nodes what has passed through. */
#include "broker/admin/acting.h"
#include "broker/admin/clients.h"
#include "broker/admin/policy_json.h"
#include "broker/admin/queue_figures.h"
#include "broker/admin/tallies.h"
#include "broker/admin/topology.h"
#include "proto/table.h"

struct queue_listing {
    uint64_t next_id;
    const struct count_field *sorted_by;
    /* Of the slice. */
    struct tallies *tallies;
    struct stats *stats;
    struct queue_figure *figures; /* In place of both, while sorting by one. */
    bool has_stats;
    json_t **placements; /* By shard, as far as they have been needed. */
};

static void forget_slice(struct queue_listing *l)
{
    tallies_free(l->tallies);
    l->tallies = nullptr;
    arrfree(l->figures);
    ARRAY_FOREACH (placement, l->placements)
        json_decref(*placement);
    arrfree(l->placements);
}

static void free_listing(void *state)
{
    struct queue_listing *l = state;
    forget_slice(l);
    arrfree(l->stats);
    free(l);
}

static struct list_item item_of(const struct queue_info *q)
{
    return (struct list_item){q->destination.vhost->name, q->destination.name, q->settings.id};
}

static bool collect(struct request *r)
{
    struct queue_listing *l = r->state;
    const struct catalog *catalog = cluster_catalog(r->cluster);
    const struct queue_info *q = catalog_queue_from(catalog, l->next_id);
    for (bool has_time = true; q && has_time; q = catalog_next_queue(catalog, q))
        has_time = q->delays_for || list_add(r, item_of(q));
    l->next_id = q ? q->settings.id : 0;
    return q == nullptr;
}

static void fetch(struct request *r, const struct list_item *items, size_t count)
{
    struct queue_listing *l = r->state;
    struct figure figure;
    forget_slice(l);
    if (list_quick_field(r) && stats_find_figure(list_quick_field(r), &figure)) {
        queue_figures_fetch(r, figure, items, count, &l->figures);
        return;
    }
    uint64_t *ids = nullptr;
    for (size_t i = 0; i < count; i++)
        arrput(ids, items[i].id);
    l->tallies = tallies_ask(r, ids);
    l->has_stats = list_wants(r, "message_stats") && !request_query_is_true(r, "disable_stats");
    if (l->has_stats)
        stats_fetch(r, false, items, count, &l->stats);
}

static bool has_fetched(struct request *r)
{
    struct queue_listing *l = r->state;
    if (l->figures)
        return queue_figures_have_come(r, l->figures);
    return (!l->has_stats || stats_have_come(r, l->stats)) && tallies_have_come(l->tallies);
}

static json_t *json_of_placement(const struct group_report *g)
{
    json_t *members = json_of_names(g->staying);
    ARRAY_FOREACH (name, g->leaving)
        json_array_append_new(members, json_of_text(*name));
    return json_pack("{s:o, s:o, s:o, s:o, s:i}", "node", json_of_text(g->leader), "leader",
                     json_of_text(g->leader), "members", members, "online",
                     json_of_names(g->online), "shard", g->id);
}

static json_t *placement_of(const struct request *r, struct queue_listing *l, uint32_t shard)
{
    if (shard < arrlenu(l->placements))
        return l->placements[shard];
    struct group_report *groups = report_groups(r->cluster);
    ARRAY_FOREACH (g, groups)
        while (arrlenu(l->placements) <= g->id) {
            bool is_needed = arrlenu(l->placements) == g->id && g->queues > 0;
            json_t *placement = is_needed ? json_of_placement(g) : nullptr;
            arrput(l->placements, placement);
        }
    report_free_groups(groups);
    return shard < arrlenu(l->placements) ? l->placements[shard] : nullptr;
}

static struct bytes type_of(const Pb__QueueDefinition *definition)
{
    struct field field;
    struct bytes type = BYTES_LITERAL("classic");
    if (table_find(bytes_of_pb(definition->arguments), "x-queue-type", &field))
        field_string(&field, &type);
    return type;
}

/* Sorting describes every queue, so what is not wanted is not made. */
#define SHOW(kind, field, value) (list_wants(r, field) ? describe_##kind(d, field, value) : (void)0)

static uint64_t message_count(const uint64_t *counts)
{
    return counts[TALLY_READY] + counts[TALLY_WAITING] + counts[TALLY_UNACKED];
}

static const struct count_field {
    const char *name;
    size_t index;
} COUNTS[] = {
    {"messages", TALLY_COUNTS},
    {"messages_ready", TALLY_READY},
    {"messages_unacknowledged", TALLY_UNACKED},
    {"message_bytes_ready", TALLY_READY_BYTES},
    {"consumers", TALLY_CONSUMERS},
};

static uint64_t count_in(const struct tally *tally, const struct count_field *field)
{
    return field->index == TALLY_COUNTS ? message_count(tally->counts)
                                        : tally->counts[field->index];
}

static const struct count_field *count_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(COUNTS); i++)
        if (strcmp(COUNTS[i].name, name) == 0)
            return &COUNTS[i];
    return nullptr;
}

static bool is_quick(const char *field)
{
    return count_named(field) || stats_find_figure(field, &(struct figure){});
}

static double quick_value(struct request *r, size_t index)
{
    struct queue_listing *l = r->state;
    if (l->figures)
        return (double)l->figures[index].value;
    if (!l->sorted_by)
        l->sorted_by = count_named(list_quick_field(r));
    const struct tally *tally = tallies_get(l->tallies, index);
    return tally->is_known ? (double)count_in(tally, l->sorted_by) : -1;
}

static bool fill(struct request *r, const struct list_item *item, size_t index,
                 struct description d)
{
    struct queue_listing *l = r->state;
    struct queue_info *q = catalog_queue_by_id(cluster_catalog(r->cluster), item->id);
    if (!q)
        return false;
    const Pb__QueueDefinition *definition = queue_definition(q);
    const struct tally *tally = tallies_get(l->tallies, index);
    SHOW(text, "name", item->name);
    SHOW(text, "vhost", item->vhost);
    SHOW(text, "type", type_of(definition));
    SHOW(flag, "durable", definition->durable);
    SHOW(flag, "auto_delete", definition->auto_delete);
    SHOW(flag, "exclusive", definition->owner_node != 0);
    SHOW(json, "arguments", json_of_table(bytes_of_pb(definition->arguments)));
    SHOW(text, "state", bytes_of_string(tally->is_known ? "running" : "down"));
    json_t *placement = placement_of(r, l, q->shard);
    for (void *at = json_object_iter(placement); at; at = json_object_iter_next(placement, at))
        SHOW(json, json_object_iter_key(at), json_incref(json_object_iter_value(at)));
    if (list_wants(r, "policy") || list_wants(r, "operator_policy") ||
        list_wants(r, "effective_policy_definition"))
        policy_add_queue_fields(d, q);
    for (size_t i = 0; tally->is_known && i < ARRAY_LEN(COUNTS); i++)
        SHOW(count, COUNTS[i].name, count_in(tally, &COUNTS[i]));
    if (l->has_stats && stats_are_used(&l->stats[index])) {
        struct description stats = describe_part(d, "message_stats");
        describe_message_stats(stats, &l->stats[index], QUEUE_COUNTS);
        description_end(stats);
    }
    return true;
}

static void get_queues(struct request *r)
{
    static const struct list_source QUEUES = {
        collect,     fetch, has_fetched, .quick_value = quick_value, .is_quick = is_quick,
        .fill = fill};
    request_keep(r, NEW(struct queue_listing), free_listing);
    reply_list(r, &QUEUES);
}

static void await_queue(struct request *r)
{
    const struct queue_listing *l = r->state;
    if (!has_fetched(r))
        return;
    struct list_item item = {r->vhost, r->parameters[1], l->next_id};
    json_t *object = json_object();
    if (!fill(r, &item, 0, (struct description){.object = object})) {
        json_decref(object);
        reply_not_found(r);
    } else if (tallies_get(l->tallies, 0)->counts[TALLY_CONSUMERS] > 0 &&
               list_wants(r, "consumer_details")) {
        reply_with_consumers(r, object, json_pack("{s:I}", "queue", (json_int_t)item.id));
    } else {
        json_object_set_new(object, "consumer_details", json_array());
        reply_json(r, HTTP_OK, object);
    }
}

/* nullptr if it has answered. */
static const struct queue_info *require_queue(struct request *r)
{
    const struct queue_info *q = find_queue(r->cluster, r->vhost, r->parameters[1]);
    if (!q)
        reply_not_found(r);
    return q;
}

static void get_queue(struct request *r)
{
    const struct queue_info *q = require_queue(r);
    if (!q)
        return;
    struct queue_listing *l = request_keep(r, NEW(struct queue_listing), free_listing);
    struct list_item item = item_of(q);
    l->next_id = item.id;
    fetch(r, &item, 1);
    request_proceed(r, await_queue);
}

static void put_queue(struct request *r)
{
    bool durable = false, auto_delete = false;
    struct writer arguments = {};
    struct amqp_error err;
    /* A declare drops line breaks from the name, and makes one up if nothing is left. */
    if (strspn((const char *)r->parameters[1].ptr, "\r\n") == r->parameters[1].len)
        reply_error(r, HTTP_BADREQUEST, "a queue needs a name");
    else if (field_as_flag(r->body, "durable", &durable, &err) ||
             field_as_flag(r->body, "auto_delete", &auto_delete, &err) ||
             field_as_table(r->body, "arguments", &arguments, &err))
        reply_refusal(r, &err);
    else
        act(r,
            &(struct agent_call){QUEUE_DECLARE,
                                 {r->parameters[1]},
                                 (durable ? QUEUE_BIT_DURABLE : 0) |
                                     (auto_delete ? QUEUE_BIT_AUTO_DELETE : 0),
                                 writer_bytes(&arguments)},
            find_queue(r->cluster, r->vhost, r->parameters[1]) ? HTTP_NOCONTENT : HTTP_CREATED);
    writer_free(&arguments);
}

static void delete_queue(struct request *r)
{
    uint8_t bits = (request_query_is_true(r, "if-unused") ? QUEUE_BIT_IF_UNUSED : 0) |
                   (request_query_is_true(r, "if-empty") ? QUEUE_BIT_IF_EMPTY : 0);
    if (require_queue(r))
        act(r, &(struct agent_call){QUEUE_DELETE, {r->parameters[1]}, .bits = bits},
            HTTP_NOCONTENT);
}

static void delete_contents(struct request *r)
{
    if (require_queue(r))
        act(r, &(struct agent_call){QUEUE_PURGE, .names = {r->parameters[1]}}, HTTP_NOCONTENT);
}

const struct route QUEUE_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/queues", get_queues, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/queues/detailed", get_queues, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/queues/{vhost}", get_queues, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/queues/{vhost}/*", get_queue, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/queues/{vhost}/*", put_queue, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_DELETE, "/api/queues/{vhost}/*", delete_queue, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_DELETE, "/api/queues/{vhost}/*/contents", delete_contents,
     .access = ACCESS_MANAGEMENT},
    {},
};
