/* Which handler a request is for. */
#include "broker/admin/request.h"

/* Each file brings a table that ends with an empty route. The first route that matches wins. */
extern const struct route BACKUP_ROUTES[];
extern const struct route BROWSING_ROUTES[];
extern const struct route REQUEUE_ROUTES[];
extern const struct route RESTORE_ROUTES[];
extern const struct route CLUSTER_ROUTES[];
extern const struct route MEMBERSHIP_ROUTES[];
extern const struct route METRICS_ROUTES[];
extern const struct route PAGE_ROUTES[];
extern const struct route POLICY_ROUTES[];
extern const struct route PARAMETER_ROUTES[];
extern const struct route IMPORT_ROUTES[];
extern const struct route EXPORT_ROUTES[];
extern const struct route QUEUE_ROUTES[];
extern const struct route BINDING_ROUTES[];
extern const struct route CLIENT_ROUTES[];
extern const struct route EXCHANGE_ROUTES[];
extern const struct route HEALTH_ROUTES[];
extern const struct route MESSAGE_ROUTES[];
extern const struct route NODE_ROUTES[];
extern const struct route OVERVIEW_ROUTES[];
extern const struct route LIMIT_ROUTES[];
extern const struct route PERMISSION_ROUTES[];
extern const struct route USER_ROUTES[];
extern const struct route VHOST_ROUTES[];

static handler_fn get_routes;
static const struct route OWN_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/routes", get_routes, .access = ACCESS_MANAGEMENT},
    {},
};

/* clang-format off */
static const struct route *const TABLES[] = {
    BACKUP_ROUTES,
    BROWSING_ROUTES,
    REQUEUE_ROUTES,
    RESTORE_ROUTES,
    CLUSTER_ROUTES,
    MEMBERSHIP_ROUTES,
    METRICS_ROUTES,
    PAGE_ROUTES,
    POLICY_ROUTES,
    PARAMETER_ROUTES,
    IMPORT_ROUTES,
    EXPORT_ROUTES,
    QUEUE_ROUTES,
    BINDING_ROUTES,
    CLIENT_ROUTES,
    EXCHANGE_ROUTES,
    HEALTH_ROUTES,
    MESSAGE_ROUTES,
    NODE_ROUTES,
    OVERVIEW_ROUTES,
    LIMIT_ROUTES,
    PERMISSION_ROUTES,
    USER_ROUTES,
    VHOST_ROUTES,
    OWN_ROUTES,
};
/* clang-format on */

static void get_routes(struct request *r)
{
    static const char *const TAGS[] = {[ACCESS_ADMINISTRATOR] = "administrator",
                                       [ACCESS_MONITORING] = "monitoring",
                                       [ACCESS_POLICYMAKER] = "policymaker",
                                       [ACCESS_MANAGEMENT] = "management",
                                       [ACCESS_PUBLIC] = nullptr};
    static const char *const METHODS[] = {[EVHTTP_REQ_GET] = "GET",
                                          [EVHTTP_REQ_POST] = "POST",
                                          [EVHTTP_REQ_PUT] = "PUT",
                                          [EVHTTP_REQ_DELETE] = "DELETE"};
    json_t *routes = json_array();
    for (size_t i = 0; i < ARRAY_LEN(TABLES); i++)
        for (const struct route *route = TABLES[i]; route->path; route++)
            json_array_append_new(routes,
                                  json_pack("{s:s, s:s, s:s?}", "method", METHODS[route->method],
                                            "path", route->path, "tag", TAGS[route->access]));
    reply_json(r, HTTP_OK, routes);
}

/* The segments that a pattern leaves open, still encoded. */
struct match {
    struct bytes segments[MAX_PARAMETERS];
    size_t count, vhost;
};

static bool matches(const char *pattern, const char *path, struct match *m)
{
    static const char VHOST_SEGMENT[] = "{vhost}";
    *m = (struct match){.vhost = MAX_PARAMETERS};
    while (*pattern) {
        bool is_vhost = *pattern == VHOST_SEGMENT[0];
        if (*pattern != '*' && !is_vhost) {
            if (*pattern++ != *path++)
                return false;
            continue;
        }
        /* An empty one before a slash is the name of the default exchange. */
        size_t len = strcspn(path, "/");
        if (*path == '\0')
            return false;
        m->vhost = is_vhost ? m->count : m->vhost;
        m->segments[m->count++] = (struct bytes){(const uint8_t *)path, len};
        pattern += is_vhost ? strlen(VHOST_SEGMENT) : 1;
        path += len;
    }
    return path[*path == '/'] == '\0';
}

static struct bytes decode(struct bytes segment)
{
    struct bytes decoded;
    char *encoded = strndup((const char *)segment.ptr, segment.len);
    INVARIANT(encoded != nullptr);
    decoded.ptr = (uint8_t *)evhttp_uridecode(encoded, false, &decoded.len);
    INVARIANT(decoded.ptr != nullptr);
    free(encoded);
    return decoded;
}

static const struct route *route_for(enum evhttp_cmd_type method, const char *path,
                                     bool *path_exists)
{
    for (size_t i = 0; i < ARRAY_LEN(TABLES); i++)
        for (const struct route *route = TABLES[i]; route->path; route++) {
            if (!matches(route->path, path, &(struct match){}))
                continue;
            *path_exists = true;
            if (route->method == (method == EVHTTP_REQ_HEAD ? EVHTTP_REQ_GET : method))
                return route;
        }
    return nullptr;
}

bool route_find(struct request *r, enum evhttp_cmd_type method, const struct evhttp_uri *uri)
{
    const char *path = uri ? evhttp_uri_get_path(uri) : nullptr;
    path = path ? path : "";
    const char *query = uri ? evhttp_uri_get_query(uri) : nullptr;
    bool path_exists = false;
    r->route = route_for(method, path, &path_exists);
    if (!r->route && path_exists)
        reply_error(r, HTTP_BADMETHOD, "%s does not take this method", path);
    else if (!r->route)
        reply_error(r, HTTP_NOTFOUND, "there is no such route; try /api/overview");
    else if (query && evhttp_parse_query_str(query, &r->query) != 0)
        reply_error(r, HTTP_BADREQUEST, "each part of the query must have the form name=value");
    if (!r->http)
        return false;

    struct match m;
    matches(r->route->path, path, &m);
    for (size_t i = 0; i < m.count; i++)
        r->parameters[i] = decode(m.segments[i]);
    if (m.vhost < m.count)
        r->vhost = r->parameters[m.vhost];
    for (size_t i = 0; i < m.count && r->http; i++)
        if (!amqp_text_is_valid(r->parameters[i]))
            reply_error(r, HTTP_BADREQUEST, "a name in the path is not UTF-8");
    return r->http != nullptr;
}
