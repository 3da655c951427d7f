#include "broker/catalog/router.h"

#include "broker/catalog/headers.h"
#include "broker/catalog/topic.h"
#include "proto/containers.h"

struct route {
    LIST_ENTRY(route) link;
    struct route_group *group;
    void *target;
    struct headers_pattern pattern; /* On a headers exchange only. */
};

/* The routes that one key or topic pattern selects; on other exchanges, all of the routes. */
struct route_group {
    LIST_HEAD(, route) routes;
    UT_hash_handle hh;       /* On a direct exchange. */
    struct topic_node *node; /* On a topic exchange. */
    LIST_ENTRY(route_group) link;
    uint8_t key[]; /* A copy, since the route that brought it may be the first to go. */
};

struct router {
    enum exchange_type type;
    LIST_HEAD(, route_group) groups;
    struct route_group *by_key[HASH_PARTS];
    struct topic_tree *topics;
    void **matched_groups;        /* Scratch. */
    struct field *sorted_headers; /* Scratch. */
};

struct router *router_new(enum exchange_type type)
{
    INVARIANT(type <= EXCHANGE_HEADERS);
    struct router *router = NEW(struct router);
    router->type = type;
    if (type == EXCHANGE_TOPIC)
        router->topics = topic_tree_new();
    return router;
}

void router_free(struct router *router)
{
    if (!router)
        return;
    while (!LIST_EMPTY(&router->groups))
        router_remove(router, LIST_FIRST(&LIST_FIRST(&router->groups)->routes));
    topic_tree_free(router->topics);
    arrfree(router->matched_groups);
    arrfree(router->sorted_headers);
    free(router);
}

enum status router_check_binding(enum exchange_type type, struct bytes arguments,
                                 struct amqp_error *err)
{
    return type == EXCHANGE_HEADERS ? headers_check(arguments, err) : ST_OK;
}

static struct route_group *group_new(struct router *router, struct bytes key)
{
    struct route_group *group = must_calloc(1, sizeof *group + key.len);
    bytes_store(group->key, key);
    LIST_INSERT_HEAD(&router->groups, group, link);
    return group;
}

static void group_free(struct router *router, struct route_group *group)
{
    if (router->type == EXCHANGE_DIRECT)
        HASH_PART_DELETE(hh, router->by_key, group);
    else if (router->type == EXCHANGE_TOPIC)
        topic_remove(router->topics, group->node);
    LIST_REMOVE(group, link);
    free(group);
}

static struct route_group *find_direct_group(const struct router *router, struct bytes key)
{
    const void *text = key.len ? (const void *)key.ptr : ""; /* memcmp takes no nullptr. */
    struct route_group *group;
    HASH_PART_FIND(hh, router->by_key, text, key.len, group);
    return group;
}

static struct route_group *ensure_direct_group(struct router *router, struct bytes key)
{
    struct route_group *group = find_direct_group(router, key);
    if (!group) {
        group = group_new(router, key);
        HASH_PART_ADD(hh, router->by_key, group->key, key.len, group);
    }
    return group;
}

static struct route_group *ensure_topic_group(struct router *router, struct bytes pattern)
{
    struct route_group *group = topic_find(router->topics, pattern);
    if (!group) {
        group = group_new(router, (struct bytes){});
        group->node = topic_add(router->topics, pattern, group);
    }
    return group;
}

static struct route_group *ensure_group(struct router *router, struct bytes key)
{
    if (router->type == EXCHANGE_DIRECT)
        return ensure_direct_group(router, key);
    if (router->type == EXCHANGE_TOPIC)
        return ensure_topic_group(router, key);
    struct route_group *only = LIST_FIRST(&router->groups);
    return only ? only : group_new(router, (struct bytes){});
}

struct route *router_add(struct router *router, struct bytes key, struct bytes arguments,
                         void *target)
{
    struct route *route = NEW(struct route);
    route->target = target;
    route->group = ensure_group(router, key);
    if (router->type == EXCHANGE_HEADERS)
        route->pattern = headers_pattern_new(arguments);
    LIST_INSERT_HEAD(&route->group->routes, route, link);
    return route;
}

void router_remove(struct router *router, struct route *route)
{
    LIST_REMOVE(route, link);
    if (LIST_EMPTY(&route->group->routes))
        group_free(router, route->group);
    headers_pattern_free(&route->pattern);
    free(route);
}

static void append_targets(const struct route_group *group, void ***targets)
{
    if (!group)
        return;
    const struct route *route;
    LIST_FOREACH (route, &group->routes, link)
        arrput(*targets, route->target);
}

static void match_topic(struct router *router, struct bytes key, void ***targets)
{
    ARRAY_CLEAR(router->matched_groups);
    topic_match(router->topics, key, &router->matched_groups);
    ARRAY_FOREACH (group, router->matched_groups)
        append_targets(*group, targets);
}

static void match_headers(struct router *router, struct bytes headers, void ***targets)
{
    const struct route_group *group = LIST_FIRST(&router->groups);
    if (!group)
        return;
    table_sort(headers, &router->sorted_headers);
    const struct route *route;
    LIST_FOREACH (route, &group->routes, link)
        if (headers_match(&route->pattern, router->sorted_headers))
            arrput(*targets, route->target);
}

void router_match(struct router *router, struct bytes key, struct bytes headers, void ***targets)
{
    switch (router->type) {
    case EXCHANGE_DIRECT:
        append_targets(find_direct_group(router, key), targets);
        break;
    case EXCHANGE_FANOUT:
        append_targets(LIST_FIRST(&router->groups), targets);
        break;
    case EXCHANGE_TOPIC:
        match_topic(router, key, targets);
        break;
    case EXCHANGE_HEADERS:
        match_headers(router, headers, targets);
        break;
    }
}
