/* Deliveries to the client, and the credit that allows them.
 *
 * A consumer's own prefetch is enforced by its credit alone. What several consumers share (the
 * channel's prefetch, channel.flow, the socket) is enforced here: a delivery is turned down, stays
 * with its consumer in the shard, and is asked for again when there is room. */
#include "broker/amqp/channel.h"
#include "proto/table.h"

enum {
    UNLIMITED_WINDOW = 4096,
    /* A leader on another node has sent more by the time that it hears of a pause. */
    REMOTE_OUTPUT_FULL_BYTES = 8 * MIB,
    /* What a channel has no room for goes back to its queue after this, for other consumers. */
    HOLD_BACK_MS = 50,
};

enum status on_qos(struct channel *ch, struct amqp_error *err)
{
    const struct method_qos *m = &ch->method.qos;
    if (m->prefetch_size != 0)
        return amqp_refuse(err, AMQP_NOT_IMPLEMENTED,
                           "prefetch_size!=0 (%" PRIu32 "); use prefetch_count", m->prefetch_size);
    if (m->global || ch->connection->qos_is_channel_wide)
        ch->shared_prefetch = m->prefetch_count;
    else
        ch->prefetch = m->prefetch_count;
    ch->room_grew = true;
    channel_attend(ch);
    return channel_reply(ch, BASIC_QOS_OK, false);
}

enum status on_flow(struct channel *ch, struct amqp_error *err)
{
    (void)err;
    ch->flow_stopped = !ch->method.flow.active;
    ch->room_grew = true;
    channel_attend(ch);
    store_be8(method_extend(channel_writer(ch), ch->number, CHANNEL_FLOW_OK, 1), !ch->flow_stopped);
    return ST_OK;
}

/* How many more deliveries the channel allows this consumer. */
static uint32_t channel_room(const struct subscription *s)
{
    const struct channel *ch = s->channel;
    if (ch->flow_stopped)
        return 0;
    if (s->no_ack || ch->shared_prefetch == 0)
        return UINT16_MAX;
    return ch->shared_prefetch - MIN(ch->shared_prefetch, ch->shared_unacked);
}

static bool socket_is_full(const struct subscription *s)
{
    const struct connection *c = s->channel->connection;
    size_t unsent = connection_unsent(c);
    return c->state != CONNECTION_RUNNING ||
           (unsent >= OUTPUT_FULL_BYTES &&
            (unsent >= REMOTE_OUTPUT_FULL_BYTES || link_is_fed_locally(s->link)));
}

static struct bytes rewrite_headers(struct server *server, const struct message *message,
                                    uint32_t count)
{
    struct properties properties;
    INVARIANT(properties_parse(message->properties, &properties, &(struct amqp_error){0}) == ST_OK);
    struct writer *headers = &server->headers;
    struct field field;
    headers->len = 0;
    for (struct bytes rest = properties.headers; table_next(&rest, &field);)
        if (!bytes_is(field.name, "BCC") && !(count && bytes_is(field.name, "x-delivery-count")))
            table_write_field(headers, &field);
    if (count)
        table_write_int64(headers, "x-delivery-count", count);
    properties.flags |= PROPERTY_HEADERS;
    properties.headers = writer_bytes(headers);
    server->properties.len = 0;
    properties_write(&server->properties, &properties);
    return writer_bytes(&server->properties);
}

void deliver_content(struct channel *ch, const struct message *message, uint32_t count)
{
    struct bytes properties = message->has_copies || count
                                  ? rewrite_headers(channel_server(ch), message, count)
                                  : message->properties;
    frame_write_content(channel_writer(ch), ch->number, ch->connection->frame_max, properties,
                        message->body);
}

static void write_get_ok(struct channel *ch, uint64_t tag, bool redelivered,
                         const struct message *message)
{
    struct writer *w = channel_writer(ch);
    size_t start = method_begin(w, ch->number, BASIC_GET_OK);
    write_u64(w, tag);
    write_u8(w, redelivered);
    write_short_string(w, message->exchange);
    write_short_string(w, message->routing_key);
    write_u32(w, (uint32_t)MIN(ch->answer.second, UINT32_MAX));
    method_end(w, start);
}

static void pause_subscription(struct subscription *s)
{
    struct channel *ch = s->channel;
    ch->connection->has_paused |= socket_is_full(s);
    if (s->paused_ms)
        return;
    s->paused_ms = channel_context(ch)->now_ms;
    TAILQ_INSERT_TAIL(&ch->paused, s, paused_entry);
}

bool subscription_deliver(struct endpoint *e, const struct delivery *delivery)
{
    struct subscription *s = CONTAINER_OF(e, struct subscription, endpoint);
    struct channel *ch = s->channel;
    if (s->state == SUBSCRIPTION_OVER || s->recalling)
        return false;
    /* A repeat, or one sent before its feed heard where to go on from. */
    if (delivery->number != s->received)
        return !s->paused_ms;
    if (!s->is_get && (s->paused_ms || channel_room(s) == 0 || socket_is_full(s))) {
        pause_subscription(s);
        return false;
    }

    struct message message = message_load(delivery->message);
    uint64_t tag = ch->next_delivery_tag++;
    if (s->is_get)
        write_get_ok(ch, tag, delivery->returns > 0, &message);
    else
        method_write_deliver(channel_writer(ch), ch->number, s->tag, tag, delivery->returns > 0,
                             message.exchange, message.routing_key);
    deliver_content(ch, &message, s->counts_deliveries ? delivery->returns : 0);
    s->received++;
    if (s->no_ack) {
        link_settle(s->link, e->id, delivery->number, SETTLE_ACK);
        channel_used(ch, s->link);
    } else {
        ledger_append(&ch->unacked, (struct ledger_item){tag, s, delivery->number, 0});
        s->unacked++;
        ch->shared_unacked += !s->is_get;
    }
    if (s->is_get)
        subscription_finish_get(s);
    else if (s->no_ack || s->prefetch == 0)
        subscription_need_credit(s);
    return true;
}

void subscription_need_credit(struct subscription *s)
{
    if (!s->needs_credit) {
        s->needs_credit = true;
        TAILQ_INSERT_TAIL(&s->channel->needing_credit, s, credit_entry);
        channel_attend(s->channel);
    }
}

static void unpause(struct subscription *s)
{
    if (s->paused_ms)
        TAILQ_REMOVE(&s->channel->paused, s, paused_entry);
    s->paused_ms = 0;
}

void subscription_unlist(struct subscription *s)
{
    unpause(s);
    if (s->needs_credit)
        TAILQ_REMOVE(&s->channel->needing_credit, s, credit_entry);
    s->needs_credit = false;
}

void subscription_recall(struct subscription *s)
{
    unpause(s);
    s->recalling = true;
    s->credit = 0;
    channel_send(s->channel, s->link,
                 &(struct op){.type = OP_RECALL, .subject = s->endpoint.id, .first = s->received});
}

static void grant_credit(struct subscription *s)
{
    if (s->state > SUBSCRIPTION_ACTIVE || s->recalling)
        return;
    bool limited = !s->no_ack && s->prefetch != 0;
    uint64_t window = MIN(limited ? s->prefetch - s->unacked : UNLIMITED_WINDOW, channel_room(s));
    uint64_t credit = s->received + window;
    /* A wide window need not be topped up for every message. */
    uint64_t step = window == UNLIMITED_WINDOW && !limited ? UNLIMITED_WINDOW / 8 : 1;
    if (window > 0 && credit >= s->credit + step) {
        s->credit = credit;
        link_send(s->link,
                  &(struct op){.type = OP_CREDIT, .subject = s->endpoint.id, .first = credit});
    }
}

static void resume_paused(struct channel *ch)
{
    /* The first to be fed takes all the room there is, so they take turns at being first. */
    struct subscription *s = TAILQ_FIRST(&ch->paused), *next;
    TAILQ_REMOVE(&ch->paused, s, paused_entry);
    TAILQ_INSERT_TAIL(&ch->paused, s, paused_entry);
    for (s = TAILQ_FIRST(&ch->paused); s; s = next) {
        next = TAILQ_NEXT(s, paused_entry);
        ch->connection->has_paused |= socket_is_full(s);
        if (channel_room(s) > 0 && !socket_is_full(s)) {
            unpause(s);
            link_want(s->link, s->endpoint.id, s->received);
        }
    }
}

void deliveries_advance(struct channel *ch)
{
    struct subscription *s;
    if (!TAILQ_EMPTY(&ch->paused))
        resume_paused(ch);
    if (ch->room_grew && (s = TAILQ_FIRST(&ch->subscriptions))) {
        TAILQ_REMOVE(&ch->subscriptions, s, entry);
        TAILQ_INSERT_TAIL(&ch->subscriptions, s, entry);
        TAILQ_FOREACH (s, &ch->subscriptions, entry)
            grant_credit(s);
    }
    ch->room_grew = false;
    TAILQ_FOREACH (s, &ch->needing_credit, credit_entry) {
        s->needs_credit = false;
        grant_credit(s);
    }
    TAILQ_INIT(&ch->needing_credit);
}

void deliveries_tick(struct channel *ch)
{
    for (struct subscription *s = TAILQ_FIRST(&ch->paused), *next; s; s = next) {
        next = TAILQ_NEXT(s, paused_entry);
        if (s->state == SUBSCRIPTION_ACTIVE && channel_room(s) == 0 &&
            channel_context(ch)->now_ms >= s->paused_ms + HOLD_BACK_MS)
            subscription_recall(s);
    }
}
