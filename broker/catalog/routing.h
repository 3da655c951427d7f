/* broker/catalog/routing.h: the queues that a message goes to. */
#pragma once
#include "broker/catalog/catalog.h"
#include "proto/properties.h"

/* Reused from one message to the next, so that routing allocates nothing. All are stb_ds arrays. */
struct routing {
    /* In: the routing key, and any from CC and BCC. */
    struct bytes *keys;
    /* Out: each queue once. A delayed exchange that holds the message yields its own. */
    struct queue_info **queues;

    void **matches;
    struct exchange **pending;
};

void routing_free(struct routing *routing);
/* Follows bindings, and alternate exchanges, from `exchange`. With `delayed`, it stops at
 * exchanges that delay. */
void catalog_route(struct catalog *catalog, struct exchange *exchange,
                   const struct properties *properties, bool delayed, struct routing *routing);
