#include "broker/admin/client_facts.h"

#include "broker/admin/stats.h"
#include "broker/amqp/channel.h"
#include "proto/table.h"

/* What one answer may cost, in endpoints looked at. */
enum { ANSWER_EFFORT = 8192, NAMING_EFFORT = 16, DESCRIBING_EFFORT = 256 };

/* `channel` is the control channel of a connection, and `consumer` nullptr unless it is one. */
struct client {
    enum client_kind kind;
    struct connection *connection;
    struct channel *channel;
    struct subscription *consumer;
};

struct client_name {
    char text[160];
};

static struct client_name connection_name(const struct connection *c)
{
    struct client_name name;
    snprintf(name.text, sizeof name.text, "%s -> %s", c->peer, c->local);
    return name;
}

static struct client_name channel_name(const struct channel *ch)
{
    struct client_name name = connection_name(ch->connection);
    size_t len = strlen(name.text);
    if (ch->number)
        snprintf(name.text + len, sizeof name.text - len, " (%u)", ch->number);
    return name;
}

static bool is_consuming(const struct subscription *s)
{
    return s->state == SUBSCRIPTION_ACTIVE;
}

static bool find_client(struct endpoint *e, struct client *out)
{
    struct client c = {};
    if (e && e->ops == &SUBSCRIPTION_OPS) {
        c.consumer = CONTAINER_OF(e, struct subscription, endpoint);
        c.channel = c.consumer->channel;
    } else if (e && e->ops == &CHANNEL_OPS) {
        c.channel = CONTAINER_OF(e, struct channel, endpoint);
    } else {
        return false;
    }
    c.connection = c.channel->connection;
    c.kind = c.consumer ? KIND_CONSUMER : c.channel->number ? KIND_CHANNEL : KIND_CONNECTION;
    *out = c;
    return c.connection->state == CONNECTION_RUNNING && !c.connection->is_agent &&
           c.channel->state == CHANNEL_RUNNING && (!c.consumer || is_consuming(c.consumer));
}

struct choice {
    enum client_kind kind;
    struct bytes user, vhost, name, connection; /* nullptr stands for any. */
    uint64_t queue;
};

static uint64_t number_in(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static struct choice read_choice(const json_t *question)
{
    return (struct choice){(enum client_kind)number_in(question, "kind"),
                           bytes_of_json(json_object_get(question, "user")),
                           bytes_of_json(json_object_get(question, "vhost")),
                           bytes_of_json(json_object_get(question, "name")),
                           bytes_of_json(json_object_get(question, "connection")),
                           number_in(question, "queue")};
}

static bool is_chosen(const struct choice *choice, const struct client *c)
{
    return c->kind == choice->kind &&
           (!choice->user.ptr || bytes_equal(choice->user, c->connection->user_name)) &&
           (!choice->vhost.ptr || bytes_equal(choice->vhost, c->connection->vhost_name)) &&
           (!choice->queue || (c->consumer && c->consumer->queue_id == choice->queue)) &&
           (!choice->name.ptr || bytes_is(choice->name, channel_name(c->channel).text)) &&
           (!choice->connection.ptr ||
            bytes_is(choice->connection, connection_name(c->connection).text));
}

static json_t *host_of(const char *address)
{
    return json_stringn(address, (size_t)(strrchr(address, ':') - address));
}

static int port_of(const char *address)
{
    return (int)strtol(strrchr(address, ':') + 1, nullptr, 10);
}

static void add_identity(json_t *object, const struct channel *ch)
{
    const struct connection *c = ch->connection;
    json_object_update_new(object,
                           json_pack("{s:s, s:o, s:o}", "name", channel_name(ch).text, "node",
                                     json_of_text(connection_context(c)->settings->name), "user",
                                     json_of_bytes(c->user_name)));
}

static const char *state_of(const struct connection *c)
{
    for (const struct channel *ch = c->channels; ch; ch = ch->hh.next)
        if (ch->is_blocked)
            return "blocked";
    return c->server->memory.alarm || cluster_has_alarm(c->server->cluster) ? "blocking"
                                                                            : "running";
}

static json_t *describe_connection(const struct connection *c)
{
    json_t *properties = json_of_table(c->client_properties);
    json_t *object = json_pack(
        "{s:o, s:s, s:s, s:s, s:o, s:i, s:o, s:i, s:o, s:b, s:s?, s:s?, s:i, s:i, s:i, s:i, s:I, "
        "s:I, s:O*, s:o}",
        "vhost", json_of_bytes(c->vhost_name), "state", state_of(c), "type", "network", "protocol",
        c->amqp10 ? "AMQP 1-0" : dialect_name(c->dialect), "host", host_of(c->local), "port",
        port_of(c->local), "peer_host", host_of(c->peer), "peer_port", port_of(c->peer),
        "auth_mechanism", json_of_bytes(c->mechanism), "ssl", c->tls_protocol != nullptr,
        "ssl_protocol", c->tls_protocol, "ssl_cipher", c->tls_cipher, "channels", c->open_channels,
        "channel_max", c->channel_max, "frame_max", c->frame_max, "timeout", c->heartbeat_s,
        "connected_at", (json_int_t)c->opened_ms, "send_pend", (json_int_t)connection_unsent(c),
        "user_provided_name", json_object_get(properties, "connection_name"), "client_properties",
        properties);
    add_identity(object, c->control);
    struct stats octets = {};
    stats_add_meter(&octets, c->octets, connection_context(c)->now_ms);
    stats_show(object, "recv_oct", &octets, OCTETS_RECEIVED);
    stats_show(object, "send_oct", &octets, OCTETS_SENT);
    return object;
}

static json_t *describe_channel(const struct channel *ch)
{
    const struct connection *c = ch->connection;
    struct stats stats = {};
    stats_add_meter(&stats, ch->meter, channel_context(ch)->now_ms);
    json_t *object = json_pack(
        "{s:o, s:i, s:s, s:b, s:b, s:i, s:i, s:i, s:I, s:I, s:I, s:o, s:{s:s, s:o, s:i}}", "vhost",
        json_of_bytes(c->vhost_name), "number", ch->number, "state",
        ch->is_blocked || (ch->throttle && !link_has_room(ch->throttle)) ? "flow" : "running",
        "confirm", ch->mode == MODE_CONFIRM, "transactional", ch->mode == MODE_TRANSACTION,
        "consumer_count", HASH_CNT(by_tag, ch->subscribed), "prefetch_count", ch->prefetch,
        "global_prefetch_count", ch->shared_prefetch, "messages_unacknowledged",
        (json_int_t)ch->unacked.count, "messages_unconfirmed",
        (json_int_t)(confirms_next_tag(&ch->confirms) - ch->confirms.first_tag), "acks_uncommitted",
        (json_int_t)arrlenu(ch->transaction.settled), "message_stats",
        json_of_message_stats(&stats, CHANNEL_COUNTS), "connection_details", "name",
        connection_name(c).text, "peer_host", host_of(c->peer), "peer_port", port_of(c->peer));
    add_identity(object, ch);
    return object;
}

static json_t *describe_consumer(const struct subscription *s)
{
    const struct channel *ch = s->channel;
    const struct connection *c = ch->connection;
    const struct queue_info *queue = catalog_queue_by_id(channel_catalog(ch), s->queue_id);
    if (!queue)
        return nullptr;
    json_t *details =
        json_pack("{s:s, s:i, s:o, s:i}", "connection_name", connection_name(c).text, "number",
                  ch->number, "peer_host", host_of(c->peer), "peer_port", port_of(c->peer));
    add_identity(details, ch);
    return json_pack("{s:o, s:b, s:b, s:i, s:o, s:b, s:s, s:o, s:{s:o, s:o}}", "consumer_tag",
                     json_of_bytes(s->tag), "ack_required", !s->no_ack, "exclusive",
                     s->is_exclusive, "prefetch_count", s->prefetch, "arguments",
                     json_of_table(s->arguments), "active", true, "activity_status", "up",
                     "channel_details", details, "queue", "name",
                     json_of_bytes(queue->destination.name), "vhost", json_of_bytes(c->vhost_name));
}

/* Returns its effort. */
typedef int visit_fn(const struct client *c, const json_t *question, json_t *items);

static int add_description(const struct client *c, const json_t *question, json_t *items)
{
    json_int_t id = (json_int_t)(c->consumer ? c->consumer->endpoint.id : c->channel->endpoint.id);
    if (!json_is_true(json_object_get(question, "whole"))) {
        json_array_append_new(items,
                              json_pack("[I, o, s]", id, json_of_bytes(c->connection->vhost_name),
                                        channel_name(c->channel).text));
        return NAMING_EFFORT;
    }
    json_t *object = c->consumer               ? describe_consumer(c->consumer)
                     : c->kind == KIND_CHANNEL ? describe_channel(c->channel)
                                               : describe_connection(c->connection);
    json_object_set_new(object, "id", json_integer(id));
    json_array_append_new(items, object);
    return DESCRIBING_EFFORT;
}

/* Endpoints are kept in the order of their ids. */
static struct endpoint *endpoint_from(const struct context *ctx, uint64_t id)
{
    struct endpoint *e = endpoint_find(ctx, id);
    if (!e)
        for (e = ctx->endpoints; e && e->id < id;)
            e = e->hh.next;
    return e;
}

static json_t *visit(const struct respondent *node, const json_t *question, visit_fn *fn)
{
    struct choice choice = read_choice(question);
    const json_t *ids = json_object_get(question, "ids");
    json_t *items = json_array();
    uint64_t from = number_in(question, "from");
    struct endpoint *next = ids ? nullptr : endpoint_from(node->ctx, from);
    for (int effort = 0; ids ? from < json_array_size(ids) : next != nullptr; effort++) {
        if (effort >= ANSWER_EFFORT)
            return json_pack("{s:o, s:I}", "items", items, "next",
                             (json_int_t)(ids ? from : next->id));
        struct endpoint *e =
            ids ? endpoint_find(node->ctx,
                                (uint64_t)json_integer_value(json_array_get(ids, from++)))
                : next;
        next = ids ? nullptr : next->hh.next;
        struct client c;
        if (!find_client(e, &c))
            continue;
        effort += choice.name.ptr || choice.connection.ptr ? 2 : 0;
        if (is_chosen(&choice, &c))
            effort += fn(&c, question, items);
    }
    return json_pack("{s:o}", "items", items);
}

static json_t *answer_clients(const struct respondent *node, const json_t *question)
{
    return visit(node, question, add_description);
}

static int close_connection(const struct client *c, const json_t *question, json_t *items)
{
    struct amqp_error err;
    amqp_error_set(&err, AMQP_CONNECTION_FORCED, "%.*s",
                   BYTES_FORMAT(bytes_of_json(json_object_get(question, "reason"))));
    connection_fail(c->connection, &err, 0);
    context_stay_awake(connection_context(c->connection));
    json_array_append_new(items, json_true());
    return DESCRIBING_EFFORT;
}

static json_t *answer_close(const struct respondent *node, const json_t *question)
{
    return visit(node, question, close_connection);
}

const struct topic CLIENTS_TOPIC = {"clients", answer_clients};
const struct topic CLOSE_TOPIC = {"close", answer_close};
