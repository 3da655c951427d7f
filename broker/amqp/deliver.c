/* Writing deliveries to the client. */
#include "broker/amqp/counting.h"
#include "proto/table.h"

static struct bytes rewrite_headers(const struct connection *c, const struct message *message,
                                    const char *header, uint64_t value)
{
    struct properties properties = properties_load(message->properties);
    struct server *server = c->server;
    struct writer *headers = &server->headers;
    struct field field;
    headers->len = 0;
    for (struct bytes rest = properties.headers; table_next(&rest, &field);)
        if (!bytes_is(field.name, "BCC") && !(header && bytes_is(field.name, header)))
            table_write_field(headers, &field);
    if (header)
        table_write_int64(headers, header, (int64_t)value);
    if (headers->len == 0 && !message->has_copies)
        return message->properties;
    if (c->dialect != DIALECT_0_9_1) {
        server->translated.len = 0;
        dialect_narrow_table(&server->translated, writer_bytes(headers));
        headers = &server->translated;
    }
    return properties_with_headers(&server->properties, properties, writer_bytes(headers));
}

static struct message without_sections(struct writer *w, struct message message)
{
    struct properties properties = properties_load(message.properties);
    properties.flags &= ~PROPERTY_SECTIONS;
    w->len = 0;
    properties_write(w, &properties);
    message.properties = writer_bytes(w);
    return message;
}

void deliver_content(struct channel *ch, const struct message *message, const char *header,
                     uint64_t value)
{
    struct message plain;
    if (properties_have_sections(message->properties)) {
        plain = without_sections(&channel_server(ch)->plain, *message);
        message = &plain;
    }
    struct bytes properties =
        message->has_copies || header || ch->connection->dialect != DIALECT_0_9_1
            ? rewrite_headers(ch->connection, message, header, value)
            : message->properties;
    frame_write_content(channel_writer(ch), ch->number, ch->connection->frame_max, properties,
                        message->body);
    connection_count_output(ch->connection);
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
    ch->answer.second--;
    write_u32(w, (uint32_t)MIN(ch->answer.second, UINT32_MAX));
    method_end(w, start);
}

static void write_delivery(const struct subscription *s, uint64_t tag,
                           const struct delivery *delivery)
{
    struct channel *ch = s->channel;
    struct message message = message_load(delivery->message);
    if (s->is_get)
        write_get_ok(ch, tag, delivery->returns > 0, &message);
    else
        method_write_deliver(channel_writer(ch), ch->number, s->tag, tag, delivery->returns > 0,
                             message.exchange, message.routing_key);
    bool is_counted = s->counts_deliveries && delivery->returns > 0;
    if (s->stream)
        deliver_content(ch, &message, "x-stream-offset", delivery->offset);
    else
        deliver_content(ch, &message, is_counted ? "x-delivery-count" : nullptr, delivery->returns);
}

bool subscription_deliver(struct endpoint *e, const struct delivery *delivery)
{
    struct subscription *s = CONTAINER_OF(e, struct subscription, endpoint);
    struct channel *ch = s->channel;
    if (s->state == SUBSCRIPTION_OVER || s->recalling)
        return false;
    /* A repeat, or one that follows something lost on the way. The link asks for those again. */
    if (s->state == SUBSCRIPTION_STARTING ||
        (s->stream ? !stream_cursor_expects(s->stream, delivery) : delivery->number != s->received))
        return !s->paused_ms;
    if (!credit_admit(s, delivery->message.len))
        return false;

    uint64_t tag = ch->next_delivery_tag++;
    if (!ch->connection->amqp10)
        write_delivery(s, tag, delivery);
    if (s->stream)
        stream_cursor_take(s->stream, delivery);
    else
        s->received++;
    subscription_count(s, (s->is_get ? COUNT_GET : COUNT_DELIVER) + s->no_ack);
    if (delivery->returns > 0)
        subscription_count(s, COUNT_REDELIVER);
    if (s->no_ack) {
        link_settle(s->link, e->id, delivery->number, SETTLE_ACK);
        channel_used(ch, s->link);
    } else {
        uint64_t which = s->stream ? delivery->offset : delivery->number;
        ledger_append(&ch->unacked, (struct ledger_item){tag, s, which, 0});
        s->unacked++;
        ch->shared_unacked += !s->is_get;
    }
    /* This late because it may settle the delivery at once. */
    if (ch->connection->amqp10)
        amqp10_deliver(ch, tag, delivery, s->stream != nullptr);
    else if (s->is_get)
        subscription_finish_get(s);
    else if (s->no_ack || s->prefetch == 0)
        subscription_need_credit(s);
    return true;
}
