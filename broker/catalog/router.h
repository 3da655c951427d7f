/* broker/catalog/router.h: the index of one exchange's bindings.
 * Ownership: a router owns its routes, and borrows their arguments until they are removed.
 * Matching uses scratch space in the router, so a router belongs to one thread. */
#pragma once
#include "proto/bytes.h"
#include "proto/error.h"

enum exchange_type {
    EXCHANGE_DIRECT = 0,
    EXCHANGE_FANOUT = 1,
    EXCHANGE_TOPIC = 2,
    EXCHANGE_HEADERS = 3,
};

struct router;
struct route;

struct router *router_new(enum exchange_type type);
/* Frees the remaining routes too, without looking at their keys, arguments or targets. */
void router_free(struct router *router);

/* Refuses, with 406, a table of arguments that makes no sense for this type of exchange. */
enum status router_check_binding(enum exchange_type type, struct bytes arguments,
                                 struct amqp_error *err);

/* Adding the same binding twice gives two routes. */
struct route *router_add(struct router *router, struct bytes key, struct bytes arguments,
                         void *target);
void router_remove(struct router *router, struct route *route);

/* Appends the target of each matching route, in no particular order, to the stb_ds array
 * `targets`. `headers` is a valid table, and may be empty. */
void router_match(struct router *router, struct bytes key, struct bytes headers, void ***targets);
