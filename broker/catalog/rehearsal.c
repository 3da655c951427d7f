/* Trying an import out, on a catalog that holds only what the import touches. */
#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/imports.h"

struct catalog *rehearsal_new(void)
{
    struct catalog *rehearsal = catalog_new();
    tenant_remove(rehearsal, &rehearsal->vhosts->entity);
    arrput(rehearsal->roster->placements, (struct placement){});
    return rehearsal;
}

static void add(struct catalog *rehearsal, const Pb__Definition *original)
{
    Pb__Definition *copy = protobuf_clone(&original->base);
    if (copy->kind_case == PB__DEFINITION__KIND_QUEUE)
        copy->queue->shard = 0;
    copy->delay_shard = 0;
    rehearsal->version++;
    entity_declare(rehearsal, &copy);
}

static void borrow_vhost(struct catalog *rehearsal, const struct catalog *live, struct bytes name)
{
    const struct vhost *vhost = catalog_vhost(live, name);
    if (!vhost || catalog_vhost(rehearsal, name))
        return;
    add(rehearsal, vhost->entity.definition);
    const struct rule *rule;
    TAILQ_FOREACH (rule, &vhost->rules, vhost_entry)
        if (!rule->user)
            add(rehearsal, rule->entity.definition);
}

static void borrow_user(struct catalog *rehearsal, const struct catalog *live, struct bytes name)
{
    const struct user *user = catalog_user(live, name);
    if (user && !catalog_user(rehearsal, name))
        add(rehearsal, user->entity.definition);
}

static const struct destination *find(const struct catalog *catalog, ProtobufCBinaryData vhost_name,
                                      bool is_exchange, ProtobufCBinaryData name)
{
    const struct vhost *vhost = catalog_vhost(catalog, vhost_named(vhost_name));
    /* Each starts with its destination. */
    return !vhost        ? nullptr
           : is_exchange ? (void *)catalog_exchange(vhost, bytes_of_pb(name))
                         : (void *)catalog_queue(vhost, bytes_of_pb(name));
}

static void borrow(struct catalog *rehearsal, const struct catalog *live, ProtobufCBinaryData vhost,
                   bool is_exchange, ProtobufCBinaryData name)
{
    borrow_vhost(rehearsal, live, vhost_named(vhost));
    const struct destination *d = find(live, vhost, is_exchange, name);
    if (!d || find(rehearsal, vhost, is_exchange, name))
        return;
    Pb__Definition *copy = protobuf_clone(&d->entity.definition->base);
    if (!is_exchange)
        copy->queue->is_exact_copy = true;
    add(rehearsal, copy);
    protobuf_free(copy);
}

/* The rehearsal holds only the new queues, so it cannot count them by itself. */
static enum status check_room(const struct catalog *rehearsal, const struct catalog *live,
                              const Pb__QueueDefinition *queue, struct amqp_error *err)
{
    const struct vhost *vhost = catalog_vhost(rehearsal, vhost_named(queue->vhost));
    const struct vhost *real = catalog_vhost(live, vhost->name);
    uint64_t count = vhost->queue_count;
    count += real ? real->queue_count : 0;
    return check_queue_limit(rehearsal, vhost, count, queue, err);
}

enum status rehearsal_check(struct catalog *rehearsal, const struct catalog *live,
                            const Pb__Definition *d, struct amqp_error *err)
{
    const Pb__Command *command = COMMAND(DECLARE, declare, (Pb__Definition *)d);
    switch (d->kind_case) {
    case PB__DEFINITION__KIND_EXCHANGE:
        borrow(rehearsal, live, d->exchange->vhost, true, d->exchange->name);
        break;
    case PB__DEFINITION__KIND_QUEUE:
        if (find(live, d->queue->vhost, false, d->queue->name))
            return catalog_check(live, command, err);
        borrow_vhost(rehearsal, live, vhost_named(d->queue->vhost));
        break;
    case PB__DEFINITION__KIND_BINDING:
        borrow(rehearsal, live, d->binding->vhost, true, d->binding->source);
        borrow(rehearsal, live, d->binding->vhost, d->binding->to_exchange,
               d->binding->destination);
        return catalog_check(rehearsal, command, err);
    case PB__DEFINITION__KIND_VHOST:
        borrow_vhost(rehearsal, live, bytes_of_pb(d->vhost->name));
        break;
    case PB__DEFINITION__KIND_USER:
        break;
    default:
        borrow_vhost(rehearsal, live, rule_key_of(d).vhost);
        borrow_user(rehearsal, live, rule_key_of(d).user);
    }
    enum status status = catalog_check(rehearsal, command, err);
    if (status == ST_AGAIN && d->kind_case == PB__DEFINITION__KIND_QUEUE)
        status = check_room(rehearsal, live, d->queue, err);
    return status;
}

/* Nothing depends on a binding. */
void rehearsal_add(struct catalog *rehearsal, const Pb__Definition *d)
{
    if (d->kind_case != PB__DEFINITION__KIND_BINDING)
        add(rehearsal, d);
}

bool rehearsal_shrink(struct catalog *rehearsal)
{
    struct vhost *vhost = rehearsal->vhosts;
    if (vhost && vhost->queue_count)
        queue_info_remove(rehearsal, TAILQ_FIRST(&vhost->queues));
    else if (vhost && vhost->exchanges)
        exchange_remove(rehearsal, vhost->exchanges);
    else if (vhost || rehearsal->users)
        tenant_remove(rehearsal, vhost ? &vhost->entity : &rehearsal->users->entity);
    return rehearsal->vhosts || rehearsal->users;
}
