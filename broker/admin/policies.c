/* The routes of policies and operator policies. */
#include "broker/admin/list.h"
#include "broker/admin/policy_json.h"

/* A lower limit can have millions of messages to drop. */
enum { ROLLOUT_PATIENCE_MS = 30 * 1000 };

static Pb__Definition__KindCase kind_of(const struct request *r)
{
    return strstr(r->route->path, "operator") ? PB__DEFINITION__KIND_OPERATOR_POLICY
                                              : PB__DEFINITION__KIND_POLICY;
}

static Pb__Definition *find(const struct request *r, struct bytes vhost, struct bytes name)
{
    const struct rule *rule = catalog_rule(
        cluster_catalog(r->cluster), (struct rule_key){kind_of(r), .vhost = vhost, .name = name});
    return rule ? rule->entity.definition : nullptr;
}

/* Names only, and there are few enough to go through in one turn. */
static bool collect(struct request *r)
{
    for (const struct vhost *v = catalog_vhosts(cluster_catalog(r->cluster)); v; v = v->hh.next)
        ARRAY_FOREACH (rule, v->policies) {
            const Pb__Definition *d = (*rule)->entity.definition;
            if (d->kind_case == kind_of(r))
                list_add(r, (struct list_item){v->name, .name = bytes_of_pb(d->policy->name)});
        }
    return true;
}

static json_t *describe(struct request *r, const struct list_item *item, size_t)
{
    const Pb__Definition *d = find(r, item->vhost, item->name);
    if (!d)
        return nullptr;
    json_t *object = json_pack("{s:o, s:o}", "vhost", json_of_bytes(item->vhost), "name",
                               json_of_bytes(item->name));
    json_object_update_new(object, json_of_policy(d->policy));
    return object;
}

static void list_policies(struct request *r)
{
    static const struct list_source SOURCE = {collect, .describe = describe};
    reply_list(r, &SOURCE);
}

static void get_policy(struct request *r)
{
    json_t *policy = describe(r, &(struct list_item){r->vhost, .name = r->parameters[1]}, 0);
    if (policy)
        reply_json(r, HTTP_OK, policy);
    else
        reply_not_found(r);
}

struct change {
    int status;
    uint64_t version;
};

static void await_queues(struct request *r)
{
    const struct change *change = r->state;
    if (cluster_policies_are_in_force(r->cluster, change->version))
        reply_written(r, change->status);
    else
        reply_if_overdue(r, "the change is stored, but has yet to reach some queues; it does so "
                            "once their shards have a majority");
}

static void stored(struct request *r)
{
    ((struct change *)r->state)->version = catalog_policy_version(cluster_catalog(r->cluster));
    r->deadline_ms = r->ctx->now_ms + ROLLOUT_PATIENCE_MS;
    request_proceed(r, await_queues);
}

static void submit(struct request *r, Pb__Command *command, int status)
{
    struct change *change = request_keep(r, NEW(struct change), free);
    change->status = status;
    request_submit(r, command, stored);
}

static void put_policy(struct request *r)
{
    Pb__Definition *d;
    struct amqp_error err;
    if (policy_of_json(r->body, r->vhost, r->parameters[1],
                       kind_of(r) == PB__DEFINITION__KIND_OPERATOR_POLICY, &d, &err) != ST_OK) {
        reply_refusal(r, &err);
        return;
    }
    submit(r, COMMAND(DECLARE, declare, d),
           find(r, r->vhost, r->parameters[1]) ? HTTP_NOCONTENT : HTTP_CREATED);
    protobuf_free(d);
}

static void delete_policy(struct request *r)
{
    Pb__Definition *d = find(r, r->vhost, r->parameters[1]);
    if (d)
        submit(r, COMMAND(REMOVE, remove, d), HTTP_NOCONTENT);
    else
        reply_not_found(r);
}

const struct route POLICY_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/policies", list_policies, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/policies/{vhost}", list_policies, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/policies/{vhost}/*", get_policy, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/policies/{vhost}/*", put_policy, .access = ACCESS_POLICYMAKER},
    {EVHTTP_REQ_DELETE, "/api/policies/{vhost}/*", delete_policy, .access = ACCESS_POLICYMAKER},
    {EVHTTP_REQ_GET, "/api/operator-policies", list_policies, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/operator-policies/{vhost}", list_policies, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/operator-policies/{vhost}/*", get_policy, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/operator-policies/{vhost}/*", put_policy,
     .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/operator-policies/{vhost}/*", delete_policy,
     .access = ACCESS_ADMINISTRATOR},
    {},
};
