/* Declaring, binding, purging and deleting. */
#include "broker/amqp/counting.h"
#include "broker/catalog/policy.h"
#include "broker/logger.h"

/* As RabbitMQ does. The name lies in the channel's own copy of the method. */
static void strip_line_breaks(struct bytes *name)
{
    uint8_t *text = (uint8_t *)name->ptr;
    size_t kept = 0;
    for (size_t i = 0; i < name->len; i++)
        if (text[i] != '\r' && text[i] != '\n')
            text[kept++] = text[i];
    name->len = kept;
}

/* Resolves an empty name to the queue last declared, and strips line breaks. */
static enum status resolve_queue_name(struct channel *ch, struct bytes *name,
                                      struct amqp_error *err)
{
    if (name->len == 0 && ch->last_queue.len == 0)
        return amqp_refuse(err, AMQP_NOT_FOUND, "no previously declared queue");
    if (name->len == 0)
        *name = ch->last_queue;
    strip_line_breaks(name);
    return ST_OK;
}

enum status channel_find_queue(struct channel *ch, enum right right, struct bytes *name,
                               struct queue_info **out, struct amqp_error *err)
{
    if (resolve_queue_name(ch, name, err) || rights_queue(channel_rights(ch), right, *name, err))
        return ST_REFUSED;
    return catalog_require_queue(channel_vhost(ch), *name, channel_connection_id(ch), out, err);
}

static enum status declare(struct channel *ch, Pb__Definition *definition, channel_step *step,
                           struct amqp_error *err)
{
    if (rights_definition(channel_rights(ch), definition, err) != ST_OK)
        return ST_REFUSED;
    return channel_ask_catalog(ch, COMMAND(DECLARE, declare, definition), step, err);
}

static uint32_t new_queue_shard(const struct channel *ch, struct queue_wishes wishes)
{
    return cluster_place_queue(channel_cluster(ch), channel_connection_id(ch), wishes);
}

static enum status exchange_declared(struct channel *ch, struct amqp_error *)
{
    return channel_reply(ch, EXCHANGE_DECLARE_OK, ch->method.exchange_declare.no_wait);
}

enum status on_exchange_declare(struct channel *ch, struct amqp_error *err)
{
    struct method_exchange_declare *m = &ch->method.exchange_declare;
    strip_line_breaks(&m->exchange);
    if (m->passive && m->exchange.len > 0) {
        struct exchange *found;
        if (catalog_require_exchange(channel_vhost(ch), m->exchange, &found, err) != ST_OK)
            return ST_REFUSED;
        ch->awaited_version = found->destination.entity.id;
        return channel_then(ch, exchange_declared);
    }
    Pb__ExchangeDefinition exchange = PB__EXCHANGE_DEFINITION__INIT;
    exchange.vhost = pb_of_bytes(channel_vhost(ch)->name);
    exchange.name = pb_of_bytes(m->exchange);
    exchange.type = pb_of_bytes(m->type);
    exchange.durable = m->durable;
    exchange.auto_delete = m->auto_delete;
    exchange.internal = m->internal;
    exchange.arguments = pb_of_bytes(m->arguments);
    Pb__Definition definition = PB__DEFINITION__INIT;
    definition.kind_case = PB__DEFINITION__KIND_EXCHANGE;
    definition.exchange = &exchange;
    definition.delay_shard = new_queue_shard(ch, (struct queue_wishes){});
    return declare(ch, &definition, exchange_declared, err);
}

static enum status exchange_deleted(struct channel *ch, struct amqp_error *)
{
    return channel_reply(ch, EXCHANGE_DELETE_OK, ch->method.exchange_delete.no_wait);
}

enum status on_exchange_delete(struct channel *ch, struct amqp_error *err)
{
    struct method_exchange_delete *m = &ch->method.exchange_delete;
    strip_line_breaks(&m->exchange);
    if (rights_exchange(channel_rights(ch), RIGHT_CONFIGURE, m->exchange, err) != ST_OK)
        return ST_REFUSED;
    Pb__DeleteExchange request = PB__DELETE_EXCHANGE__INIT;
    request.vhost = pb_of_bytes(channel_vhost(ch)->name);
    request.name = pb_of_bytes(m->exchange);
    request.if_unused = m->if_unused;
    Pb__Command command = PB__COMMAND__INIT;
    command.action_case = PB__COMMAND__ACTION_DELETE_EXCHANGE;
    command.delete_exchange = &request;
    return channel_ask_catalog(ch, &command, exchange_deleted, err);
}

static enum status binding_changed(struct channel *ch, struct amqp_error *)
{
    enum method_id id = ch->method.id;
    return channel_reply(ch, id == EXCHANGE_UNBIND ? EXCHANGE_UNBIND_OK : id + 1,
                         ch->method.bind.no_wait);
}

enum status on_bind(struct channel *ch, struct amqp_error *err)
{
    enum method_id id = ch->method.id;
    struct method_bind *m = &ch->method.bind;
    bool to_exchange = method_class_of(id) == CLASS_EXCHANGE;
    if (!to_exchange && m->destination.len == 0 && m->routing_key.len == 0)
        m->routing_key = ch->last_queue;
    if (!to_exchange && resolve_queue_name(ch, &m->destination, err) != ST_OK)
        return ST_REFUSED;
    strip_line_breaks(&m->source);
    strip_line_breaks(&m->destination);

    Pb__BindingDefinition binding = PB__BINDING_DEFINITION__INIT;
    binding.vhost = pb_of_bytes(channel_vhost(ch)->name);
    binding.source = pb_of_bytes(m->source);
    binding.destination = pb_of_bytes(m->destination);
    binding.to_exchange = to_exchange;
    binding.key = pb_of_bytes(m->routing_key);
    binding.arguments = pb_of_bytes(m->arguments);
    Pb__Definition *definition = DEFINITION(BINDING, binding, &binding);
    if (id == QUEUE_BIND || id == EXCHANGE_BIND)
        return declare(ch, definition, binding_changed, err);
    if (rights_definition(channel_rights(ch), definition, err) != ST_OK)
        return ST_REFUSED;
    return channel_ask_catalog(ch, COMMAND(UNBIND, unbind, &binding), binding_changed, err);
}

static uint32_t clamp_count(uint64_t count)
{
    return (uint32_t)MIN(count, UINT32_MAX);
}

static void remember_queue(struct channel *ch, struct bytes name)
{
    struct bytes copy = bytes_copy(name);
    bytes_free(ch->last_queue);
    ch->last_queue = copy;
}

enum status channel_declare_ok(struct channel *ch, uint64_t messages, uint64_t consumers)
{
    const struct method_queue_declare *m = &ch->method.queue_declare;
    if (!m->no_wait) {
        uint8_t *to =
            method_extend(channel_writer(ch), ch->number, QUEUE_DECLARE_OK, 1 + m->queue.len + 8);
        store_be32(store_be32(store_short_string(to, m->queue), clamp_count(messages)),
                   clamp_count(consumers));
    }
    server_count(channel_server(ch), COUNT_QUEUE_DECLARED, !m->passive);
    remember_queue(ch, m->queue);
    return ST_OK;
}

static enum status queue_counted(struct channel *ch, struct amqp_error *)
{
    if (ch->answer.kind == PB__EVENT_KIND__GONE)
        return channel_retry_without_queue(ch);
    return channel_declare_ok(ch, ch->answer.first, ch->answer.second);
}

static void warn_of_unknown_arguments(const struct method_queue_declare *m)
{
    struct field field;
    for (struct bytes rest = m->arguments; table_next(&rest, &field);)
        if (queue_argument_is_unknown(field.name))
            log_warn("queue '%.*s' has the unknown argument '%.*s', which has no effect",
                     BYTES_FORMAT(m->queue), BYTES_FORMAT(field.name));
}

static enum status queue_declared(struct channel *ch, struct amqp_error *)
{
    const struct method_queue_declare *m = &ch->method.queue_declare;
    const struct queue_info *queue = catalog_queue(channel_vhost(ch), m->queue);
    bool is_new = ch->answer.second;
    if (is_new) {
        server_count(channel_server(ch), COUNT_QUEUE_CREATED, 1);
        warn_of_unknown_arguments(m);
        return channel_declare_ok(ch, 0, 0);
    }
    if (!queue)
        return channel_then(ch, channel_run_method);
    return channel_ask_queue(ch, queue, (struct op){.type = OP_COUNT}, queue_counted);
}

enum status on_queue_declare(struct channel *ch, struct amqp_error *err)
{
    struct method_queue_declare *m = &ch->method.queue_declare;
    strip_line_breaks(&m->queue);
    if (bytes_is(m->queue, REPLY_QUEUE) || direct_reply_is_address(m->queue))
        return direct_reply_declare(ch, err);
    if (m->passive) {
        struct queue_info *queue;
        if (catalog_require_queue(channel_vhost(ch), m->queue, channel_connection_id(ch), &queue,
                                  err) != ST_OK)
            return ST_REFUSED;
        ch->awaited_version = queue->settings.id;
        return channel_ask_queue(ch, queue, (struct op){.type = OP_COUNT}, queue_counted);
    }
    if (bytes_has_prefix(m->queue, BYTES_LITERAL("amq.")))
        return amqp_refuse(err, AMQP_ACCESS_REFUSED,
                           "queue name '%.*s' contains reserved prefix 'amq.*'",
                           BYTES_FORMAT(m->queue));
    Pb__QueueDefinition queue = PB__QUEUE_DEFINITION__INIT;
    queue.vhost = pb_of_bytes(channel_vhost(ch)->name);
    queue.name = pb_of_bytes(m->queue);
    queue.durable = m->durable && !m->exclusive;
    queue.auto_delete = m->auto_delete;
    queue.arguments = pb_of_bytes(m->arguments);
    struct queue_wishes wishes = {};
    if (!catalog_queue(channel_vhost(ch), m->queue) &&
        queue_wishes_for(channel_vhost(ch), &queue, &wishes, err) != ST_OK)
        return ST_REFUSED;
    uint32_t shard = new_queue_shard(ch, wishes);
    if (!shard)
        return ST_AGAIN;
    if (m->queue.len == 0) {
        remember_queue(ch,
                       bytes_of_string(server_unique_name(channel_server(ch), "amq.gen-").text));
        m->queue = ch->last_queue;
    }

    queue.name = pb_of_bytes(m->queue);
    queue.shard = shard;
    if (m->exclusive) {
        queue.owner_node = channel_context(ch)->node;
        queue.owner_connection = channel_connection_id(ch);
        ch->connection->has_exclusive = true;
    }
    Pb__Definition definition = PB__DEFINITION__INIT;
    definition.kind_case = PB__DEFINITION__KIND_QUEUE;
    definition.queue = &queue;
    return declare(ch, &definition, queue_declared, err);
}

static enum status reply_with_count(struct channel *ch, enum method_id id, uint64_t count,
                                    bool no_wait)
{
    if (!no_wait)
        store_be32(method_extend(channel_writer(ch), ch->number, id, 4), clamp_count(count));
    return ST_OK;
}

static enum status queue_purged(struct channel *ch, struct amqp_error *)
{
    if (ch->answer.kind == PB__EVENT_KIND__GONE)
        return channel_retry_without_queue(ch);
    return reply_with_count(ch, QUEUE_PURGE_OK, ch->answer.first, ch->method.queue_purge.no_wait);
}

enum status channel_refuse_stream(const struct queue_info *queue, const char *what,
                                  struct amqp_error *err)
{
    if (!queue->settings.is_stream)
        return ST_OK;
    return amqp_refuse(err, AMQP_NOT_IMPLEMENTED,
                       "%s not supported by stream queues, such as '%.*s' in vhost '%.*s'", what,
                       BYTES_FORMAT(queue->destination.name),
                       BYTES_FORMAT(queue->destination.vhost->name));
}

enum status on_queue_purge(struct channel *ch, struct amqp_error *err)
{
    struct queue_info *queue;
    if (channel_find_queue(ch, RIGHT_READ, &ch->method.queue_purge.queue, &queue, err) ||
        channel_refuse_stream(queue, "queue.purge", err))
        return ST_REFUSED;
    return channel_ask_queue(ch, queue, (struct op){.type = OP_PURGE}, queue_purged);
}

static enum status queue_forgotten(struct channel *ch, struct amqp_error *)
{
    return reply_with_count(ch, QUEUE_DELETE_OK, ch->deleted_messages,
                            ch->method.queue_delete.no_wait);
}

static enum status queue_deleted(struct channel *ch, struct amqp_error *err)
{
    if (ch->answer.kind == PB__EVENT_KIND__REFUSED)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "queue '%.*s' in vhost '%.*s' %s",
                           BYTES_FORMAT(ch->method.queue_delete.queue), VHOST_OF(ch),
                           ch->answer.first == REFUSAL_IN_USE ? "in use" : "not empty");
    ch->deleted_messages = ch->answer.first;
    channel_forget_queue(ch, ch->queue_id);
    return channel_then(ch, queue_forgotten);
}

enum status on_queue_delete(struct channel *ch, struct amqp_error *err)
{
    struct method_queue_delete *m = &ch->method.queue_delete;
    struct queue_info *queue;
    if (resolve_queue_name(ch, &m->queue, err) ||
        rights_queue(channel_rights(ch), RIGHT_CONFIGURE, m->queue, err))
        return ST_REFUSED;
    if (!catalog_queue(channel_vhost(ch), m->queue)) {
        ch->deleted_messages = 0;
        ch->awaited_version = catalog_version(channel_catalog(ch));
        return channel_then(ch, queue_forgotten);
    }
    if (channel_find_queue(ch, RIGHT_CONFIGURE, &m->queue, &queue, err) != ST_OK)
        return ST_REFUSED;
    uint8_t flags = (m->if_unused ? DELETE_IF_UNUSED : 0) | (m->if_empty ? DELETE_IF_EMPTY : 0);
    return channel_ask_queue(ch, queue, (struct op){.type = OP_DELETE, .flags = flags},
                             queue_deleted);
}
