/* The routes of the limits of vhosts and users. */
#include "broker/admin/tenant_change.h"

/* nullptr if there are none. */
static json_t *json_of_owner(const char *field, struct bytes name, json_t *limits)
{
    if (json_object_size(limits) > 0)
        return json_pack("{s:o, s:o}", field, json_of_bytes(name), "value", limits);
    json_decref(limits);
    return nullptr;
}

static json_t *describe(struct request *r, const struct list_item *item, size_t)
{
    const struct vhost *vhost = catalog_vhost(catalog_of(r), item->vhost);
    const struct user *user = catalog_user(catalog_of(r), item->name);
    return vhost  ? json_of_owner("vhost", vhost->name, json_of_vhost_limits(catalog_of(r), vhost))
           : user ? json_of_owner("user", user->name, json_of_user_limits(catalog_of(r), user))
                  : nullptr;
}

static bool collect_vhosts(struct request *r)
{
    for (const struct vhost *vhost = catalog_vhosts(catalog_of(r)); vhost; vhost = vhost->hh.next)
        list_add(r, (struct list_item){.vhost = vhost->name});
    return true;
}

static bool sees_user(const struct request *r, struct bytes name)
{
    return bytes_equal(name, r->user) || request_has_tag(r, ACCESS_MONITORING);
}

static bool collect_users(struct request *r)
{
    struct bytes only = r->parameters[0];
    for (const struct user *user = catalog_users(catalog_of(r)); user; user = user->hh.next)
        if ((!only.ptr || bytes_equal(only, user->name)) && sees_user(r, user->name))
            list_add(r, (struct list_item){.name = user->name});
    return true;
}

static void get_vhost_limits(struct request *r)
{
    static const struct list_source SOURCE = {collect_vhosts, .describe = describe,
                                              .is_nameless = true};
    reply_list(r, &SOURCE);
}

static void get_user_limits(struct request *r)
{
    static const struct list_source SOURCE = {collect_users, .describe = describe,
                                              .is_nameless = true};
    struct bytes name = r->parameters[0];
    if (name.ptr && !sees_user(r, name))
        reply_error(r, HTTP_UNAUTHORIZED, "Not monitor user");
    else if (name.ptr && !catalog_user(catalog_of(r), name))
        reply_not_found(r);
    else
        reply_list(r, &SOURCE);
}

static void put_read_limit(struct request *r)
{
    request_submit(r, COMMAND(DECLARE, declare, r->state), reply_no_content);
}

static void put_limit(struct request *r)
{
    json_object_del(r->body, "user");
    if (r->vhost.ptr || catalog_user(catalog_of(r), r->parameters[0]))
        tenant_read(r, PB__DEFINITION__KIND_LIMIT,
                    (const char *[]){r->vhost.ptr ? "vhost" : "user", "name", nullptr},
                    put_read_limit);
    else
        reply_error(r, HTTP_BADREQUEST, "no user '%.*s'", BYTES_FORMAT(r->parameters[0]));
}

static void delete_limit(struct request *r)
{
    struct bytes user = r->vhost.ptr ? (struct bytes){} : r->parameters[0];
    const struct rule *rule =
        catalog_rule(catalog_of(r), (struct rule_key){PB__DEFINITION__KIND_LIMIT, user, r->vhost,
                                                      r->parameters[1]});
    if (rule)
        tenant_delete(r, &rule->entity);
    else
        reply_no_content(r);
}

const struct route LIMIT_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/vhost-limits", get_vhost_limits, .access = ACCESS_MANAGEMENT,
     .monitors_see_all = true},
    {EVHTTP_REQ_GET, "/api/vhost-limits/{vhost}", get_vhost_limits, .access = ACCESS_MANAGEMENT,
     .monitors_see_all = true},
    {EVHTTP_REQ_PUT, "/api/vhost-limits/{vhost}/*", put_limit, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/vhost-limits/{vhost}/*", delete_limit,
     .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/user-limits", get_user_limits, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/user-limits/*", get_user_limits, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/user-limits/*/*", put_limit, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/user-limits/*/*", delete_limit, .access = ACCESS_ADMINISTRATOR},
    {},
};
