#include "broker/catalog/imports.h"

#include "broker/catalog/catalog_internal.h"

/* A checkpoint takes about as long for this much of a part as for one definition. */
enum { BYTES_LIKE_A_RECORD = 128 };

struct part {
    struct bytes definitions;
    uint32_t *names;
};

struct import {
    uint64_t id;
    uint32_t node;
    uint64_t importer; /* 0 once its link has closed. */
    bool committed;
    struct part *parts; /* Empty once declared. */
    uint32_t declared;
    struct bytes refusal; /* The first. */
    uint32_t saved;       /* Not replicated: the parts that a checkpoint has seen. */
};

static struct record_key part_key(const struct import *import, uint32_t part)
{
    return (struct record_key){RECORD_IMPORT_PART, import->id, part};
}

static void add_part(struct import *import, const Pb__ImportPart *record)
{
    struct part part = {bytes_copy(bytes_of_pb(record->definitions)), nullptr};
    for (size_t i = 0; i < record->n_names; i++)
        arrput(part.names, record->names[i]);
    arrput(import->parts, part);
}

static void drop_next_part(struct catalog *catalog, struct import *import)
{
    if (import->declared < import->saved)
        arrput(catalog->stale_parts, part_key(import, import->declared));
    struct part *part = &import->parts[import->declared++];
    bytes_free(part->definitions);
    arrfree(part->names);
    *part = (struct part){};
}

static void drop(struct catalog *catalog, struct import *import)
{
    while (import->declared < arrlenu(import->parts))
        drop_next_part(catalog, import);
    arrfree(import->parts);
    bytes_free(import->refusal);
    size_t at = (size_t)(import - catalog->imports);
    arrdel(catalog->imports, at);
}

static struct import *find_open(const struct catalog *catalog, uint64_t importer)
{
    ARRAY_FOREACH (import, catalog->imports)
        if (import->importer == importer && !import->committed)
            return import;
    return nullptr;
}

static struct import *find_committed(const struct catalog *catalog)
{
    ARRAY_FOREACH (import, catalog->imports)
        if (import->committed)
            return import;
    return nullptr;
}

bool catalog_is_importing(const struct catalog *catalog)
{
    return find_committed(catalog) != nullptr;
}

static bool is_destination(const Pb__Definition *d)
{
    return d->kind_case == PB__DEFINITION__KIND_QUEUE ||
           d->kind_case == PB__DEFINITION__KIND_EXCHANGE;
}

static struct bytes name_of(const Pb__Definition *d)
{
    return bytes_of_pb(d->kind_case == PB__DEFINITION__KIND_QUEUE ? d->queue->name
                                                                  : d->exchange->name);
}

static struct bytes vhost_of(const Pb__Definition *d)
{
    return vhost_named(d->kind_case == PB__DEFINITION__KIND_QUEUE ? d->queue->vhost
                                                                  : d->exchange->vhost);
}

uint32_t import_name_hash(const Pb__Definition *d)
{
    struct bytes name = name_of(d), vhost = vhost_of(d);
    return (uint32_t)XXH3_64bits_withSeed(name.ptr, name.len, XXH3_64bits(vhost.ptr, vhost.len));
}

/* Whether a queue or an exchange of its name is there, and differs. */
static bool is_contradicted(const struct catalog *catalog, Pb__Definition *d,
                            struct amqp_error *err)
{
    const struct vhost *vhost = is_destination(d) ? catalog_vhost(catalog, vhost_of(d)) : nullptr;
    bool exists = vhost && (d->kind_case == PB__DEFINITION__KIND_QUEUE
                                ? catalog_queue(vhost, name_of(d)) != nullptr
                                : catalog_exchange(vhost, name_of(d)) != nullptr);
    return exists && catalog_check(catalog, COMMAND(DECLARE, declare, d), err) == ST_REFUSED;
}

enum status import_check_part(const struct catalog *catalog, const Pb__Command *command,
                              struct amqp_error *err)
{
    const struct import *import = find_open(catalog, command->requester);
    if (command->stage_import->number != (import ? arrlenu(import->parts) : 0))
        return amqp_refuse(err, AMQP_CONNECTION_FORCED, "the import was interrupted");
    if (import && import->refusal.len > 0)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "%.*s", BYTES_FORMAT(import->refusal));
    if (command->stage_import->n_names == 0)
        return ST_AGAIN;
    Pb__Definitions *part = protobuf_unpack(&pb__definitions__descriptor,
                                            bytes_of_pb(command->stage_import->definitions));
    size_t i = 0;
    while (i < part->n_items && !is_contradicted(catalog, part->items[i], err))
        i++;
    enum status status = i < part->n_items ? ST_REFUSED : ST_AGAIN;
    protobuf_free(part);
    return status;
}

void import_stage(struct catalog *catalog, uint32_t node, const Pb__Command *command)
{
    if (command->stage_import->number == 0)
        arrput(catalog->imports,
               ((struct import){catalog->version, node, command->requester, .committed = false}));
    struct import *import = find_open(catalog, command->requester);
    add_part(import, command->stage_import);
    catalog->unsaved_count += command->stage_import->definitions.len / BYTES_LIKE_A_RECORD;
    import->committed = command->stage_import->is_last;
}

void import_cancel(struct catalog *catalog, uint64_t importer)
{
    struct import *import = find_open(catalog, importer);
    if (import)
        drop(catalog, import);
}

static void note_if_contradicted(const struct catalog *catalog, struct import *import,
                                 Pb__Definition *d)
{
    struct amqp_error err;
    if (!import->refusal.len && is_contradicted(catalog, d, &err))
        import->refusal = bytes_copy(bytes_of_string(amqp_error_reason(&err)));
}

/* What else may refuse it is a deletion, which then counts as having followed the import. */
static void declare_item(struct catalog *catalog, struct import *import, Pb__Definition **item)
{
    catalog->is_past_limits = true;
    enum status status =
        catalog_check(catalog, COMMAND(DECLARE, declare, *item), &(struct amqp_error){});
    catalog->is_past_limits = false;
    if (status == ST_REFUSED)
        note_if_contradicted(catalog, import, *item);
    if (status == ST_AGAIN) {
        catalog->version++;
        entity_declare(catalog, item);
    }
}

static Pb__Definition *find_in_part(const struct part *part, const Pb__Definition *like)
{
    Pb__Definitions *all = protobuf_unpack(&pb__definitions__descriptor, part->definitions);
    Pb__Definition *found = nullptr;
    for (Pb__Definition **d = all->items; !found && d < all->items + all->n_items; d++)
        if ((*d)->kind_case == like->kind_case && bytes_equal(name_of(*d), name_of(like)) &&
            bytes_equal(vhost_of(*d), vhost_of(like)))
            found = protobuf_clone(&(*d)->base);
    protobuf_free(all);
    return found;
}

/* A copy of what it has yet to declare under the same name, or nullptr. */
static Pb__Definition *find_pending(const struct import *import, const Pb__Definition *like)
{
    if (!is_destination(like))
        return nullptr;
    uint32_t hash = import_name_hash(like);
    Pb__Definition *found = nullptr;
    ARRAY_FOREACH (part, import->parts)
        ARRAY_FOREACH (name, part->names)
            if (*name == hash && (found = find_in_part(part, like)))
                return found;
    return nullptr;
}

void imports_go_first(struct catalog *catalog, const Pb__Definition *wanted)
{
    ARRAY_FOREACH (import, catalog->imports) {
        Pb__Definition *pending = import->committed ? find_pending(import, wanted) : nullptr;
        if (pending)
            declare_item(catalog, import, &pending);
        protobuf_free(pending);
    }
}

void imports_note_declared(struct catalog *catalog, const Pb__Definition *declared)
{
    ARRAY_FOREACH (import, catalog->imports) {
        Pb__Definition *pending = import->committed ? nullptr : find_pending(import, declared);
        if (pending)
            note_if_contradicted(catalog, import, pending);
        protobuf_free(pending);
    }
}

void import_continue(struct catalog *catalog)
{
    struct import *import = find_committed(catalog);
    Pb__Definitions *part =
        protobuf_unpack(&pb__definitions__descriptor, import->parts[import->declared].definitions);
    for (size_t i = 0; i < part->n_items; i++)
        declare_item(catalog, import, &part->items[i]);
    protobuf_free(part);
    drop_next_part(catalog, import);
    if (import->declared < arrlenu(import->parts))
        return;
    if (import->importer)
        machine_emit_text(&catalog->machine, import->node, PB__EVENT_KIND__DONE, import->importer,
                          catalog->version, import->refusal);
    drop(catalog, import);
}

void imports_close_session(struct catalog *catalog, uint32_t node)
{
    for (size_t i = arrlenu(catalog->imports); i-- > 0;) {
        struct import *import = &catalog->imports[i];
        if (import->node == node && import->committed)
            import->importer = 0;
        else if (import->node == node)
            drop(catalog, import);
    }
}

void imports_save(struct catalog *catalog, struct checkpoint *cp)
{
    struct keyspace space = catalog->machine.space;
    ARRAY_FOREACH (key, catalog->stale_parts)
        checkpoint_delete(cp, space, *key);
    arrfree(catalog->stale_parts);

    Pb__Import *records = must_calloc(arrlenu(catalog->imports), sizeof *records), **list = nullptr;
    ARRAY_FOREACH (import, catalog->imports) {
        for (uint32_t i = MAX(import->saved, import->declared); i < arrlenu(import->parts); i++) {
            Pb__ImportPart part = PB__IMPORT_PART__INIT;
            part.definitions = pb_of_bytes(import->parts[i].definitions);
            PB_SET_ARRAY(part, names, import->parts[i].names);
            checkpoint_put(cp, space, part_key(import, i), &part.base);
        }
        import->saved = (uint32_t)arrlenu(import->parts);
        Pb__Import *record = &records[arrlenu(list)];
        pb__import__init(record);
        record->id = import->id;
        record->node = import->node;
        record->importer = import->importer;
        record->committed = import->committed;
        record->declared = import->declared;
        record->refusal = pb_of_bytes(import->refusal);
        arrput(list, record);
    }
    Pb__Imports all = PB__IMPORTS__INIT;
    PB_SET_ARRAY(all, items, list);
    checkpoint_put(cp, space, (struct record_key){RECORD_IMPORTS, 0, 0}, &all.base);
    arrfree(list);
    free(records);
}

static void load_imports(void *context, struct record_key, struct bytes value)
{
    struct catalog *catalog = context;
    Pb__Imports *all = protobuf_unpack(&pb__imports__descriptor, value);
    for (size_t i = 0; i < all->n_items; i++) {
        const Pb__Import *record = all->items[i];
        struct import import = {record->id,
                                record->node,
                                record->importer,
                                record->committed,
                                .declared = record->declared,
                                .refusal = bytes_copy(bytes_of_pb(record->refusal))};
        while (arrlenu(import.parts) < import.declared)
            arrput(import.parts, (struct part){});
        arrput(catalog->imports, import);
    }
    protobuf_free(all);
}

static void load_part(void *context, struct record_key key, struct bytes value)
{
    struct catalog *catalog = context;
    Pb__ImportPart *part = protobuf_unpack(&pb__import_part__descriptor, value);
    ARRAY_FOREACH (import, catalog->imports) {
        if (import->id != key.id)
            continue;
        add_part(import, part);
        import->saved = (uint32_t)arrlenu(import->parts);
    }
    protobuf_free(part);
}

void imports_load(struct catalog *catalog)
{
    store_scan_records(catalog->machine.space, RECORD_IMPORTS, load_imports, catalog);
    store_scan_records(catalog->machine.space, RECORD_IMPORT_PART, load_part, catalog);
}

void imports_clear(struct catalog *catalog)
{
    while (arrlenu(catalog->imports) > 0)
        drop(catalog, catalog->imports);
    arrfree(catalog->imports);
    arrfree(catalog->stale_parts);
}
