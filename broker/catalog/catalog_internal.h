/* broker/catalog/catalog_internal.h: the inside of the catalog, shared by this folder. */
#pragma once
#include "broker/catalog/tenants.h"

enum catalog_record {
    RECORD_CATALOG = 1,
    RECORD_ENTITY = 2,
    RECORD_ROSTER = 3,
    RECORD_IMPORTS = 4,
    RECORD_IMPORT_PART = 5,
};

struct binding {
    struct entity entity;
    struct exchange *source;
    struct destination *destination;
    struct route *route;
    struct bytes identity;
    TAILQ_ENTRY(binding) outgoing_entry, incoming_entry;
    UT_hash_handle hh;
};

enum { OWNER_BUCKETS = 1024 };

struct catalog {
    struct machine machine;
    uint64_t version, policy_version;
    struct roster *roster;
    struct vhost *vhosts, *vhosts_by_id;
    struct user *users;
    struct rule *rules;
    Pb__Seed **seeds;                          /* An stb_ds array. */
    TAILQ_HEAD(queue_list, queue_info) queues; /* In the order of ids. */
    struct queue_info *queues_by_id[HASH_PARTS];
    uint32_t named_queues;
    struct binding *bindings[HASH_PARTS];
    TAILQ_HEAD(, queue_info) exclusive[OWNER_BUCKETS]; /* By their connection. */
    struct import *imports;
    bool is_past_limits; /* While an import declares, which had room when it began. */

    /* Not replicated. */
    TAILQ_HEAD(, entity) entities, unsaved;
    LIST_HEAD(, walk) walks;
    size_t unsaved_count; /* Those that have ended since are included. */
    uint64_t *stale_records;
    struct record_key *stale_parts;
    struct removed_queue *removed;
    uint64_t routings, access_epoch, exchanges_made;
    uint32_t *shard_queues; /* How many each has. */
};

/* check.c. ST_AGAIN if a vhost with `count` queues has room for another. */
enum status check_queue_limit(const struct catalog *catalog, const struct vhost *vhost,
                              uint64_t count, const Pb__QueueDefinition *new,
                              struct amqp_error *err);

/* policy.c. Adopting is also for a policy that is being replaced. */
void policy_adopt(struct rule *rule, const Pb__Definition *definition);
void policy_disown(struct rule *rule);

/* walk.c */
void walks_avoid(struct catalog *catalog, const struct entity *entity);
void walks_break(struct catalog *catalog);

/* imports.c */
enum status import_check_part(const struct catalog *catalog, const Pb__Command *command,
                              struct amqp_error *err);
void import_stage(struct catalog *catalog, uint32_t node, const Pb__Command *command);
void import_cancel(struct catalog *catalog, uint64_t importer);
void import_continue(struct catalog *catalog);
/* For a client's declare of something new: before it is checked again, and once it is done. */
void imports_go_first(struct catalog *catalog, const Pb__Definition *wanted);
void imports_note_declared(struct catalog *catalog, const Pb__Definition *declared);
void imports_close_session(struct catalog *catalog, uint32_t node);
void imports_save(struct catalog *catalog, struct checkpoint *cp);
void imports_load(struct catalog *catalog);
void imports_clear(struct catalog *catalog);

/* entities.c. Adding takes over a definition that catalog_check has passed. */
struct entity *entity_add(struct catalog *catalog, uint64_t id, Pb__Definition *definition);
/* Adds it under the present version, or replaces it; and leaves nullptr in its place. */
struct entity *entity_declare(struct catalog *catalog, Pb__Definition **definition);
void entity_mark_unsaved(struct catalog *catalog, struct entity *entity);
/* Frees its definition, and has its record deleted. */
void entity_end(struct catalog *catalog, struct entity *entity);
/* Undoes the last entity_add that has not been undone. */
void entity_take_back(struct catalog *catalog, struct entity *entity);
struct binding *binding_find(const struct catalog *catalog, const Pb__BindingDefinition *binding);
/* Moves the queues of shards that have a successor. */
void queues_follow_roster(struct catalog *catalog);
/* These also remove the bindings to and from it, and auto-delete exchanges left with none. */
void binding_remove(struct catalog *catalog, struct binding *binding);
void exchange_remove(struct catalog *catalog, struct exchange *exchange);
void queue_info_remove(struct catalog *catalog, struct queue_info *queue);

/* tenants.c: the kinds that are replaced when they are declared again. */
static inline bool is_replaceable(const Pb__Definition *definition)
{
    return definition->kind_case >= PB__DEFINITION__KIND_VHOST;
}

struct entity *tenant_add(struct catalog *catalog, uint64_t id, const Pb__Definition *definition);
/* Takes over the definition. */
void tenant_replace(struct catalog *catalog, struct entity *entity, Pb__Definition *definition);
/* With all that belongs to it. */
void tenant_remove(struct catalog *catalog, struct entity *entity);
bool vhost_is_empty(const struct vhost *vhost);

/* seeds.c */
void seeds_take(struct catalog *catalog, const Pb__Seed *seed);
bool seeds_have_name(const struct catalog *catalog, struct bytes user);

/* An empty name from protobuf-c is a null pointer, which uthash would pass to memcmp. */
static inline const void *hashable(struct bytes name)
{
    return name.len ? (const void *)name.ptr : "";
}

static inline const Pb__ExchangeDefinition *exchange_definition(const struct exchange *exchange)
{
    return exchange->destination.entity.definition->exchange;
}
