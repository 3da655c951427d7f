/* The routes of exchanges. */
#include "broker/admin/acting.h"
#include "broker/admin/policy_json.h"
#include "broker/admin/stats.h"
#include "broker/admin/topology.h"

struct exchange_listing {
    struct stats *stats; /* Of the slice. */
    bool has_stats;
};

static void free_listing(void *state)
{
    arrfree(((struct exchange_listing *)state)->stats);
    free(state);
}

static void add_exchange(struct request *r, const Pb__Definition *definition)
{
    if (definition->kind_case == PB__DEFINITION__KIND_EXCHANGE)
        list_add(r, (struct list_item){vhost_named(definition->exchange->vhost),
                                       .name = bytes_of_pb(definition->exchange->name)});
}

static bool collect_all(struct request *r)
{
    return list_walk(r, add_exchange);
}

static bool collect_one(struct request *r)
{
    list_add(r, (struct list_item){r->vhost, .name = exchange_named(r->parameters[1])});
    return true;
}

static void fetch(struct request *r, const struct list_item *items, size_t count)
{
    struct exchange_listing *l = r->state;
    l->has_stats = list_wants(r, "message_stats") && !request_query_is_true(r, "disable_stats");
    if (l->has_stats)
        stats_fetch(r, true, items, count, &l->stats);
}

static bool has_fetched(struct request *r)
{
    struct exchange_listing *l = r->state;
    return !l->has_stats || stats_have_come(r, l->stats);
}

static json_t *describe(struct request *r, const struct list_item *item, size_t index)
{
    const struct exchange_listing *l = r->state;
    struct exchange *exchange = find_exchange(r->cluster, item->vhost, item->name);
    if (!exchange)
        return nullptr;
    const Pb__ExchangeDefinition *definition = exchange->destination.entity.definition->exchange;
    json_t *object = json_pack(
        "{s:o, s:o, s:o, s:b, s:b, s:b, s:o}", "name", json_of_bytes(item->name), "vhost",
        json_of_bytes(item->vhost), "type", json_of_bytes(bytes_of_pb(definition->type)), "durable",
        definition->durable, "auto_delete", definition->auto_delete, "internal",
        definition->internal, "arguments", json_of_table(bytes_of_pb(definition->arguments)));
    policy_add_exchange_fields(object, exchange);
    if (l->has_stats && stats_are_used(&l->stats[index])) {
        json_t *stats = json_object();
        stats_show(stats, "publish_in", &l->stats[index], COUNT_PUBLISH);
        stats_show(stats, "publish_out", &l->stats[index], COUNT_ROUTED);
        json_object_set_new(object, "message_stats", stats);
    }
    return object;
}

static void get_exchanges(struct request *r)
{
    static const struct list_source ALL = {collect_all, fetch, has_fetched, .describe = describe};
    request_keep(r, NEW(struct exchange_listing), free_listing);
    reply_list(r, &ALL);
}

static void get_exchange(struct request *r)
{
    static const struct list_source ONE = {collect_one, fetch, has_fetched, .describe = describe};
    request_keep(r, NEW(struct exchange_listing), free_listing);
    reply_item(r, &ONE);
}

static void put_exchange(struct request *r)
{
    enum { DURABLE = 2, AUTO_DELETE = 4, INTERNAL = 8 };
    struct bytes name = exchange_named(r->parameters[1]), type = BYTES_LITERAL("direct");
    bool durable = true, auto_delete = false, internal = false;
    struct writer arguments = {};
    struct amqp_error err;
    if (field_as_name(r->body, "type", &type, &err) ||
        field_as_flag(r->body, "durable", &durable, &err) ||
        field_as_flag(r->body, "auto_delete", &auto_delete, &err) ||
        field_as_flag(r->body, "internal", &internal, &err) ||
        field_as_table(r->body, "arguments", &arguments, &err))
        reply_refusal(r, &err);
    else
        act(r,
            &(struct agent_call){EXCHANGE_DECLARE,
                                 {name, type},
                                 (durable ? DURABLE : 0) | (auto_delete ? AUTO_DELETE : 0) |
                                     (internal ? INTERNAL : 0),
                                 writer_bytes(&arguments)},
            find_exchange(r->cluster, r->vhost, name) ? HTTP_NOCONTENT : HTTP_CREATED);
    writer_free(&arguments);
}

static void delete_exchange(struct request *r)
{
    struct bytes name = exchange_named(r->parameters[1]);
    if (find_exchange(r->cluster, r->vhost, name))
        act(r,
            &(struct agent_call){
                EXCHANGE_DELETE, {name}, .bits = request_query_is_true(r, "if-unused")},
            HTTP_NOCONTENT);
    else
        reply_not_found(r);
}

const struct route EXCHANGE_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/exchanges", get_exchanges, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/exchanges/{vhost}", get_exchanges, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/exchanges/{vhost}/*", get_exchange, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/exchanges/{vhost}/*", put_exchange, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_DELETE, "/api/exchanges/{vhost}/*", delete_exchange, .access = ACCESS_MANAGEMENT},
    {},
};
