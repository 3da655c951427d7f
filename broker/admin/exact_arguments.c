#include "broker/admin/exact_arguments.h"

#include "broker/admin/definitions.h"
#include "broker/admin/json_text.h"
#include "broker/admin/request.h"
#include "broker/base64.h"
#include "broker/catalog/arguments.h"
#include "proto/table.h"

/* What is left of a table once it has been in an answer. */
static json_t *as_answered(struct bytes table)
{
    json_t *object = json_of_table(table);
    char *text = json_dumps(object, ANSWER_JSON_FLAGS);
    INVARIANT(text != nullptr);
    json_decref(object);
    object = json_loads(text, JSON_ALLOW_NUL, nullptr);
    free(text);
    return object;
}

static bool survives_import(struct bytes table, bool of_queue)
{
    json_t *object = as_answered(table);
    struct writer back = {};
    struct amqp_error err;
    bool survives = (!of_queue || tidy_queue_arguments(object, &err) == ST_OK) &&
                    table_of_json(object, &back, &err) == ST_OK &&
                    field_equal(&(struct field){.type = FIELD_TABLE, .value = table},
                                &(struct field){.type = FIELD_TABLE, .value = writer_bytes(&back)});
    writer_free(&back);
    json_decref(object);
    return survives;
}

/* Its vhost has got a default type, or a lower limit, since it was made. */
static bool predates_its_vhost_settings(const struct catalog *catalog,
                                        const Pb__QueueDefinition *queue)
{
    const struct vhost *vhost = catalog_vhost(catalog, vhost_named(queue->vhost));
    return (vhost_definition(vhost)->default_queue_type.len > 0 &&
            !table_find(bytes_of_pb(queue->arguments), "x-queue-type", &(struct field){})) ||
           vhost->queue_count > vhost_limit(catalog, vhost, LIMIT_QUEUES);
}

json_t *exact_arguments_export(const struct catalog *catalog, const Pb__Definition *d, json_t *item)
{
    bool is_queue = d->kind_case == PB__DEFINITION__KIND_QUEUE;
    struct bytes table =
        bytes_of_pb(is_queue                                        ? d->queue->arguments
                    : d->kind_case == PB__DEFINITION__KIND_EXCHANGE ? d->exchange->arguments
                                                                    : d->binding->arguments);
    json_object_set_new(item, "arguments", json_of_table(table));
    if ((table.len > 0 && !survives_import(table, is_queue)) ||
        (is_queue && predates_its_vhost_settings(catalog, d->queue)))
        json_object_set_new(item, EXACT_ARGUMENTS, json_of_base64(table));
    return item;
}

bool exact_arguments_import(const json_t *item, struct writer *out)
{
    const json_t *text = json_object_get(item, EXACT_ARGUMENTS);
    struct writer table = {};
    bool is_sound = json_is_string(text) && base64_decode(bytes_of_json(text), &table) &&
                    table_validate(writer_bytes(&table), &(struct amqp_error){}) == ST_OK;
    json_t *shown = is_sound ? as_answered(writer_bytes(&table)) : nullptr;
    bool agrees = json_equal(shown, json_object_get(item, "arguments"));
    if (agrees)
        write_bytes(out, writer_bytes(&table));
    json_decref(shown);
    writer_free(&table);
    return agrees;
}
