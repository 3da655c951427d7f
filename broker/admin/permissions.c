/* The routes of permissions and topic permissions. */
#include "broker/admin/tenant_change.h"

static Pb__Definition__KindCase kind_of(const struct request *r)
{
    return strstr(r->route->path, "topic-permissions") ? PB__DEFINITION__KIND_TOPIC_PERMISSION
                                                       : PB__DEFINITION__KIND_PERMISSION;
}

/* Its ptr is nullptr if the path names none. */
static struct bytes user_in_path(const struct request *r)
{
    return r->parameters[r->vhost.ptr ? 1 : 0];
}

/* The rules that the path covers, as an stb_ds array. */
static Pb__Definition **find_all(const struct request *r)
{
    struct bytes name = user_in_path(r), exchange = r->parameters[2];
    const struct user *user = catalog_user(catalog_of(r), name);
    Pb__Definition__KindCase kind = kind_of(r);
    Pb__Definition **found = nullptr;
    const struct rule *rule = user       ? TAILQ_FIRST(&user->rules)
                              : name.ptr ? nullptr
                                         : catalog_rules(catalog_of(r));
    for (; rule; rule = user ? TAILQ_NEXT(rule, user_entry) : rule->hh.next) {
        Pb__Definition *d = rule->entity.definition;
        if (d->kind_case == kind && (!r->vhost.ptr || bytes_equal(rule->vhost->name, r->vhost)) &&
            (!exchange.ptr || bytes_equal(rule_key_of(d).name, exchange)))
            arrput(found, d);
    }
    return found;
}

/* An item's name is the user's, a NUL, and the exchange's. */
static bool collect(struct request *r)
{
    Pb__Definition **found = find_all(r);
    struct writer name = {};
    ARRAY_FOREACH (d, found) {
        struct rule_key key = rule_key_of(*d);
        name.len = 0;
        write_bytes(&name, key.user);
        write_u8(&name, '\0');
        write_bytes(&name, key.name);
        list_add(r, (struct list_item){key.vhost, writer_bytes(&name), .id = key.user.len});
    }
    writer_free(&name);
    arrfree(found);
    return true;
}

static json_t *describe(struct request *r, const struct list_item *item, size_t)
{
    const struct rule *rule = catalog_rule(
        catalog_of(r), (struct rule_key){kind_of(r), bytes_slice(item->name, 0, item->id),
                                         item->vhost, bytes_from(item->name, item->id + 1)});
    return rule ? json_of_tenant(rule->entity.definition) : nullptr;
}

static const struct list_source PERMISSIONS = {collect, .describe = describe, .is_nameless = true};

static void get_all(struct request *r)
{
    if (user_in_path(r).ptr && !catalog_user(catalog_of(r), user_in_path(r)))
        reply_not_found(r);
    else
        reply_list(r, &PERMISSIONS);
}

static void get_one(struct request *r)
{
    reply_item(r, &PERMISSIONS);
}

static void get_some(struct request *r)
{
    Pb__Definition **found = find_all(r);
    if (found)
        reply_list(r, &PERMISSIONS);
    else
        reply_not_found(r);
    arrfree(found);
}

static void put(struct request *r)
{
    if (!catalog_vhost(catalog_of(r), r->parameters[0]))
        reply_error(r, HTTP_BADREQUEST, "vhost_or_user_not_found: no vhost '%.*s'",
                    BYTES_FORMAT(r->parameters[0]));
    else if (!catalog_user(catalog_of(r), r->parameters[1]))
        reply_error(r, HTTP_BADREQUEST, "vhost_or_user_not_found: no user '%.*s'",
                    BYTES_FORMAT(r->parameters[1]));
    else
        tenant_read(r, kind_of(r), (const char *[]){"vhost", "user", nullptr}, tenant_put);
}

static void delete_some(struct request *r)
{
    Pb__Definition **found = find_all(r);
    if (found)
        tenant_delete_all(r, found);
    else
        reply_not_found(r);
}

#define ROUTE(method, path, handler)                                                               \
    {EVHTTP_REQ_##method, path, handler, .access = ACCESS_ADMINISTRATOR}

const struct route PERMISSION_ROUTES[] = {
    ROUTE(GET, "/api/permissions", get_all),
    ROUTE(GET, "/api/users/*/permissions", get_all),
    ROUTE(GET, "/api/vhosts/{vhost}/permissions", get_all),
    ROUTE(GET, "/api/permissions/{vhost}/*", get_one),
    ROUTE(PUT, "/api/permissions/*/*", put),
    ROUTE(DELETE, "/api/permissions/{vhost}/*", delete_some),
    ROUTE(GET, "/api/topic-permissions", get_all),
    ROUTE(GET, "/api/users/*/topic-permissions", get_all),
    ROUTE(GET, "/api/vhosts/{vhost}/topic-permissions", get_all),
    ROUTE(GET, "/api/topic-permissions/{vhost}/*", get_some),
    ROUTE(PUT, "/api/topic-permissions/*/*", put),
    ROUTE(DELETE, "/api/topic-permissions/{vhost}/*", delete_some),
    ROUTE(DELETE, "/api/topic-permissions/{vhost}/*/*", delete_some),
    {},
};
