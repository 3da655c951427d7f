/* Batches from a peer: whatever passes for sound must apply. The input is tried both as operations
 * for a shard that has a queue of each kind, and as commands for the catalog. */
#include "broker/catalog/routing.h"
#include "broker/catalog/tenants.h"
#include "broker/cluster/death.h"
#include "proto/fuzz_testkit.h"
#include "proto/soundness.h"

enum { NODE = 1, CONSUMER = 9, QUEUES = 7, STREAM = QUEUES, START_MS = 1000, LATER_MS = 100 };

/* Empties `body`. */
static void apply(struct machine *m, enum command_kind kind, struct writer *body)
{
    struct writer w = {};
    struct command_header header = {
        .kind = kind, .node = NODE, .epoch = 1, .number = m->sessions[NODE].applied + 1};
    command_header_store(writer_extend(&w, COMMAND_HEADER_SIZE), &header);
    write_bytes(&w, writer_bytes(body));
    writer_free(body);
    struct span command = span_of_writer(&w);
    machine_apply(m, MAX(m->time_ms + LATER_MS, START_MS), command);
    buffer_unref(command.buffer);
}

static void apply_batch(struct machine *m, struct bytes operations)
{
    struct writer w = {};
    write_bytes(&w, operations);
    apply(m, COMMAND_BATCH, &w);
}

static void create_queues(struct machine *m)
{
    Pb__QueueSettings queues[QUEUES], *pointers[QUEUES];
    for (size_t i = 0; i < QUEUES; i++) {
        Pb__QueueSettings *q = pointers[i] = &queues[i];
        pb__queue_settings__init(q);
        q->id = i + 1;
        q->message_ttl_ms = q->expires_ms = q->max_length = q->max_bytes = q->delivery_limit = -1;
        q->dead_letters = i > 0;
    }
    queues[0].auto_delete = true;
    queues[1].max_priority = 3;
    queues[1].max_length = queues[2].max_length = queues[3].delivery_limit = 2;
    queues[2].overflow = PB__OVERFLOW__REJECT_PUBLISH;
    queues[2].single_active_consumer = true;
    queues[3].retry = PB__RETRY__ALWAYS;
    queues[3].retry_min_ms = queues[3].retry_max_ms = queues[3].consumer_timeout_ms = LATER_MS;
    queues[4].dedup_size = 2;
    queues[4].dedup_ttl_ms = queues[4].expires_ms = queues[4].message_ttl_ms = 2 * LATER_MS;
    queues[5].delays = true;
    queues[5].max_priority = UINT8_MAX;
    queues[6].is_stream = true;
    queues[6].dead_letters = false;
    queues[6].max_bytes = KIB;
    queues[6].max_age_ms = LATER_MS;

    Pb__Reconcile reconcile = PB__RECONCILE__INIT;
    reconcile.create = pointers;
    reconcile.n_create = reconcile.newest_queue = QUEUES;
    struct writer w = {};
    write_protobuf(&w, &reconcile.base);
    apply(m, COMMAND_MACHINE, &w);
}

static enum sink_result take_delivery(struct sink *, const struct delivery *delivery)
{
    INVARIANT(message_is_sound(delivery->message));
    return SINK_TAKEN;
}

/* A rewritten message goes into another batch, so it must be sound too. */
static void check_letters(struct shard *shard)
{
    struct death_buffers buffers = {};
    const struct letter *letter;
    for (uint64_t n = shard_first_letter(shard); (letter = shard_letter(shard, n)); n++) {
        struct bytes stored;
        INVARIANT(shard_letter_message(shard, letter, &stored));
        struct message message = message_load(stored);
        const Pb__QueueSettings *source = shard_letter_source(shard, letter);
        properties_load((source->delays ? death_end_delay(&message, LATER_MS, &buffers)
                                        : death_rewrite(&message, source, letter, &buffers))
                            .properties);
    }
    writer_free(&buffers.headers);
    writer_free(&buffers.properties);
}

/* Twice, so that the operations also meet what time has made of their own results. */
static void check_shard(struct bytes operations)
{
    size_t resident_bytes = 0;
    struct shard *shard = shard_new(&resident_bytes);
    struct machine *m = shard_machine(shard);
    create_queues(m);
    for (int round = 0; round < 2; round++) {
        apply_batch(m, operations);
        m->ops->read(m, &(struct stream_window){CONSUMER, round + 1, 0, UINT64_MAX});
        m->ops->feed(m, NODE, UINT64_MAX, &(struct sink){take_delivery});
        check_letters(shard);
    }
    apply(m, COMMAND_CLOSE_LINK, &(struct writer){});
    shard_free(shard);
    INVARIANT(resident_bytes == 0);
}

static void check_catalog(struct bytes commands)
{
    struct catalog *catalog = catalog_new();
    struct machine *m = catalog_machine(catalog);
    apply_batch(m, commands);

    struct writer storage = {};
    struct message message = sample_message(&storage);
    struct properties properties = properties_load(message.properties);
    const struct vhost *vhost = catalog_vhosts(catalog);
    struct exchange *exchange = vhost ? catalog_exchange(vhost, message.exchange) : nullptr;
    struct routing routing = {};
    arrput(routing.keys, message.routing_key);
    if (exchange)
        catalog_route(catalog, exchange, &properties, false, &routing);
    ARRAY_FOREACH (queue, routing.queues)
        INVARIANT(catalog_queue_by_id(catalog, (*queue)->settings.id) == *queue);
    routing_free(&routing);
    writer_free(&storage);

    apply(m, COMMAND_CLOSE_LINK, &(struct writer){});
    catalog_free(catalog);
}

static void fuzz(struct bytes input)
{
    if (operations_are_sound(input))
        check_shard(input);
    if (catalog_commands_are_sound(input, NODE))
        check_catalog(input);
}

static void seed_shard(struct seeds *seeds, uint64_t queue)
{
    struct writer w = {}, storage = {};
    struct message message = sample_message(&storage);
    for (int flags = 0; flags < 2 * PUBLISH_DELAY; flags += 5)
        store_be64(publish_write(&w, &(struct publish_traits){.flags = flags}, &message, 1), queue);
    op_write(&w, &(struct op){OP_CONSUME, 0, CONSUMER, .first = queue});
    op_write(&w, &(struct op){OP_CREDIT, 0, CONSUMER, .first = 3});
    op_write(&w, &(struct op){OP_SETTLE, queue % 4, CONSUMER, .second = 1});
    op_write(&w, &(struct op){OP_GET, 0, CONSUMER + 1, .first = queue});
    op_write(&w, &(struct op){OP_CANCEL + queue, 0, CONSUMER, .first = queue});
    INVARIANT(operations_are_sound(writer_bytes(&w)));
    seeds_add(seeds, &w);
    writer_free(&storage);
}

static void seed_stream(struct seeds *seeds)
{
    struct writer w = {}, storage = {}, packed = {};
    struct message message = sample_message(&storage);
    ProtobufCBinaryData name = pb_of_bytes(BYTES_LITERAL("n"));
    Pb__StreamRequest request = PB__STREAM_REQUEST__INIT;
    request.start = PB__STREAM_REQUEST__START__AGE;
    request.value = START_MS;
    request.name = name;
    request.filters = &name;
    request.n_filters = request.match_unfiltered = 1;
    write_protobuf(&packed, &request.base);
    op_write(&w, &(struct op){OP_RESTORE_POSITION, .first = STREAM, .second = 510});
    for (uint64_t reader = CONSUMER - 1; reader <= CONSUMER + 1; reader++) {
        struct publish_traits traits = {.flags = PUBLISH_RESTORED, .past.due_ms = reader % 2};
        store_be64(publish_write(&w, &traits, &message, 1), STREAM);
        op_write(&w, &(struct op){OP_READ, 0, reader, STREAM, .targets = writer_bytes(&packed)});
    }
    op_write(&w, &(struct op){OP_POSITION, .first = STREAM, .second = 1, .third = 511});
    op_write(&w, &(struct op){OP_CANCEL, .subject = CONSUMER - 1});
    INVARIANT(operations_are_sound(writer_bytes(&w)));
    seeds_add(seeds, &w);
    writer_free(&storage);
    writer_free(&packed);
}

static void write_command(struct writer *w, const Pb__Command *command)
{
    write_u32(w, (uint32_t)pb__command__get_packed_size(command));
    write_protobuf(w, &command->base);
}

static void seed_tenants(struct seeds *seeds)
{
    struct writer w = {};
    Pb__VhostDefinition vhost = PB__VHOST_DEFINITION__INIT;
    Pb__UserDefinition user = PB__USER_DEFINITION__INIT;
    Pb__LimitDefinition limit = PB__LIMIT_DEFINITION__INIT;
    Pb__QueueDefinition queue = PB__QUEUE_DEFINITION__INIT;
    Pb__PasswordHash hash = PB__PASSWORD_HASH__INIT;
    Pb__Seed seed = PB__SEED__INIT;
    Pb__PermissionDefinition all = permission_for_all(BYTES_LITERAL("u"), BYTES_LITERAL("v"));
    vhost.name = limit.vhost = queue.vhost = queue.name = all.vhost;
    user.name = seed.user = hash.salt = all.user;
    user.password = seed.password = &hash;
    limit.name = pb_of_bytes(BYTES_LITERAL(LIMIT_QUEUES));
    limit.value = 1;
    Pb__Definition *items[] = {DEFINITION(VHOST, vhost, &vhost),
                               DEFINITION(USER, user, &user),
                               DEFINITION(PERMISSION, permission, &all),
                               DEFINITION(TOPIC_PERMISSION, topic_permission, &all),
                               DEFINITION(LIMIT, limit, &limit),
                               DEFINITION(QUEUE, queue, &queue)};
    Pb__Definitions together = PB__DEFINITIONS__INIT;
    together.items = items;
    together.n_items = ARRAY_LEN(items);
    for (size_t i = 0; i < 2; i++) {
        write_command(&w, COMMAND(DECLARE_ALL, declare_all, &together));
        write_command(&w, COMMAND(SEED, seed, &seed));
        write_command(&w, COMMAND(REMOVE, remove, items[i]));
    }
    INVARIANT(catalog_commands_are_sound(writer_bytes(&w), NODE));
    seeds_add(seeds, &w);
}

static void seed_catalog(struct seeds *seeds, const char *type)
{
    struct writer w = {}, arguments = {};
    table_write_string(&arguments, "x-delayed-type", BYTES_LITERAL("topic"));
    table_write_string(&arguments, "x-dead-letter-exchange", BYTES_LITERAL("e"));
    table_write_string(&arguments, "x-match", BYTES_LITERAL("any"));
    table_write_int64(&arguments, "x-max-priority", 3);
    table_write_bool(&arguments, "flag", true);
    Pb__ExchangeDefinition exchange = PB__EXCHANGE_DEFINITION__INIT;
    Pb__QueueDefinition queue = PB__QUEUE_DEFINITION__INIT;
    Pb__BindingDefinition binding = PB__BINDING_DEFINITION__INIT;
    exchange.name = binding.source = pb_of_bytes(BYTES_LITERAL("e"));
    exchange.type = pb_of_bytes(bytes_of_string(type));
    queue.name = binding.destination = pb_of_bytes(BYTES_LITERAL("q"));
    queue.owner_node = queue.owner_connection = NODE;
    binding.key = pb_of_bytes(bytes_of_string(strstr(type, "hash") ? "2" : "*.#"));
    exchange.arguments = queue.arguments = binding.arguments =
        pb_of_bytes(writer_bytes(&arguments));
    write_command(&w, COMMAND(DECLARE, declare, DEFINITION(EXCHANGE, exchange, &exchange)));
    write_command(&w, COMMAND(DECLARE, declare, DEFINITION(QUEUE, queue, &queue)));
    write_command(&w, COMMAND(DECLARE, declare, DEFINITION(BINDING, binding, &binding)));
    INVARIANT(catalog_commands_are_sound(writer_bytes(&w), NODE));
    seeds_add(seeds, &w);
    writer_free(&arguments);
}

static void make_seeds(struct seeds *seeds)
{
    const char *const types[] = {
        "direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message"};
    for (uint64_t queue = 1; queue <= QUEUES; queue++)
        seed_shard(seeds, queue);
    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        seed_catalog(seeds, types[i]);
    seed_stream(seeds);
    seed_tenants(seeds);
}
