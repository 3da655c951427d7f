/* The routes of users. */
#include "broker/admin/tenant_change.h"

static json_t *describe_user(struct request *r, const struct list_item *item, size_t)
{
    const struct user *user = catalog_user(catalog_of(r), item->name);
    if (!user)
        return nullptr;
    json_t *object = json_of_tenant(user->entity.definition);
    json_object_set_new(object, "limits", json_of_user_limits(catalog_of(r), user));
    return object;
}

static bool collect_users(struct request *r)
{
    for (const struct user *user = catalog_users(catalog_of(r)); user; user = user->hh.next)
        list_add(r, (struct list_item){.name = user->name});
    return true;
}

static bool has_permission(const struct user *user)
{
    const struct rule *rule;
    TAILQ_FOREACH (rule, &user->rules, user_entry)
        if (rule->entity.definition->kind_case == PB__DEFINITION__KIND_PERMISSION)
            return true;
    return false;
}

static bool collect_without_permissions(struct request *r)
{
    for (const struct user *user = catalog_users(catalog_of(r)); user; user = user->hh.next)
        if (!has_permission(user))
            list_add(r, (struct list_item){.name = user->name});
    return true;
}

static void get_users(struct request *r)
{
    static const struct list_source SOURCE = {collect_users, .describe = describe_user};
    reply_list(r, &SOURCE);
}

static void get_users_without_permissions(struct request *r)
{
    static const struct list_source SOURCE = {collect_without_permissions,
                                              .describe = describe_user};
    reply_list(r, &SOURCE);
}

static void get_user(struct request *r)
{
    json_t *user = describe_user(r, &(struct list_item){.name = r->parameters[0]}, 0);
    if (user)
        reply_json(r, HTTP_OK, user);
    else
        reply_not_found(r);
}

static void put_user(struct request *r)
{
    if (json_object_get(r->body, "tags"))
        tenant_read(r, PB__DEFINITION__KIND_USER, (const char *[]){"name", nullptr}, tenant_put);
    else
        reply_error(r, HTTP_BADREQUEST, "tags is missing; give [] for none");
}

static void delete_user(struct request *r)
{
    const struct user *user = catalog_user(catalog_of(r), r->parameters[0]);
    tenant_delete(r, user ? &user->entity : nullptr);
}

static void delete_users(struct request *r)
{
    const json_t *names = json_object_get(r->body, "users");
    Pb__Definition **doomed = nullptr;
    bool is_sound = json_is_array(names);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const struct user *user =
            catalog_user(catalog_of(r), bytes_of_json(json_array_get(names, i)));
        is_sound &= json_is_string(json_array_get(names, i));
        if (user)
            arrput(doomed, user->entity.definition);
    }
    if (is_sound) {
        tenant_delete_all(r, doomed);
        return;
    }
    arrfree(doomed);
    reply_error(r, HTTP_BADREQUEST, "users must be a list of names");
}

static void get_whoami(struct request *r)
{
    const struct user *user = catalog_user(catalog_of(r), r->user);
    /* Only an administrator from the settings can be here and not in the catalog. */
    json_t *whole = user ? json_of_tenant(user->entity.definition)
                         : json_pack("{s:[s]}", "tags", "administrator");
    reply_json(r, HTTP_OK,
               json_pack("{s:o, s:O, s:b}", "name", json_of_bytes(r->user), "tags",
                         json_object_get(whole, "tags"), "is_internal_user", true));
    json_decref(whole);
}

const struct route USER_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/whoami", get_whoami, .access = ACCESS_MANAGEMENT,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_GET, "/api/users", get_users, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/users/without-permissions", get_users_without_permissions,
     .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_POST, "/api/users/bulk-delete", delete_users, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/users/*", get_user, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_PUT, "/api/users/*", put_user, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/users/*", delete_user, .access = ACCESS_ADMINISTRATOR},
    {},
};
