/* The routes of vhosts. */
#include "broker/admin/tenant_change.h"
#include "broker/admin/vhost_figures.h"
#include "broker/catalog/bindings.h"

static json_t *describe_vhost(struct request *r, const struct list_item *item, size_t)
{
    const struct vhost *vhost = catalog_vhost(catalog_of(r), item->name);
    if (!vhost)
        return nullptr;
    json_t *object = json_of_tenant(vhost->entity.definition);
    json_object_set_new(object, "tracing", json_false());
    vhost_figures_show(r, vhost->name, object);
    return object;
}

static bool collect_vhosts(struct request *r)
{
    for (const struct vhost *vhost = catalog_vhosts(catalog_of(r)); vhost; vhost = vhost->hh.next)
        list_add(r, (struct list_item){vhost->name, .name = vhost->name});
    return true;
}

static const struct list_source VHOSTS = {collect_vhosts, .describe = describe_vhost};

static void list_vhosts(struct request *r)
{
    (r->vhost.ptr ? reply_item : reply_list)(r, &VHOSTS);
}

static void get_vhosts(struct request *r)
{
    vhost_figures_fetch(r, list_vhosts);
}

/* As in RabbitMQ, whoever makes a vhost may use it. */
static void create_vhost(struct request *r, Pb__Definition *vhost)
{
    Pb__PermissionDefinition all = permission_for_all(r->user, r->parameters[0]);
    Pb__Definitions both = PB__DEFINITIONS__INIT;
    both.items = (Pb__Definition *[]){vhost, DEFINITION(PERMISSION, permission, &all)};
    both.n_items = 2;
    request_submit(r, COMMAND(DECLARE_ALL, declare_all, &both), reply_created);
}

static void put_read_vhost(struct request *r)
{
    Pb__Definition *definition = r->state;
    const struct vhost *old = catalog_vhost(catalog_of(r), r->parameters[0]);
    if (!old) {
        create_vhost(r, definition);
        return;
    }
    /* A tool that does not know these fields must not undo them. */
    Pb__VhostDefinition vhost = *definition->vhost;
    if (!json_object_get(r->body, "protected_from_deletion"))
        vhost.is_protected |= vhost_definition(old)->is_protected;
    if (vhost.default_queue_type.len == 0)
        vhost.default_queue_type = vhost_definition(old)->default_queue_type;
    request_submit(r, COMMAND(DECLARE, declare, DEFINITION(VHOST, vhost, &vhost)),
                   reply_no_content);
}

static void put_vhost(struct request *r)
{
    tenant_read(r, PB__DEFINITION__KIND_VHOST, (const char *[]){"name", nullptr}, put_read_vhost);
}

/* Removing many queues in one entry would hold up every node, so most go beforehand, a slice
 * at a time. Queues that are declared meanwhile wait for the end, or there might be none. */
static void delete_next_slice(struct request *r)
{
    enum { SLICE_ENTITIES = 200 };
    const struct vhost *vhost = catalog_vhost(catalog_of(r), r->vhost);
    if (!vhost) {
        reply_no_content(r);
        return;
    }
    uint64_t *ids = nullptr, newest = *(uint64_t *)r->state;
    size_t entities = 0;
    const struct queue_info *q = TAILQ_FIRST(&vhost->queues);
    for (; q && q->settings.id <= newest && entities < SLICE_ENTITIES;
         q = TAILQ_NEXT(q, vhost_entry)) {
        arrput(ids, q->settings.id);
        const Pb__Definition **bindings = nullptr;
        entities += bindings_to(&q->destination, SLICE_ENTITIES, &bindings) ? 1 + arrlenu(bindings)
                                                                            : SLICE_ENTITIES;
        arrfree(bindings);
    }
    if (entities < SLICE_ENTITIES) {
        tenant_delete(r, &vhost->entity);
    } else {
        for (size_t i = 0; i + 1 < arrlenu(ids); i++)
            link_send_command(cluster_link(r->cluster, CATALOG_GROUP),
                              &COMMAND(FORGET_QUEUE, forget_queue, ids[i])->base);
        request_submit(r, COMMAND(FORGET_QUEUE, forget_queue, arrlast(ids)), delete_next_slice);
    }
    arrfree(ids);
}

static void delete_vhost(struct request *r)
{
    const struct vhost *vhost = catalog_vhost(catalog_of(r), r->vhost);
    if (vhost && vhost_definition(vhost)->is_protected) {
        reply_error(r, HTTP_PRECONDITION_FAILED,
                    "Refusing to delete virtual host '%.*s' because it is protected from deletion",
                    BYTES_FORMAT(r->vhost));
        return;
    }
    *(uint64_t *)request_keep(r, NEW(uint64_t), free) = catalog_version(catalog_of(r));
    delete_next_slice(r);
}

static void set_protection(struct request *r)
{
    const struct vhost *old = catalog_vhost(catalog_of(r), r->vhost);
    if (!old) {
        reply_not_found(r);
        return;
    }
    Pb__VhostDefinition vhost = *vhost_definition(old);
    vhost.is_protected = r->route->method == EVHTTP_REQ_POST;
    request_submit(r, COMMAND(DECLARE, declare, DEFINITION(VHOST, vhost, &vhost)),
                   reply_no_content);
}

const struct route VHOST_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/vhosts", get_vhosts, .access = ACCESS_MANAGEMENT,
     .monitors_see_all = true},
    {EVHTTP_REQ_GET, "/api/vhosts/{vhost}", get_vhosts, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_PUT, "/api/vhosts/*", put_vhost, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/vhosts/{vhost}", delete_vhost, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_POST, "/api/vhosts/{vhost}/deletion/protection", set_protection,
     .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/vhosts/{vhost}/deletion/protection", set_protection,
     .access = ACCESS_ADMINISTRATOR},
    {},
};
