#include "broker/catalog/routing.h"

#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/hash_ring.h"
#include "broker/catalog/policy.h"

void routing_free(struct routing *routing)
{
    arrfree(routing->keys);
    arrfree(routing->queues);
    arrfree(routing->matches);
    arrfree(routing->pending);
}

static void match(struct exchange *exchange, struct bytes key, const struct properties *properties,
                  void ***matches)
{
    if (exchange->router) {
        router_match(exchange->router, key, properties->headers, matches);
        return;
    }
    struct queue_info *named =
        exchange->ring ? nullptr : catalog_queue(exchange->destination.vhost, key);
    struct destination *found = exchange->ring ? hash_ring_pick(exchange->ring, key, properties)
                                : named        ? &named->destination
                                               : nullptr;
    if (found)
        arrput(*matches, found);
}

static inline void reach(const struct catalog *catalog, struct destination *d,
                         struct routing *routing)
{
    if (d->visit == catalog->routings)
        return;
    d->visit = catalog->routings;
    if (d->is_exchange)
        arrput(routing->pending, CONTAINER_OF(d, struct exchange, destination));
    else
        arrput(routing->queues, CONTAINER_OF(d, struct queue_info, destination));
}

void catalog_route(struct catalog *catalog, struct exchange *exchange,
                   const struct properties *properties, bool delayed, struct routing *routing)
{
    ARRAY_CLEAR(routing->queues);
    catalog->routings++;
    reach(catalog, &exchange->destination, routing);
    while (arrlenu(routing->pending) > 0) {
        exchange = arrpop(routing->pending);
        if (delayed && exchange->delay_queue) {
            arrput(routing->queues, exchange->delay_queue);
            continue;
        }
        /* CC and BCC add nothing where keys do not count, and a hash picks by the first alone. */
        bool by_key = exchange->type == EXCHANGE_DIRECT || exchange->type == EXCHANGE_TOPIC;
        size_t key_count = by_key && !exchange->ring ? arrlenu(routing->keys) : 1;
        bool matched = false;
        for (size_t i = 0; i < key_count; i++) {
            ARRAY_CLEAR(routing->matches);
            match(exchange, routing->keys[i], properties, &routing->matches);
            ARRAY_FOREACH (found, routing->matches)
                reach(catalog, *found, routing);
            matched |= arrlenu(routing->matches) > 0;
        }
        if (matched || !exchange_follow_policies(exchange)->has_alternate)
            continue;
        struct exchange *alternate =
            catalog_exchange(exchange->destination.vhost, exchange->alternate);
        if (alternate)
            reach(catalog, &alternate->destination, routing);
    }
}
