/* GET /api/definitions. The answer is written over many turns, one walk of the catalog for each of
 * its lists, and holds what existed at its start and still does. */
#include "broker/admin/exact_arguments.h"
#include "broker/admin/list.h"
#include "broker/admin/parameters.h"
#include "broker/admin/policy_json.h"
#include "broker/admin/tenant_json.h"
#include "broker/catalog/walk.h"
#include "broker/version.h"

#include <ctype.h>

/* These return nullptr for what does not belong in their list. */
typedef json_t *describe_fn(const struct catalog *catalog, const Pb__Definition *d);

static json_t *describe_user(const struct catalog *catalog, const Pb__Definition *d)
{
    json_t *user = json_of_tenant(d);
    json_object_set_new(
        user, "limits",
        json_of_user_limits(catalog, catalog_user(catalog, bytes_of_pb(d->user->name))));
    return user;
}

static json_t *describe_tenant(const struct catalog *, const Pb__Definition *d)
{
    json_t *tenant = json_of_tenant(d);
    if (d->kind_case == PB__DEFINITION__KIND_VHOST && d->vhost->default_queue_type.len == 0) {
        json_object_del(tenant, "default_queue_type");
        json_object_del(json_object_get(tenant, "metadata"), "default_queue_type");
    }
    return tenant;
}

/* RabbitMQ 4 refuses the keys of mirrored queues. What takes their place has no effect either, but
 * keeps the policy from being empty and, where it can, from applying to quorum queues. */
static json_t *json_of_portable_policy(const Pb__Definition *d)
{
    json_t *policy = json_of_policy(d->policy), *definition = json_object_get(policy, "definition");
    size_t size = json_object_size(definition);
    for (void *at = json_object_iter(definition), *next; at; at = next) {
        next = json_object_iter_next(definition, at);
        if (bytes_has_prefix(bytes_of_string(json_object_iter_key(at)), BYTES_LITERAL("ha-")))
            json_object_del(definition, json_object_iter_key(at));
    }
    if (d->kind_case == PB__DEFINITION__KIND_POLICY && json_object_size(definition) < size)
        json_object_update_missing_new(definition, json_pack("{s:s}", "queue-mode", "default"));
    else if (json_object_size(definition) == 0)
        json_object_set_new(definition, "queue-version", json_integer(2));
    return policy;
}

static json_t *describe_policy(const struct catalog *, const Pb__Definition *d)
{
    json_t *policy = json_pack("{s:o}", "name", json_of_pb(d->policy->name));
    json_object_update_new(policy, json_of_portable_policy(d));
    return policy;
}

static json_t *describe_parameter(const struct catalog *catalog, const Pb__Definition *d)
{
    if (d->kind_case == PB__DEFINITION__KIND_OPERATOR_POLICY)
        return json_pack("{s:s, s:o, s:o}", "component", "operator_policy", "name",
                         json_of_pb(d->policy->name), "value", json_of_portable_policy(d));
    json_t *limits =
        json_of_vhost_limits(catalog, catalog_vhost(catalog, bytes_of_pb(d->vhost->name)));
    if (json_object_size(limits) > 0)
        return json_pack("{s:s, s:s, s:o}", "component", "vhost-limits", "name", "limits", "value",
                         limits);
    json_decref(limits);
    return nullptr;
}

static json_t *describe_global_parameter(const struct catalog *, const Pb__Definition *d)
{
    return json_of_parameter(d);
}

static json_t *describe_queue(const struct catalog *catalog, const Pb__Definition *d)
{
    const Pb__QueueDefinition *q = d->queue;
    if (q->owner_connection)
        return nullptr;
    return exact_arguments_export(catalog, d,
                                  json_pack("{s:o, s:b, s:b}", "name", json_of_pb(q->name),
                                            "durable", q->durable, "auto_delete", q->auto_delete));
}

static json_t *describe_exchange(const struct catalog *catalog, const Pb__Definition *d)
{
    const Pb__ExchangeDefinition *e = d->exchange;
    if (e->name.len == 0 || bytes_has_prefix(bytes_of_pb(e->name), BYTES_LITERAL("amq.")))
        return nullptr;
    return exact_arguments_export(catalog, d,
                                  json_pack("{s:o, s:o, s:b, s:b, s:b}", "name",
                                            json_of_pb(e->name), "type", json_of_pb(e->type),
                                            "durable", e->durable, "auto_delete", e->auto_delete,
                                            "internal", e->internal));
}

static json_t *describe_binding(const struct catalog *catalog, const Pb__Definition *d)
{
    const Pb__BindingDefinition *b = d->binding;
    const struct vhost *vhost = catalog_vhost(catalog, vhost_named(b->vhost));
    if (!b->to_exchange &&
        queue_definition(catalog_queue(vhost, bytes_of_pb(b->destination)))->owner_connection)
        return nullptr;
    return exact_arguments_export(
        catalog, d,
        json_pack("{s:o, s:o, s:s, s:o}", "source", json_of_pb(b->source), "destination",
                  json_of_pb(b->destination), "destination_type",
                  b->to_exchange ? "exchange" : "queue", "routing_key", json_of_pb(b->key)));
}

#define KIND(name) (1U << PB__DEFINITION__KIND_##name)

/* The first few belong to the whole cluster, and the others to a vhost. */
enum { CLUSTER_LISTS = 5 };
static const struct {
    const char *name;
    unsigned kinds;
    describe_fn *describe;
} LISTS[] = {
    {"users", KIND(USER), describe_user},
    {"vhosts", KIND(VHOST), describe_tenant},
    {"permissions", KIND(PERMISSION), describe_tenant},
    {"topic_permissions", KIND(TOPIC_PERMISSION), describe_tenant},
    {"global_parameters", KIND(PARAMETER), describe_global_parameter},
    {"parameters", KIND(VHOST) | KIND(OPERATOR_POLICY), describe_parameter},
    {"policies", KIND(POLICY), describe_policy},
    {"queues", KIND(QUEUE), describe_queue},
    {"exchanges", KIND(EXCHANGE), describe_exchange},
    {"bindings", KIND(BINDING), describe_binding},
};

struct export {
    struct walk walk;
    size_t list, items;
};

static void export_free(void *state)
{
    walk_end(&((struct export *)state)->walk);
    free(state);
}

static struct bytes vhost_of(const Pb__Definition *d)
{
    switch (d->kind_case) {
    case PB__DEFINITION__KIND_VHOST:
        return bytes_of_pb(d->vhost->name);
    case PB__DEFINITION__KIND_QUEUE:
        return vhost_named(d->queue->vhost);
    case PB__DEFINITION__KIND_EXCHANGE:
        return vhost_named(d->exchange->vhost);
    case PB__DEFINITION__KIND_BINDING:
        return vhost_named(d->binding->vhost);
    default:
        return bytes_of_pb(d->policy->vhost);
    }
}

static void append(struct request *r, const char *text)
{
    reply_append_text(r, bytes_of_string(text));
}

/* One to a line, so that a problem's line number names it, and two exports can be compared. */
static void append_item(struct request *r, struct export *e, const Pb__Definition *d)
{
    if (!(LISTS[e->list].kinds & 1U << d->kind_case) ||
        (r->vhost.len && !bytes_equal(r->vhost, vhost_of(d))))
        return;
    json_t *item = LISTS[e->list].describe(e->walk.catalog, d);
    if (!item)
        return;
    if (e->list >= CLUSTER_LISTS && !r->vhost.len)
        json_object_set_new(item, "vhost", json_of_bytes(vhost_of(d)));
    append(r, e->items++ ? ",\n" : "\n");
    reply_append(r, item);
}

static void begin_list(struct request *r, struct export *e)
{
    append(r, ",\n\"");
    append(r, LISTS[e->list].name);
    append(r, "\":[");
    e->items = 0;
    walk_rewind(&e->walk);
}

static void advance(struct request *r)
{
    struct export *e = r->state;
    if (e->walk.is_broken) {
        reply_error(r, HTTP_SERVUNAVAIL, "this node had fallen behind; try again");
        return;
    }
    while (reply_has_room(r)) {
        const struct entity *entity = walk_next(&e->walk);
        if (entity) {
            append_item(r, e, entity->definition);
        } else if (++e->list < ARRAY_LEN(LISTS)) {
            append(r, "]");
            begin_list(r, e);
        } else {
            append(r, "]}\n");
            reply_written(r, HTTP_OK);
            return;
        }
    }
}

static void offer_download(struct request *r, const char *name)
{
    char header[2 * UINT8_MAX] = "attachment; filename=";
    for (size_t at = strlen(header); *name && at < sizeof header - 1; name++)
        header[at++] = isalnum((unsigned char)*name) || strchr(".-", *name) ? *name : '_';
    evhttp_add_header(evhttp_request_get_output_headers(r->http), "Content-Disposition", header);
}

static void export(struct request *r)
{
    struct export *e = request_keep(r, NEW(struct export), export_free);
    walk_begin(&e->walk, cluster_catalog(r->cluster));
    if (request_query(r, "download"))
        offer_download(r, request_query(r, "download"));
    append(r,
           "{\"rabbit_version\":\"" RABBITMQ_VERSION "\",\"rabbitmq_version\":\"" RABBITMQ_VERSION
           "\",\"product_name\":\"Tercet\",\"product_version\":\"" TERCET_VERSION "\"");
    if (r->vhost.len) {
        append(r, ",\"original_vhost_name\":");
        reply_append(r, json_of_bytes(r->vhost));
        e->list = CLUSTER_LISTS;
    }
    begin_list(r, e);
    request_proceed(r, advance);
}

static void add_parameter(json_t *all, const struct catalog *catalog, const Pb__Definition *d)
{
    json_t *item = describe_parameter(catalog, d);
    json_object_set_new(item, "vhost", json_of_bytes(vhost_of(d)));
    json_array_append_new(all, item);
}

/* The export's list of that name, which RabbitMQ also serves by itself. */
static void list_parameters(struct request *r)
{
    const struct catalog *catalog = cluster_catalog(r->cluster);
    json_t *all = json_array();
    for (const struct vhost *vhost = catalog_vhosts(catalog); vhost; vhost = vhost->hh.next)
        add_parameter(all, catalog, vhost->entity.definition);
    for (const struct rule *rule = catalog_rules(catalog); rule; rule = rule->hh.next)
        if (rule->entity.definition->kind_case == PB__DEFINITION__KIND_OPERATOR_POLICY)
            add_parameter(all, catalog, rule->entity.definition);
    reply_array(r, all);
}

const struct route EXPORT_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/definitions", export, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/definitions/{vhost}", export, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/all-configuration", export, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/parameters", list_parameters, .access = ACCESS_POLICYMAKER},
    {},
};
