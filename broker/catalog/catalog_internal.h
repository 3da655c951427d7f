/* broker/catalog/catalog_internal.h: the inside of the catalog, shared by this folder. */
#pragma once
#include "broker/catalog/catalog.h"

struct binding {
    struct entity entity;
    struct exchange *source;
    struct destination *destination;
    struct route *route;
    struct bytes identity;
    TAILQ_ENTRY(binding) outgoing_entry, incoming_entry;
    UT_hash_handle hh;
};

struct catalog {
    struct machine machine;
    uint64_t version;
    struct roster *roster;
    struct exchange *exchanges;
    struct queue_info *queues_by_name, *queues_by_id; /* The second is in the order of ids. */
    struct binding *bindings;
    TAILQ_HEAD(, queue_info) exclusive[MAX_NODES + 1]; /* By the node of their owner. */

    /* Not replicated. */
    TAILQ_HEAD(, entity) unsaved;
    uint64_t *stale_records;
    struct removed_queue *removed;
    uint64_t routings;
    uint32_t *shard_queues; /* How many each has. */
};

/* entities.c. Adding takes over a definition that catalog_check has passed. */
struct entity *entity_add(struct catalog *catalog, uint64_t id, Pb__Definition *definition);
struct binding *binding_find(const struct catalog *catalog, const Pb__BindingDefinition *binding);
/* Moves the queues of shards that have a successor. */
void queues_follow_roster(struct catalog *catalog);
/* These also remove the bindings to and from it, and auto-delete exchanges left with none. */
void binding_remove(struct catalog *catalog, struct binding *binding);
void exchange_remove(struct catalog *catalog, struct exchange *exchange);
void queue_info_remove(struct catalog *catalog, struct queue_info *queue);

static inline const Pb__ExchangeDefinition *exchange_definition(const struct exchange *exchange)
{
    return exchange->destination.entity.definition->exchange;
}
