#include "broker/admin/tenant_change.h"

struct reading {
    Pb__Definition__KindCase kind;
    handler_fn *then;
    Pb__Definition *definition;
    struct amqp_error err;
};

static void free_reading(void *state)
{
    protobuf_free(((struct reading *)state)->definition);
    free(state);
}

static void parse(struct request *r)
{
    struct reading *reading = r->state;
    tenant_of_json(reading->kind, r->body, &reading->definition, &reading->err);
}

static void parsed(struct request *r)
{
    struct reading *reading = r->state;
    Pb__Definition *definition = reading->definition;
    handler_fn *then = reading->then;
    if (!definition) {
        reply_refusal(r, &reading->err);
        return;
    }
    reading->definition = nullptr;
    request_keep(r, definition, protobuf_free);
    request_proceed(r, then);
}

void tenant_read(struct request *r, Pb__Definition__KindCase kind, const char *const *fields,
                 handler_fn *then)
{
    for (size_t i = 0; fields[i]; i++)
        json_object_set_new(r->body, fields[i], json_of_bytes(r->parameters[i]));
    struct reading *reading = request_keep(r, NEW(struct reading), free_reading);
    *reading = (struct reading){.kind = kind, .then = then};
    request_work(r, json_object_get(r->body, "password") ? SIZE_MAX : 0, parse, parsed);
}

void tenant_put(struct request *r)
{
    request_submit(r, COMMAND(DECLARE, declare, r->state),
                   tenant_find(catalog_of(r), r->state) ? reply_no_content : reply_created);
}

void tenant_delete(struct request *r, const struct entity *entity)
{
    if (entity)
        request_submit(r, COMMAND(REMOVE, remove, entity->definition), reply_no_content);
    else
        reply_not_found(r);
}

void tenant_delete_all(struct request *r, Pb__Definition **definitions)
{
    /* A link keeps its order, so the answer to the last covers them all. */
    for (size_t i = 0; i + 1 < arrlenu(definitions); i++)
        link_send_command(cluster_link(r->cluster, CATALOG_GROUP),
                          &COMMAND(REMOVE, remove, definitions[i])->base);
    if (definitions)
        request_submit(r, COMMAND(REMOVE, remove, arrlast(definitions)), reply_no_content);
    else
        reply_no_content(r);
    arrfree(definitions);
}
