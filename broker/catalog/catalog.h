/* broker/catalog/catalog.h: the state machine of exchanges, queues, bindings and the roster, and of
 * what tenants.h describes.
 * Ownership: whatever it returns is good until it next applies an entry. */
#pragma once
#include "broker/catalog/roster.h"
#include "broker/catalog/router.h"
#include "broker/replica/machine.h"
#include "proto/catalog.pb-c.h"

enum { CATALOG_GROUP = 0 };

/* For example DEFINITION(QUEUE, queue, &queue) and COMMAND(DECLARE, declare, definition). */
#define DEFINITION(KIND, field, value)                                                             \
    (&(Pb__Definition){PROTOBUF_C_MESSAGE_INIT(&pb__definition__descriptor),                       \
                       .kind_case = PB__DEFINITION__KIND_##KIND, .field = (value)})
#define COMMAND(ACTION, field, value)                                                              \
    (&(Pb__Command){PROTOBUF_C_MESSAGE_INIT(&pb__command__descriptor),                             \
                    .action_case = PB__COMMAND__ACTION_##ACTION, .field = (value)})

/* What all that can be declared has in common. */
struct entity {
    uint64_t id; /* The catalog's version when it was made; 0 for what is built in. */
    Pb__Definition *definition;
    bool saved, has_record; /* A record that is not saved is out of date. */
    TAILQ_ENTRY(entity) entry, unsaved_entry;
    struct meter *meter; /* Of this node alone, or nullptr. */
};

/* The policies that apply to a queue or an exchange; either may be nullptr. See policy.h. */
struct governors {
    const Pb__PolicyDefinition *policy, *operator_policy;
    uint64_t as_of; /* Good only while this equals the vhost's policy_changes. */
};

/* What a binding can lead to. */
struct destination {
    struct entity entity;
    struct vhost *vhost;
    bool is_exchange;
    struct bytes name;
    TAILQ_HEAD(, binding) incoming;
    uint64_t visit; /* The last routing that reached it. */
    struct governors governors;
};

struct queue_info {
    struct destination destination;
    uint32_t shard;
    Pb__QueueSettings settings;
    struct bytes merged_arguments; /* With its policies, if it has any. */
    bool counts_deliveries;
    /* Set on the nameless queue in which a delayed exchange keeps its messages. */
    struct exchange *delays_for;
    TAILQ_ENTRY(queue_info) entry, vhost_entry, exclusive_entry;
    UT_hash_handle by_name, by_id;
};

struct exchange {
    struct destination destination;
    struct router *router; /* nullptr on the default exchange, and on one that hashes. */
    struct hash_ring *ring;
    enum exchange_type type;
    struct bytes alternate;
    bool has_alternate, internal;
    struct queue_info *delay_queue;
    uint64_t serial; /* No other has had it in this process. */
    TAILQ_HEAD(, binding) outgoing;
    UT_hash_handle hh;
};

struct removed_queue {
    uint64_t id;
    uint32_t shard;
};

struct catalog;

struct catalog *catalog_new(void);
void catalog_free(struct catalog *catalog);
struct machine *catalog_machine(struct catalog *catalog);

/* Grows with each change. */
uint64_t catalog_version(const struct catalog *catalog);
/* Empty, with version 0, on a new member that has yet to get a snapshot. */
const struct roster *catalog_roster(const struct catalog *catalog);
/* Also for the first roster, which no entry of the log holds. */
void catalog_put_roster(struct checkpoint *cp, struct keyspace space, const struct roster *roster);

struct exchange *catalog_exchange(const struct vhost *vhost, struct bytes name);
struct queue_info *catalog_queue(const struct vhost *vhost, struct bytes name);
struct queue_info *catalog_queue_by_id(const struct catalog *catalog, uint64_t id);
/* Appends, by rising id, the queues of a shard that are newer than `id`, to an stb_ds array. */
void catalog_queues_since(const struct catalog *catalog, uint32_t shard, uint64_t id,
                          struct queue_info ***out);
/* The queue with the lowest id, and the one after `queue`; or null. Nameless ones are included. */
struct queue_info *catalog_next_queue(const struct catalog *catalog,
                                      const struct queue_info *queue);
/* To go on in a later turn: the queue with this id, or else the next. */
struct queue_info *catalog_queue_from(const struct catalog *catalog, uint64_t id);
uint32_t catalog_queue_count(const struct catalog *catalog);
/* Nameless ones are included. */
uint32_t catalog_queues_in(const struct catalog *catalog, uint32_t shard);
/* The queues removed since the last call, as an stb_ds array for the caller to free. */
struct removed_queue *catalog_take_removed(struct catalog *catalog);
bool catalog_has_transient(const struct catalog *catalog);
/* Nothing has been declared that still exists. */
bool catalog_is_empty(const struct catalog *catalog);

static inline const Pb__QueueDefinition *queue_definition(const struct queue_info *queue)
{
    return queue->destination.entity.definition->queue;
}

/* These refuse with 404, and the second also with 405 if another connection owns the queue. */
enum status catalog_require_exchange(const struct vhost *vhost, struct bytes name,
                                     struct exchange **out, struct amqp_error *err);
enum status catalog_require_queue(const struct vhost *vhost, struct bytes name, uint64_t connection,
                                  struct queue_info **out, struct amqp_error *err);

/* What applying a command now would do: ST_OK if nothing would change, ST_AGAIN if something
 * would, or ST_REFUSED. A node asks its own copy first, and sends only changes to the leader.
 * The answer to one that is applied is CHANGED, or REFUSED with the reply code and text. */
enum status catalog_check(const struct catalog *catalog, const Pb__Command *command,
                          struct amqp_error *err);
