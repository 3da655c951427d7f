/* Applying the catalog's log, and saving and loading its records. */
#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/imports.h"
#include "broker/catalog/policy.h"

/* `connection` 0 stands for all of the node's. Returns whether there were any. */
static bool drop_exclusive(struct catalog *catalog, uint32_t node, uint64_t connection)
{
    bool dropped = false;
    size_t first = connection % OWNER_BUCKETS, end = connection ? first + 1 : OWNER_BUCKETS;
    for (size_t bucket = first; bucket < end; bucket++) {
        for (struct queue_info *q = TAILQ_FIRST(&catalog->exclusive[bucket]), *next; q; q = next) {
            next = TAILQ_NEXT(q, exclusive_entry);
            const Pb__QueueDefinition *owned = queue_definition(q);
            if (owned->owner_node == node &&
                (connection == 0 || owned->owner_connection == connection)) {
                queue_info_remove(catalog, q);
                dropped = true;
            }
        }
    }
    return dropped;
}

bool catalog_has_transient(const struct catalog *catalog)
{
    for (const struct vhost *vhost = catalog->vhosts; vhost; vhost = vhost->hh.next) {
        const struct queue_info *q;
        TAILQ_FOREACH (q, &vhost->queues, vhost_entry)
            if (!queue_definition(q)->durable)
                return true;
        for (const struct exchange *e = vhost->exchanges; e; e = e->hh.next)
            if (!exchange_definition(e)->durable)
                return true;
    }
    return false;
}

bool catalog_is_empty(const struct catalog *catalog)
{
    for (const struct vhost *vhost = catalog->vhosts; vhost; vhost = vhost->hh.next)
        if (vhost->entity.id || !vhost_is_empty(vhost))
            return false;
    for (const struct user *user = catalog->users; user; user = user->hh.next)
        if (!seeds_have_name(catalog, user->name))
            return false;
    return true;
}

static void drop_transient(struct catalog *catalog, struct vhost *vhost)
{
    for (struct queue_info *q = TAILQ_FIRST(&vhost->queues), *next; q; q = next) {
        next = TAILQ_NEXT(q, vhost_entry);
        if (!queue_definition(q)->durable)
            queue_info_remove(catalog, q);
    }
    /* By name, because removing one exchange can take others with it. */
    struct bytes *names = nullptr;
    for (const struct exchange *e = vhost->exchanges; e; e = e->hh.next)
        if (!exchange_definition(e)->durable)
            arrput(names, bytes_copy(e->destination.name));
    ARRAY_FOREACH (name, names) {
        struct exchange *exchange = catalog_exchange(vhost, *name);
        if (exchange)
            exchange_remove(catalog, exchange);
        bytes_free(*name);
    }
    arrfree(names);
}

static void set_roster(struct catalog *catalog, const Pb__Roster *record)
{
    roster_free(catalog->roster);
    catalog->roster = roster_from_record(record);
    queues_follow_roster(catalog);
}

static void give_default_type(const struct catalog *catalog, Pb__QueueDefinition *queue)
{
    struct writer typed = {};
    queue_write_typed_arguments(&typed, catalog_vhost(catalog, vhost_named(queue->vhost)), queue);
    if (typed.len > queue->arguments.len) {
        free(queue->arguments.data);
        queue->arguments = pb_of_bytes(bytes_copy(writer_bytes(&typed)));
    }
    writer_free(&typed);
}

struct entity *entity_declare(struct catalog *catalog, Pb__Definition **definition)
{
    if ((*definition)->kind_case == PB__DEFINITION__KIND_QUEUE)
        give_default_type(catalog, (*definition)->queue);
    if (is_policy(*definition))
        catalog->policy_version = catalog->version;
    catalog->unsaved_count++;
    struct entity *entity =
        is_replaceable(*definition) ? tenant_find(catalog, *definition) : nullptr;
    if (entity)
        tenant_replace(catalog, entity, *definition);
    else
        entity = entity_add(catalog, catalog->version, *definition);
    entity_mark_unsaved(catalog, entity);
    *definition = nullptr;
    return entity;
}

/* What is new is added at once, as later ones may need it. Replacing cannot be taken back, and so
 * waits until none has been refused. */
static enum status declare_all(struct catalog *catalog, Pb__Definitions *all,
                               struct amqp_error *err)
{
    uint64_t version = catalog->version;
    struct entity **added = nullptr;
    Pb__Definition ***replacements = nullptr;
    enum status status = ST_OK;
    for (size_t i = 0; i < all->n_items && status != ST_REFUSED; i++) {
        Pb__Definition **item = &all->items[i];
        if ((status = catalog_check(catalog, COMMAND(DECLARE, declare, *item), err)) != ST_AGAIN)
            continue;
        catalog->version++;
        if (is_replaceable(*item) && tenant_find(catalog, *item))
            arrput(replacements, item);
        else
            arrput(added, entity_declare(catalog, item));
    }
    if (status == ST_REFUSED) {
        while (arrlenu(added) > 0)
            entity_take_back(catalog, arrpop(added));
        catalog->version = version;
        catalog->policy_version = MIN(catalog->policy_version, version);
    } else {
        ARRAY_FOREACH (item, replacements)
            entity_declare(catalog, *item);
        status = catalog->version == version ? ST_OK : ST_AGAIN;
    }
    arrfree(added);
    arrfree(replacements);
    return status;
}

static void change(struct catalog *catalog, uint32_t node, Pb__Command *command)
{
    catalog->version++;
    switch (command->action_case) {
    case PB__COMMAND__ACTION_DECLARE:
        imports_note_declared(catalog, entity_declare(catalog, &command->declare)->definition);
        break;
    case PB__COMMAND__ACTION_SEED:
        seeds_take(catalog, command->seed);
        break;
    case PB__COMMAND__ACTION_REMOVE:
        tenant_remove(catalog, tenant_find(catalog, command->remove));
        if (is_policy(command->remove))
            catalog->policy_version = catalog->version;
        break;
    case PB__COMMAND__ACTION_STAGE_IMPORT:
        import_stage(catalog, node, command);
        break;
    case PB__COMMAND__ACTION_CANCEL_IMPORT:
        import_cancel(catalog, command->requester);
        break;
    case PB__COMMAND__ACTION_CONTINUE_IMPORT:
        import_continue(catalog);
        break;
    case PB__COMMAND__ACTION_UNBIND:
        binding_remove(catalog, binding_find(catalog, command->unbind));
        break;
    case PB__COMMAND__ACTION_DELETE_EXCHANGE:
        exchange_remove(
            catalog,
            catalog_exchange(catalog_vhost(catalog, vhost_named(command->delete_exchange->vhost)),
                             bytes_of_pb(command->delete_exchange->name)));
        break;
    case PB__COMMAND__ACTION_FORGET_QUEUE:
        queue_info_remove(catalog, catalog_queue_by_id(catalog, command->forget_queue));
        break;
    case PB__COMMAND__ACTION_SET_ROSTER:
        /* A recovery skips versions, and with them the ids of any queues that were lost. */
        catalog->version += command->set_roster->roster->version - catalog->roster->version - 1;
        if (command->set_roster->roster->version > catalog->roster->version + 1)
            catalog->policy_version = catalog->version; /* Queues may follow one that was lost. */
        set_roster(catalog, command->set_roster->roster);
        break;
    case PB__COMMAND__ACTION_DROP_EXCLUSIVE:
        drop_exclusive(catalog, node, command->connection);
        break;
    default:
        INVARIANT(command->action_case == PB__COMMAND__ACTION_DROP_TRANSIENT);
        for (struct vhost *vhost = catalog->vhosts; vhost; vhost = vhost->hh.next)
            drop_transient(catalog, vhost);
    }
}

/* Node 0 is the leader itself. */
static void run_command(struct catalog *catalog, uint32_t node, struct bytes packed)
{
    Pb__Command *command = protobuf_unpack(&pb__command__descriptor, packed);
    struct amqp_error err;
    enum status status = catalog_check(catalog, command, &err);
    if (status == ST_AGAIN && command->action_case == PB__COMMAND__ACTION_DECLARE &&
        catalog_is_importing(catalog)) {
        imports_go_first(catalog, command->declare);
        status = catalog_check(catalog, command, &err);
    }
    if (command->action_case == PB__COMMAND__ACTION_DECLARE_ALL)
        status = declare_all(catalog, command->declare_all, &err);
    else if (status == ST_AGAIN)
        change(catalog, node, command);
    if (command->requester && status == ST_REFUSED)
        machine_emit_text(&catalog->machine, node, PB__EVENT_KIND__REFUSED, command->requester,
                          err.code, bytes_of_string(err.text));
    else if (command->requester)
        machine_emit(&catalog->machine, node, PB__EVENT_KIND__CHANGED, command->requester,
                     catalog->version, status == ST_AGAIN);
    protobuf_free(command);
}

static void apply_batch(struct machine *m, uint32_t node, struct span operations)
{
    for (struct reader r = {.rest = operations.bytes}; r.rest.len > 0;)
        run_command(CONTAINER_OF(m, struct catalog, machine), node, read_long_string(&r));
}

static void apply_command(struct machine *m, struct bytes command)
{
    run_command(CONTAINER_OF(m, struct catalog, machine), 0, command);
}

static void close_session(struct machine *m, uint32_t node)
{
    struct catalog *catalog = CONTAINER_OF(m, struct catalog, machine);
    catalog->version += drop_exclusive(catalog, node, 0);
    imports_close_session(catalog, node);
}

void catalog_put_roster(struct checkpoint *cp, struct keyspace space, const struct roster *roster)
{
    Pb__Roster *record = roster_to_record(roster);
    checkpoint_put(cp, space, (struct record_key){RECORD_ROSTER, 0, 0}, &record->base);
    protobuf_free(record);
}

static void save(struct machine *m, struct checkpoint *cp)
{
    struct catalog *catalog = CONTAINER_OF(m, struct catalog, machine);
    catalog_put_roster(cp, m->space, catalog->roster);
    Pb__Catalog header = PB__CATALOG__INIT;
    header.version = catalog->version;
    header.stores_vhosts = true;
    header.policy_version = catalog->policy_version;
    PB_SET_ARRAY(header, seeds, catalog->seeds);
    checkpoint_put(cp, m->space, (struct record_key){RECORD_CATALOG, 0, 0}, &header.base);
    ARRAY_FOREACH (id, catalog->stale_records)
        checkpoint_delete(cp, m->space, (struct record_key){RECORD_ENTITY, *id, 0});
    arrfree(catalog->stale_records);
    struct entity *entity;
    TAILQ_FOREACH (entity, &catalog->unsaved, unsaved_entry) {
        checkpoint_put(cp, m->space, (struct record_key){RECORD_ENTITY, entity->id, 0},
                       &entity->definition->base);
        entity->saved = entity->has_record = true;
    }
    TAILQ_INIT(&catalog->unsaved);
    catalog->unsaved_count = 0;
    imports_save(catalog, cp);
}

static size_t save_ahead(struct machine *m, struct checkpoint *cp)
{
    const struct catalog *catalog = CONTAINER_OF(m, struct catalog, machine);
    size_t count = catalog->unsaved_count + arrlenu(catalog->stale_records);
    if (count < SAVE_AHEAD_RECORDS)
        return 0;
    save(m, cp);
    return count;
}

static void clear(struct catalog *catalog)
{
    while (catalog->vhosts)
        tenant_remove(catalog, &catalog->vhosts->entity);
    while (catalog->users)
        tenant_remove(catalog, &catalog->users->entity);
    while (catalog->rules)
        tenant_remove(catalog, &catalog->rules->entity);
    imports_clear(catalog);
    walks_break(catalog);
    catalog->unsaved_count = 0;
    ARRAY_FOREACH (seed, catalog->seeds)
        protobuf_free(*seed);
    arrfree(catalog->seeds);
    arrfree(catalog->stale_records);
    arrfree(catalog->removed);
    arrfree(catalog->shard_queues);
}

static void add_default_vhost(struct catalog *catalog)
{
    Pb__VhostDefinition vhost = PB__VHOST_DEFINITION__INIT;
    vhost.name = pb_of_bytes(BYTES_LITERAL(DEFAULT_VHOST));
    vhost.description = pb_of_bytes(BYTES_LITERAL("Default virtual host"));
    entity_mark_unsaved(
        catalog, entity_add(catalog, 0, protobuf_clone(&DEFINITION(VHOST, vhost, &vhost)->base)));
}

static void load_header(void *context, struct record_key, struct bytes value)
{
    Pb__Catalog *header = protobuf_unpack(&pb__catalog__descriptor, value);
    struct catalog *catalog = context;
    catalog->version = header->version;
    catalog->policy_version = header->policy_version;
    for (size_t i = 0; i < header->n_seeds; i++)
        arrput(catalog->seeds, protobuf_clone(&header->seeds[i]->base));
    if (header->stores_vhosts)
        tenant_remove(catalog, &catalog->vhosts->entity);
    protobuf_free(header);
}

static void load_roster(void *context, struct record_key, struct bytes value)
{
    Pb__Roster *record = protobuf_unpack(&pb__roster__descriptor, value);
    set_roster(context, record);
    protobuf_free(record);
}

/* In the order of ids, so each comes after all that it needs. */
static void load_entity(void *context, struct record_key key, struct bytes value)
{
    entity_add(context, key.id, protobuf_unpack(&pb__definition__descriptor, value))->has_record =
        true;
}

static void reload(struct machine *m)
{
    struct catalog *catalog = CONTAINER_OF(m, struct catalog, machine);
    clear(catalog);
    add_default_vhost(catalog);
    store_scan_records(m->space, RECORD_CATALOG, load_header, catalog);
    store_scan_records(m->space, RECORD_ROSTER, load_roster, catalog);
    store_scan_records(m->space, RECORD_ENTITY, load_entity, catalog);
    imports_load(catalog);
}

static const struct machine_ops CATALOG_OPS = {
    .apply_batch = apply_batch,
    .apply_command = apply_command,
    .close_session = close_session,
    .save = save,
    .save_ahead = save_ahead,
    .reload = reload,
};

struct catalog *catalog_new(void)
{
    struct catalog *catalog = NEW(struct catalog);
    catalog->machine.ops = &CATALOG_OPS;
    catalog->roster = NEW(struct roster);
    TAILQ_INIT(&catalog->queues);
    TAILQ_INIT(&catalog->entities);
    TAILQ_INIT(&catalog->unsaved);
    for (size_t bucket = 0; bucket < OWNER_BUCKETS; bucket++)
        TAILQ_INIT(&catalog->exclusive[bucket]);
    add_default_vhost(catalog);
    return catalog;
}

void catalog_free(struct catalog *catalog)
{
    clear(catalog);
    machine_free_sessions(&catalog->machine);
    roster_free(catalog->roster);
    free(catalog);
}

struct machine *catalog_machine(struct catalog *catalog)
{
    return &catalog->machine;
}

uint64_t catalog_version(const struct catalog *catalog)
{
    return catalog->version;
}

const struct roster *catalog_roster(const struct catalog *catalog)
{
    return catalog->roster;
}

struct removed_queue *catalog_take_removed(struct catalog *catalog)
{
    struct removed_queue *removed = catalog->removed;
    catalog->removed = nullptr;
    return removed;
}
