/* Adding, finding and removing exchanges, queues and bindings. */
#include "broker/catalog/arguments.h"
#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/hash_ring.h"
#include "broker/meter.h"

struct exchange *catalog_exchange(const struct vhost *vhost, struct bytes name)
{
    struct exchange *exchange;
    HASH_FIND(hh, vhost->exchanges, hashable(name), name.len, exchange);
    return exchange;
}

struct queue_info *catalog_queue(const struct vhost *vhost, struct bytes name)
{
    struct queue_info *queue;
    HASH_PART_FIND(by_name, vhost->queues_by_name, hashable(name), name.len, queue);
    return queue;
}

struct queue_info *catalog_queue_by_id(const struct catalog *catalog, uint64_t id)
{
    struct queue_info *queue;
    HASH_PART_FIND(by_id, catalog->queues_by_id, &id, sizeof id, queue);
    return queue;
}

void catalog_queues_since(const struct catalog *catalog, uint32_t shard, uint64_t id,
                          struct queue_info ***out)
{
    struct queue_info *first = nullptr;
    for (struct queue_info *q = TAILQ_LAST(&catalog->queues, queue_list); q && q->settings.id > id;
         q = TAILQ_PREV(q, queue_list, entry))
        first = q;
    for (struct queue_info *q = first; q; q = TAILQ_NEXT(q, entry))
        if (q->shard == shard)
            arrput(*out, q);
}

struct queue_info *catalog_next_queue(const struct catalog *catalog, const struct queue_info *queue)
{
    return queue ? TAILQ_NEXT(queue, entry) : TAILQ_FIRST(&catalog->queues);
}

struct queue_info *catalog_queue_from(const struct catalog *catalog, uint64_t id)
{
    struct queue_info *q = catalog_queue_by_id(catalog, id);
    if (!q)
        while ((q = catalog_next_queue(catalog, q)) && q->settings.id < id)
            continue;
    return q;
}

uint32_t catalog_queue_count(const struct catalog *catalog)
{
    return catalog->named_queues;
}

uint32_t catalog_queues_in(const struct catalog *catalog, uint32_t shard)
{
    return shard < arrlenu(catalog->shard_queues) ? catalog->shard_queues[shard] : 0;
}

static void enter_shard(struct catalog *catalog, struct queue_info *queue, uint32_t shard)
{
    queue->shard = roster_resolve(catalog->roster, shard);
    while (arrlenu(catalog->shard_queues) <= queue->shard)
        arrput(catalog->shard_queues, 0);
    catalog->shard_queues[queue->shard]++;
}

void queues_follow_roster(struct catalog *catalog)
{
    bool stranded = false;
    for (uint32_t shard = 0; shard < arrlenu(catalog->shard_queues); shard++)
        stranded |= catalog->shard_queues[shard] && catalog->roster->placements[shard].successor;
    for (struct queue_info *q = nullptr; stranded && (q = catalog_next_queue(catalog, q));) {
        catalog->shard_queues[q->shard]--;
        enter_shard(catalog, q, q->shard);
    }
}

static void init_destination(struct destination *d, struct vhost *vhost, bool is_exchange,
                             ProtobufCBinaryData name)
{
    d->vhost = vhost;
    d->is_exchange = is_exchange;
    d->name = bytes_of_pb(name);
    TAILQ_INIT(&d->incoming);
}

static struct queue_info *new_queue(struct catalog *catalog, uint64_t id,
                                    const Pb__QueueDefinition *definition)
{
    struct queue_info *queue = NEW(struct queue_info);
    INVARIANT(queue_arguments_parse(definition, queue, &(struct amqp_error){}) == ST_OK);
    init_destination(&queue->destination, catalog_vhost(catalog, vhost_named(definition->vhost)),
                     false, definition->name);
    queue->settings.vhost = queue->destination.vhost->entity.id;
    queue->settings.id = id;
    enter_shard(catalog, queue, definition->shard);
    HASH_PART_ADD(by_id, catalog->queues_by_id, &queue->settings.id, sizeof id, queue);
    TAILQ_INSERT_TAIL(&catalog->queues, queue, entry);
    return queue;
}

static void free_queue(struct catalog *catalog, struct queue_info *queue)
{
    arrput(catalog->removed, ((struct removed_queue){queue->settings.id, queue->shard}));
    catalog->shard_queues[queue->shard]--;
    HASH_PART_DELETE(by_id, catalog->queues_by_id, queue);
    TAILQ_REMOVE(&catalog->queues, queue, entry);
    bytes_free(queue->merged_arguments);
    /* It is no entity of its own, so nothing else ends it. */
    if (queue->delays_for)
        meter_unref(queue->destination.entity.meter);
    free(queue);
}

static struct entity *add_queue(struct catalog *catalog, uint64_t id,
                                const Pb__QueueDefinition *definition)
{
    struct queue_info *queue = new_queue(catalog, id, definition);
    struct bytes name = queue->destination.name;
    struct vhost *vhost = queue->destination.vhost;
    HASH_PART_ADD(by_name, vhost->queues_by_name, hashable(name), name.len, queue);
    TAILQ_INSERT_TAIL(&vhost->queues, queue, vhost_entry);
    vhost->queue_count++;
    catalog->named_queues++;
    if (definition->owner_node)
        TAILQ_INSERT_TAIL(&catalog->exclusive[definition->owner_connection % OWNER_BUCKETS], queue,
                          exclusive_entry);
    return &queue->destination.entity;
}

static struct entity *add_exchange(struct catalog *catalog, uint64_t id,
                                   const Pb__Definition *whole)
{
    const Pb__ExchangeDefinition *definition = whole->exchange;
    struct exchange_kind kind;
    INVARIANT(exchange_arguments_parse(definition, &kind, &(struct amqp_error){}) == ST_OK);
    struct exchange *exchange = NEW(struct exchange);
    struct vhost *vhost = catalog_vhost(catalog, vhost_named(definition->vhost));
    exchange->serial = ++catalog->exchanges_made;
    init_destination(&exchange->destination, vhost, true, definition->name);
    TAILQ_INIT(&exchange->outgoing);
    struct bytes name = exchange->destination.name, arguments = bytes_of_pb(definition->arguments);
    struct field field;
    exchange->type = kind.type;
    exchange->internal = definition->internal;
    exchange->has_alternate = table_find(arguments, "alternate-exchange", &field) &&
                              field_string(&field, &exchange->alternate);
    if (kind.hashes)
        exchange->ring = hash_ring_new(arguments);
    else if (name.len > 0)
        exchange->router = router_new(kind.type);
    if (kind.delays) {
        /* A delay is a TTL, and its end a dead letter, so both are replicated by the same code. */
        Pb__QueueDefinition waiting = PB__QUEUE_DEFINITION__INIT;
        waiting.vhost = definition->vhost;
        waiting.shard = whole->delay_shard;
        exchange->delay_queue = new_queue(catalog, id, &waiting);
        exchange->delay_queue->settings.dead_letters = true;
        exchange->delay_queue->settings.delays = true;
        exchange->delay_queue->settings.max_priority = UINT8_MAX;
        exchange->delay_queue->delays_for = exchange;
    }
    HASH_ADD_KEYPTR(hh, vhost->exchanges, hashable(name), name.len, exchange);
    return &exchange->destination.entity;
}

static struct writer binding_identity(const Pb__BindingDefinition *definition)
{
    struct writer identity = {};
    write_u8(&identity, definition->to_exchange != 0);
    write_long_string(&identity, vhost_named(definition->vhost));
    write_long_string(&identity, bytes_of_pb(definition->source));
    write_long_string(&identity, bytes_of_pb(definition->destination));
    write_long_string(&identity, bytes_of_pb(definition->key));
    table_write_canonical(&identity, bytes_of_pb(definition->arguments));
    return identity;
}

struct binding *binding_find(const struct catalog *catalog, const Pb__BindingDefinition *binding)
{
    struct writer identity = binding_identity(binding);
    struct binding *found;
    HASH_PART_FIND(hh, catalog->bindings, identity.data, identity.len, found);
    writer_free(&identity);
    return found;
}

static struct entity *add_binding(struct catalog *catalog, const Pb__BindingDefinition *definition)
{
    struct bytes to = bytes_of_pb(definition->destination), key = bytes_of_pb(definition->key);
    struct writer identity = binding_identity(definition);
    struct binding *binding = NEW(struct binding);
    const struct vhost *vhost = catalog_vhost(catalog, vhost_named(definition->vhost));
    struct exchange *source = catalog_exchange(vhost, bytes_of_pb(definition->source));
    binding->source = source;
    binding->destination = definition->to_exchange ? &catalog_exchange(vhost, to)->destination
                                                   : &catalog_queue(vhost, to)->destination;
    binding->identity = writer_bytes(&identity);
    if (source->ring)
        hash_ring_add(source->ring, binding, key, to, binding->destination);
    else
        binding->route = router_add(source->router, key, bytes_of_pb(definition->arguments),
                                    binding->destination);
    TAILQ_INSERT_TAIL(&source->outgoing, binding, outgoing_entry);
    TAILQ_INSERT_TAIL(&binding->destination->incoming, binding, incoming_entry);
    HASH_PART_ADD(hh, catalog->bindings, identity.data, identity.len, binding);
    return &binding->entity;
}

struct entity *entity_add(struct catalog *catalog, uint64_t id, Pb__Definition *definition)
{
    struct entity *entity;
    if (is_replaceable(definition))
        entity = tenant_add(catalog, id, definition);
    else if (definition->kind_case == PB__DEFINITION__KIND_EXCHANGE)
        entity = add_exchange(catalog, id, definition);
    else if (definition->kind_case == PB__DEFINITION__KIND_QUEUE)
        entity = add_queue(catalog, id, definition->queue);
    else
        entity = add_binding(catalog, definition->binding);
    *entity = (struct entity){.id = id, .definition = definition, .saved = true};
    TAILQ_INSERT_TAIL(&catalog->entities, entity, entry);
    return entity;
}

void entity_mark_unsaved(struct catalog *catalog, struct entity *entity)
{
    if (entity->saved)
        TAILQ_INSERT_TAIL(&catalog->unsaved, entity, unsaved_entry);
    entity->saved = false;
}

void entity_end(struct catalog *catalog, struct entity *entity)
{
    if (entity->has_record)
        arrput(catalog->stale_records, entity->id);
    if (!entity->saved)
        TAILQ_REMOVE(&catalog->unsaved, entity, unsaved_entry);
    walks_avoid(catalog, entity);
    TAILQ_REMOVE(&catalog->entities, entity, entry);
    protobuf_free(entity->definition);
    meter_unref(entity->meter);
}

/* Adds its source to `doomed` if that is an auto-delete exchange with no binding left. */
static void unbind(struct catalog *catalog, struct binding *binding, struct exchange ***doomed)
{
    struct exchange *source = binding->source;
    if (source->ring)
        hash_ring_remove(source->ring, binding);
    else
        router_remove(source->router, binding->route);
    TAILQ_REMOVE(&source->outgoing, binding, outgoing_entry);
    TAILQ_REMOVE(&binding->destination->incoming, binding, incoming_entry);
    HASH_PART_DELETE(hh, catalog->bindings, binding);
    entity_end(catalog, &binding->entity);
    bytes_free(binding->identity);
    free(binding);
    if (doomed && exchange_definition(source)->auto_delete && TAILQ_EMPTY(&source->outgoing))
        arrput(*doomed, source);
}

static void unbind_incoming(struct catalog *catalog, struct destination *d,
                            struct exchange ***doomed)
{
    while (!TAILQ_EMPTY(&d->incoming))
        unbind(catalog, TAILQ_FIRST(&d->incoming), doomed);
}

/* A list and not recursion, because a chain of auto-delete exchanges can be of any length. */
static void remove_exchanges(struct catalog *catalog, struct exchange **doomed)
{
    while (arrlenu(doomed) > 0) {
        struct exchange *exchange = arrpop(doomed);
        while (!TAILQ_EMPTY(&exchange->outgoing))
            unbind(catalog, TAILQ_FIRST(&exchange->outgoing), nullptr);
        unbind_incoming(catalog, &exchange->destination, &doomed);
        if (exchange->router)
            router_free(exchange->router);
        if (exchange->ring)
            hash_ring_free(exchange->ring);
        if (exchange->delay_queue)
            free_queue(catalog, exchange->delay_queue);
        HASH_DEL(exchange->destination.vhost->exchanges, exchange);
        entity_end(catalog, &exchange->destination.entity);
        free(exchange);
    }
    arrfree(doomed);
}

void exchange_remove(struct catalog *catalog, struct exchange *exchange)
{
    struct exchange **doomed = nullptr;
    arrput(doomed, exchange);
    remove_exchanges(catalog, doomed);
}

void binding_remove(struct catalog *catalog, struct binding *binding)
{
    struct exchange **doomed = nullptr;
    unbind(catalog, binding, &doomed);
    remove_exchanges(catalog, doomed);
}

void queue_info_remove(struct catalog *catalog, struct queue_info *queue)
{
    struct exchange **doomed = nullptr;
    const Pb__QueueDefinition *definition = queue_definition(queue);
    unbind_incoming(catalog, &queue->destination, &doomed);
    if (definition->owner_node)
        TAILQ_REMOVE(&catalog->exclusive[definition->owner_connection % OWNER_BUCKETS], queue,
                     exclusive_entry);
    struct vhost *vhost = queue->destination.vhost;
    HASH_PART_DELETE(by_name, vhost->queues_by_name, queue);
    TAILQ_REMOVE(&vhost->queues, queue, vhost_entry);
    vhost->queue_count--;
    catalog->named_queues--;
    entity_end(catalog, &queue->destination.entity);
    free_queue(catalog, queue);
    remove_exchanges(catalog, doomed);
}

void entity_take_back(struct catalog *catalog, struct entity *entity)
{
    size_t removed = arrlenu(catalog->removed);
    if (is_replaceable(entity->definition))
        tenant_remove(catalog, entity);
    else if (entity->definition->kind_case == PB__DEFINITION__KIND_EXCHANGE)
        exchange_remove(catalog, CONTAINER_OF(entity, struct exchange, destination.entity));
    else if (entity->definition->kind_case == PB__DEFINITION__KIND_QUEUE)
        queue_info_remove(catalog, CONTAINER_OF(entity, struct queue_info, destination.entity));
    else
        unbind(catalog, CONTAINER_OF(entity, struct binding, entity), nullptr);
    /* No shard has heard of its queue, and the id will be given out again. */
    arrsetlen(catalog->removed, removed);
}
