/* What a command would do to the catalog as it stands, with RabbitMQ's answers. */
#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/hash_ring.h"
#include "broker/catalog/imports.h"
#include "broker/catalog/policy.h"
#include "broker/catalog/policy_keys.h"
#include "broker/catalog/stream_arguments.h"

#include <inttypes.h>

static enum status refuse_default_exchange(struct amqp_error *err)
{
    return amqp_refuse(err, AMQP_ACCESS_REFUSED, "operation not permitted on the default exchange");
}

static enum status refuse_locked(const struct vhost *vhost, struct bytes name,
                                 struct amqp_error *err)
{
    return amqp_refuse(err, AMQP_RESOURCE_LOCKED,
                       "cannot obtain exclusive access to locked queue '%.*s' in vhost '%.*s"
                       "'. It could be originally declared on another connection, or with another "
                       "value of exclusive",
                       BYTES_FORMAT(name), BYTES_FORMAT(vhost->name));
}

enum status catalog_require_exchange(const struct vhost *vhost, struct bytes name,
                                     struct exchange **out, struct amqp_error *err)
{
    if ((*out = catalog_exchange(vhost, name)))
        return ST_OK;
    return amqp_refuse(err, AMQP_NOT_FOUND, "no exchange '%.*s' in vhost '%.*s'",
                       BYTES_FORMAT(name), BYTES_FORMAT(vhost->name));
}

enum status catalog_require_queue(const struct vhost *vhost, struct bytes name, uint64_t connection,
                                  struct queue_info **out, struct amqp_error *err)
{
    if (!(*out = catalog_queue(vhost, name)))
        return amqp_refuse(err, AMQP_NOT_FOUND, "no queue '%.*s' in vhost '%.*s'",
                           BYTES_FORMAT(name), BYTES_FORMAT(vhost->name));
    uint64_t owner = queue_definition(*out)->owner_connection;
    return owner && owner != connection ? refuse_locked(vhost, name, err) : ST_OK;
}

static enum status compare_text(struct argument_owner owner, const char *name,
                                struct bytes received, struct bytes current, struct amqp_error *err)
{
    if (bytes_equal(received, current))
        return ST_OK;
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                       "inequivalent arg '%s' for " OWNER_FORMAT
                       ": received '%.*s' but current is '%.*s'",
                       name, OWNER(owner), BYTES_FORMAT(received), BYTES_FORMAT(current));
}

static enum status compare_flag(struct argument_owner owner, const char *name, bool received,
                                bool current, struct amqp_error *err)
{
    return compare_text(owner, name, bytes_of_string(received ? "true" : "false"),
                        bytes_of_string(current ? "true" : "false"), err);
}

static bool is_reserved(struct bytes name)
{
    return bytes_has_prefix(name, BYTES_LITERAL("amq."));
}

static enum status check_exchange(const struct vhost *vhost, const Pb__ExchangeDefinition *new,
                                  struct amqp_error *err)
{
    struct argument_owner owner = {"exchange", bytes_of_pb(new->name), vhost->name};
    struct exchange_kind kind;
    if (owner.name.len == 0)
        return refuse_default_exchange(err);
    if (exchange_arguments_parse(new, &kind, err) != ST_OK)
        return ST_REFUSED;
    const struct exchange *exchange = catalog_exchange(vhost, owner.name);
    if (!exchange && is_reserved(owner.name))
        return amqp_refuse(err, AMQP_ACCESS_REFUSED,
                           "exchange name '%.*s' contains reserved prefix 'amq.*'",
                           BYTES_FORMAT(owner.name));
    if (!exchange)
        return ST_AGAIN;

    const Pb__ExchangeDefinition *old = exchange_definition(exchange);
    struct bytes received = bytes_of_pb(new->arguments), current = bytes_of_pb(old->arguments);
    bool differs =
        compare_text(owner, "type", bytes_of_pb(new->type), bytes_of_pb(old->type), err) ||
        compare_flag(owner, "durable", new->durable, old->durable, err) ||
        compare_flag(owner, "auto_delete", new->auto_delete, old->auto_delete, err) ||
        compare_flag(owner, "internal", new->internal, old->internal, err) ||
        argument_compare(owner, "alternate-exchange", received, current, err) ||
        (kind.delays && argument_compare(owner, "x-delayed-type", received, current, err));
    return differs ? ST_REFUSED : ST_OK;
}

enum status check_queue_limit(const struct catalog *catalog, const struct vhost *vhost,
                              uint64_t count, const Pb__QueueDefinition *new,
                              struct amqp_error *err)
{
    uint64_t limit = vhost_limit(catalog, vhost, LIMIT_QUEUES);
    if (count < limit || new->is_exact_copy || catalog->is_past_limits)
        return ST_AGAIN;
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                       "cannot declare queue '%.*s': queue limit in vhost '%.*s' (%" PRIu64
                       ") is reached",
                       BYTES_FORMAT(bytes_of_pb(new->name)), BYTES_FORMAT(vhost->name), limit);
}

/* Classic and quorum queues are the same thing, so only a stream differs in type. */
static enum status compare_streams(struct argument_owner owner, struct bytes received,
                                   struct bytes current, struct amqp_error *err)
{
    if (argument_compare(owner, "x-queue-type", received, current, err) ||
        argument_compare(owner, "x-max-age", received, current, err))
        return ST_REFUSED;
    return ST_OK;
}

static enum status check_typed_queue(const struct catalog *catalog, const struct vhost *vhost,
                                     const Pb__QueueDefinition *new, struct amqp_error *err)
{
    struct argument_owner owner = {"queue", bytes_of_pb(new->name), vhost->name};
    const struct queue_info *queue = catalog_queue(vhost, owner.name);
    const Pb__QueueDefinition *old = queue ? queue_definition(queue) : nullptr;
    if (old && old->owner_connection != new->owner_connection)
        return refuse_locked(vhost, owner.name, err);
    struct queue_info parsed = {};
    if (queue_arguments_parse(new, &parsed, err) ||
        (parsed.settings.is_stream && stream_check(owner, new, err)) ||
        (old && (parsed.settings.is_stream || queue->settings.is_stream) &&
         compare_streams(owner, bytes_of_pb(new->arguments), bytes_of_pb(old->arguments), err)))
        return ST_REFUSED;
    if (!old)
        return check_queue_limit(catalog, vhost, vhost->queue_count, new, err);
    /* An exclusive queue ends with its connection, so whether it is durable means nothing. */
    bool differs = (!old->owner_connection &&
                    compare_flag(owner, "durable", new->durable, old->durable, err)) ||
                   compare_flag(owner, "auto_delete", new->auto_delete, old->auto_delete, err) ||
                   queue_arguments_compare(owner, bytes_of_pb(new->arguments),
                                           bytes_of_pb(old->arguments), err);
    return differs ? ST_REFUSED : ST_OK;
}

static enum status check_queue(const struct catalog *catalog, const struct vhost *vhost,
                               const Pb__QueueDefinition *new, struct amqp_error *err)
{
    /* A queue that is already there does not become a stream with the vhost's default. */
    const struct queue_info *queue = catalog_queue(vhost, bytes_of_pb(new->name));
    if (queue && !queue->settings.is_stream)
        return check_typed_queue(catalog, vhost, new, err);
    struct writer arguments = {};
    queue_write_typed_arguments(&arguments, vhost, new);
    Pb__QueueDefinition typed = *new;
    typed.arguments = pb_of_bytes(writer_bytes(&arguments));
    enum status status = check_typed_queue(catalog, vhost, &typed, err);
    writer_free(&arguments);
    return status;
}

static bool names_default_exchange(const Pb__BindingDefinition *binding)
{
    return binding->source.len == 0 || (binding->to_exchange && binding->destination.len == 0);
}

static enum status check_bind(const struct catalog *catalog, const struct vhost *vhost,
                              const Pb__BindingDefinition *binding, uint64_t connection,
                              struct amqp_error *err)
{
    struct exchange *source, *exchange;
    struct queue_info *queue;
    struct bytes to = bytes_of_pb(binding->destination);
    if (names_default_exchange(binding))
        return refuse_default_exchange(err);
    if (catalog_require_exchange(vhost, bytes_of_pb(binding->source), &source, err) ||
        (binding->to_exchange ? catalog_require_exchange(vhost, to, &exchange, err)
                              : catalog_require_queue(vhost, to, connection, &queue, err)) ||
        (source->ring ? hash_ring_check_binding(bytes_of_pb(binding->key), err)
                      : router_check_binding(source->type, bytes_of_pb(binding->arguments), err)))
        return ST_REFUSED;
    return binding_find(catalog, binding) ? ST_OK : ST_AGAIN;
}

static enum status check_unbind(const struct catalog *catalog, const struct vhost *vhost,
                                const Pb__BindingDefinition *binding, uint64_t connection,
                                struct amqp_error *err)
{
    struct queue_info *queue;
    struct bytes to = bytes_of_pb(binding->destination);
    if (names_default_exchange(binding))
        return refuse_default_exchange(err);
    if (!binding->to_exchange && catalog_queue(vhost, to) &&
        catalog_require_queue(vhost, to, connection, &queue, err) != ST_OK)
        return ST_REFUSED;
    return binding_find(catalog, binding) ? ST_AGAIN : ST_OK;
}

static enum status check_delete_exchange(const struct vhost *vhost,
                                         const Pb__DeleteExchange *request, struct amqp_error *err)
{
    struct bytes name = bytes_of_pb(request->name);
    const struct exchange *exchange = catalog_exchange(vhost, name);
    if (name.len == 0)
        return refuse_default_exchange(err);
    if (is_reserved(name))
        return amqp_refuse(err, AMQP_ACCESS_REFUSED,
                           "deletion of system exchange '%.*s' in vhost '%.*s' not allowed",
                           BYTES_FORMAT(name), BYTES_FORMAT(vhost->name));
    if (exchange && request->if_unused && !TAILQ_EMPTY(&exchange->outgoing))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "exchange '%.*s' in vhost '%.*s' in use",
                           BYTES_FORMAT(name), BYTES_FORMAT(vhost->name));
    return exchange ? ST_AGAIN : ST_OK;
}

static enum status require_vhost(const struct catalog *catalog, struct bytes name,
                                 const struct vhost **out, struct amqp_error *err)
{
    if ((*out = catalog_vhost(catalog, name)))
        return ST_OK;
    return amqp_refuse(err, AMQP_NOT_FOUND, "no vhost '%.*s'", BYTES_FORMAT(name));
}

static enum status check_rule(const struct catalog *catalog, struct rule_key key,
                              struct amqp_error *err)
{
    const struct vhost *vhost;
    if (key.vhost.len > 0 && require_vhost(catalog, key.vhost, &vhost, err) != ST_OK)
        return ST_REFUSED;
    if (key.user.len > 0 && !catalog_user(catalog, key.user))
        return amqp_refuse(err, AMQP_NOT_FOUND, "no user '%.*s'", BYTES_FORMAT(key.user));
    return ST_AGAIN;
}

static enum status check_declare(const struct catalog *catalog, const Pb__Command *command,
                                 struct amqp_error *err)
{
    const Pb__Definition *d = command->declare;
    const struct vhost *vhost;
    switch (d->kind_case) {
    case PB__DEFINITION__KIND_EXCHANGE:
        if (require_vhost(catalog, vhost_named(d->exchange->vhost), &vhost, err) != ST_OK)
            return ST_REFUSED;
        return check_exchange(vhost, d->exchange, err);
    case PB__DEFINITION__KIND_QUEUE:
        if (require_vhost(catalog, vhost_named(d->queue->vhost), &vhost, err) != ST_OK)
            return ST_REFUSED;
        return check_queue(catalog, vhost, d->queue, err);
    case PB__DEFINITION__KIND_BINDING:
        if (require_vhost(catalog, vhost_named(d->binding->vhost), &vhost, err) != ST_OK)
            return ST_REFUSED;
        return check_bind(catalog, vhost, d->binding, command->connection, err);
    case PB__DEFINITION__KIND_VHOST:
    case PB__DEFINITION__KIND_USER:
        return ST_AGAIN;
    case PB__DEFINITION__KIND_POLICY:
    case PB__DEFINITION__KIND_OPERATOR_POLICY:
        if (policy_check(d->policy, d->kind_case != PB__DEFINITION__KIND_POLICY, err) != ST_OK)
            return ST_REFUSED;
        return check_rule(catalog, rule_key_of(d), err);
    default:
        return check_rule(catalog, rule_key_of(d), err);
    }
}

static enum status check_remove(const struct catalog *catalog, const Pb__Definition *d,
                                struct amqp_error *err)
{
    const struct entity *entity = tenant_find(catalog, d);
    if (entity && d->kind_case == PB__DEFINITION__KIND_VHOST &&
        entity->definition->vhost->is_protected)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "vhost '%.*s' is protected from deletion",
                           BYTES_FORMAT(bytes_of_pb(d->vhost->name)));
    return entity ? ST_AGAIN : ST_OK;
}

enum status catalog_check(const struct catalog *catalog, const Pb__Command *command,
                          struct amqp_error *err)
{
    const struct vhost *vhost;
    switch (command->action_case) {
    case PB__COMMAND__ACTION_DECLARE:
        return check_declare(catalog, command, err);
    case PB__COMMAND__ACTION_REMOVE:
        return check_remove(catalog, command->remove, err);
    case PB__COMMAND__ACTION_UNBIND:
        if (require_vhost(catalog, vhost_named(command->unbind->vhost), &vhost, err) != ST_OK)
            return ST_REFUSED;
        return check_unbind(catalog, vhost, command->unbind, command->connection, err);
    case PB__COMMAND__ACTION_DELETE_EXCHANGE:
        if (require_vhost(catalog, vhost_named(command->delete_exchange->vhost), &vhost, err))
            return ST_REFUSED;
        return check_delete_exchange(vhost, command->delete_exchange, err);
    case PB__COMMAND__ACTION_FORGET_QUEUE: {
        const struct queue_info *queue = catalog_queue_by_id(catalog, command->forget_queue);
        return queue && !queue->delays_for ? ST_AGAIN : ST_OK;
    }
    case PB__COMMAND__ACTION_STAGE_IMPORT:
        return import_check_part(catalog, command, err);
    case PB__COMMAND__ACTION_CONTINUE_IMPORT:
        return catalog_is_importing(catalog) ? ST_AGAIN : ST_OK;
    case PB__COMMAND__ACTION_SET_ROSTER:
        /* Queues name their shards, so none may go. */
        return command->set_roster->based_on == catalog->roster->version &&
                       command->set_roster->roster->n_placements >=
                           arrlenu(catalog->roster->placements)
                   ? ST_AGAIN
                   : ST_OK;
    default:
        return ST_AGAIN;
    }
}
