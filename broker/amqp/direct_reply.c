/* Direct reply-to. An address names a channel's endpoint, and carries a token so that it cannot be
 * guessed and does not outlive its consumer. */
#include "broker/amqp/channel.h"

#include <openssl/rand.h>

#define ADDRESS_PREFIX REPLY_QUEUE "."

enum {
    QUESTION_TIMEOUT_MS = 2000,
    MAX_UNSENT_BYTES = 64 * MIB, /* Replies to a client that does not read are then dropped. */
};

bool direct_reply_is_address(struct bytes name)
{
    return bytes_has_prefix(name, BYTES_LITERAL(ADDRESS_PREFIX));
}

/* What is not one of our addresses yields one that leads nowhere. */
static struct reply_address parse_address(const struct channel *ch, struct bytes name)
{
    char text[UINT8_MAX + 1], *dot;
    snprintf(text, sizeof text, "%.*s", BYTES_FORMAT(bytes_from(name, strlen(ADDRESS_PREFIX))));
    struct reply_address address = {.endpoint = strtoull(text, &dot, 16),
                                    .vhost = ch->connection->vhost_id};
    address.token = *dot == '.' ? strtoull(dot + 1, nullptr, 16) : 0;
    return address;
}

enum status direct_reply_consume(struct channel *ch, struct bytes tag, struct amqp_error *err)
{
    if (!ch->method.consume.no_ack)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "reply consumer cannot acknowledge; consume with no-ack");
    if (ch->reply_token)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "reply consumer already set");
    bytes_free(ch->reply_tag);
    ch->reply_tag = bytes_copy(tag);
    INVARIANT(RAND_bytes((unsigned char *)&ch->reply_token, sizeof ch->reply_token) == 1);
    ch->reply_token |= 1;
    channel_write_tag(ch, BASIC_CONSUME_OK, tag, ch->method.consume.no_wait);
    return ST_OK;
}

void direct_reply_cancel(struct channel *ch, struct bytes tag)
{
    if (bytes_equal(tag, ch->reply_tag))
        ch->reply_token = 0;
}

static enum status question_answered(struct channel *ch, struct amqp_error *err)
{
    if (ch->answer.kind == PB__EVENT_KIND__PRESENT)
        return channel_declare_ok(ch, 0, 1);
    return amqp_refuse(err, AMQP_NOT_FOUND, "no queue '%.*s' in vhost '%.*s'",
                       BYTES_FORMAT(ch->method.queue_declare.queue), VHOST_OF(ch));
}

enum status direct_reply_declare(struct channel *ch, struct amqp_error *)
{
    struct bytes name = ch->method.queue_declare.queue;
    if (!direct_reply_is_address(name))
        return channel_declare_ok(ch, 0, 1);
    struct reply_address address = parse_address(ch, name);
    ch->awaited++;
    ch->give_up_ms = channel_context(ch)->now_ms + QUESTION_TIMEOUT_MS;
    cluster_ask_reply_consumer(channel_cluster(ch), address, ch->endpoint.id);
    return channel_then(ch, question_answered);
}

enum status direct_reply_address(struct channel *ch, struct dispatch *d, struct amqp_error *err)
{
    if (!ch->reply_token)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "fast reply consumer does not exist; consume from " REPLY_QUEUE
                           " on this channel first");
    char address[64];
    snprintf(address, sizeof address, ADDRESS_PREFIX "%" PRIx64 ".%" PRIx64, ch->endpoint.id,
             ch->reply_token);
    struct properties properties = d->properties;
    struct writer *w = &channel_server(ch)->addressed;
    properties.reply_to = bytes_of_string(address);
    w->len = 0;
    properties_write(w, &properties);
    d->message.properties = writer_bytes(w);
    return ST_OK;
}

void direct_reply_send(struct channel *ch, struct bytes name, const struct message *message)
{
    struct reply_address address = parse_address(ch, name);
    struct writer stored = {};
    message_store(writer_extend(&stored, message_size(message)), message);
    cluster_send_reply(channel_cluster(ch), address, writer_bytes(&stored));
    writer_free(&stored);
}

bool direct_reply_take(struct endpoint *e, struct reply_address address, const struct bytes *stored)
{
    struct channel *ch = CONTAINER_OF(e, struct channel, endpoint);
    if (!ch->reply_token || address.token != ch->reply_token ||
        address.vhost != ch->connection->vhost_id)
        return false;
    if (stored && connection_unsent(ch->connection) < MAX_UNSENT_BYTES) {
        struct message message = message_load(*stored);
        method_write_deliver(channel_writer(ch), ch->number, ch->reply_tag, ch->next_delivery_tag++,
                             false, message.exchange, message.routing_key);
        deliver_content(ch, &message, nullptr, 0);
    }
    return true;
}
