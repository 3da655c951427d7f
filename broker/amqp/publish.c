/* Taking in a published message, and sending it on its way. */
#include "broker/amqp/counting.h"

enum { MAX_KEPT_BODY_BYTES = MIB, MAX_UNCOUNTED_BYTES = KIB, MAX_ROOM_PER_BYTE = 8 };

static bool has_alarm(const struct server *s)
{
    return s->memory.alarm || cluster_has_alarm(s->cluster);
}

static bool wait_for_alarm(struct channel *ch)
{
    struct connection *c = ch->connection;
    if (!has_alarm(c->server))
        return false;
    /* What it has begun frees its memory only by ending, and the end is behind this frame. */
    bool on_disk = cluster_has_alarm(c->server->cluster);
    if (!on_disk && c->unfinished_bytes > 0)
        return false;
    if (c->hears_blocked && !c->told_blocked) {
        struct writer *w = connection_writer(c);
        size_t start = method_begin(w, 0, CONNECTION_BLOCKED);
        write_short_string(w, bytes_of_string(on_disk ? "low on disk" : "low on memory"));
        method_end(w, start);
        c->told_blocked = true;
    }
    ch->is_blocked = true;
    return true;
}

void publish_announce_unblocked(struct connection *c)
{
    if (c->told_blocked && c->state == CONNECTION_RUNNING && !has_alarm(c->server)) {
        c->told_blocked = false;
        method_write_empty(connection_writer(c), 0, CONNECTION_UNBLOCKED);
    }
}

enum status publish_begin(struct channel *ch, const struct method_publish *m,
                          struct amqp_error *err)
{
    if (m->immediate)
        return amqp_refuse(err, AMQP_NOT_IMPLEMENTED, "immediate=true");
    if (wait_for_alarm(ch) || !cluster_can_route(channel_cluster(ch)) ||
        (ch->throttle && !link_has_room(ch->throttle)))
        return ST_AGAIN;
    struct incoming *in = &ch->incoming;
    in->state = CONTENT_HEADER_DUE;
    in->mandatory = m->mandatory;
    in->exchange_len = (uint8_t)m->exchange.len;
    in->key_len = (uint8_t)m->routing_key.len;
    in->bytes.len = 0;
    bytes_store(
        bytes_store(writer_extend(&in->bytes, m->exchange.len + m->routing_key.len), m->exchange),
        m->routing_key);
    return ST_OK;
}

static void send_back(struct channel *ch, const struct message *message)
{
    channel_count(ch, COUNT_RETURN_UNROUTABLE, 1);
    if (ch->connection->amqp10) {
        amqp10_return(ch);
        return;
    }
    struct writer *w = channel_writer(ch);
    size_t start = method_begin(w, ch->number, BASIC_RETURN);
    write_u16(w, AMQP_NO_ROUTE);
    write_short_string(w, BYTES_LITERAL("NO_ROUTE"));
    write_short_string(w, message->exchange);
    write_short_string(w, message->routing_key);
    method_end(w, start);
    deliver_content(ch, message, nullptr, 0);
}

static void note_link(void *channel, struct link *link)
{
    channel_used(channel, link);
}

static void route(struct dispatch *d, struct catalog *catalog, struct exchange *exchange,
                  bool mandatory)
{
    /* A delayed message is routed when it is due. For `mandatory`, the bindings of now decide. */
    if (mandatory && d->traits.delay_ms) {
        catalog_route(catalog, exchange, &d->properties, false, &d->routing);
        if (arrlenu(d->routing.queues) == 0)
            return;
    }
    dispatch_route(d, catalog, exchange);
}

/* A channel that sends little does not wait behind those that have filled the link. */
static bool may_overtake(struct channel *ch, const struct dispatch *d)
{
    enum { PERIOD_MS = 10, BYTES_PER_PERIOD = 16 * KIB, BYTES_AROUND_BODY = 128 };
    uint32_t period = (uint32_t)(channel_context(ch)->now_ms / PERIOD_MS);
    size_t bytes = (ch->overtaking_period == period ? ch->overtaking_bytes : 0) +
                   d->message.body.len + BYTES_AROUND_BODY;
    ch->overtaking_period = period;
    ch->overtaking_bytes = (uint32_t)MIN(bytes, BYTES_PER_PERIOD);
    return bytes < BYTES_PER_PERIOD && link_has_reserve(d->full);
}

void publish_send(struct channel *ch, bool mandatory)
{
    struct dispatch *d = &channel_server(ch)->dispatch;
    struct receipt receipt = {ch->mode == MODE_PLAIN ? 0 : ch->endpoint.id,
                              confirms_next_tag(&ch->confirms)};
    count_publish(ch, d->routing.queues, d->message.body.len);
    uint32_t shards = dispatch_send(d, channel_cluster(ch), receipt, note_link, ch);
    ch->throttle = d->full && !may_overtake(ch, d) ? d->full : nullptr;
    if (shards == 0 && d->message.exchange.len == 0 &&
        direct_reply_is_address(d->message.routing_key))
        direct_reply_send(ch, d->message.routing_key, &d->message);
    else if (shards == 0 && mandatory)
        send_back(ch, &d->message);
    else if (shards == 0)
        channel_count(ch, COUNT_DROP_UNROUTABLE, 1);
    if (ch->mode == MODE_CONFIRM)
        confirms_add(ch, shards);
}

static enum status accept_message(struct channel *ch, struct bytes body, struct amqp_error *err)
{
    const struct incoming *in = &ch->incoming;
    struct dispatch *d = &channel_server(ch)->dispatch;
    struct reader head = {.rest = writer_bytes(&in->bytes)};
    d->message = (struct message){.exchange = read_bytes(&head, in->exchange_len), .body = body};
    d->message.routing_key = read_bytes(&head, in->key_len);
    d->message.properties = read_bytes(&head, in->properties_len);

    struct exchange *exchange;
    if (dispatch_read(d, true, err) ||
        rights_publish(channel_rights(ch), &d->message, &d->properties, d->routing.keys, &exchange,
                       err))
        return ST_REFUSED;
    if (bytes_is(d->properties.reply_to, REPLY_QUEUE) && direct_reply_address(ch, d, err) != ST_OK)
        return ST_REFUSED;
    route(d, channel_catalog(ch), exchange, in->mandatory);
    count_routing(ch, exchange, arrlenu(d->routing.queues));
    if (ch->mode == MODE_TRANSACTION)
        return transaction_add(ch, d, in->mandatory, err);
    publish_send(ch, in->mandatory);
    return ST_OK;
}

static enum status finish(struct channel *ch, struct bytes body, struct amqp_error *err)
{
    enum status status = accept_message(ch, body, err);
    ch->connection->last_read.publishes++;
    ch->incoming.state = CONTENT_NONE;
    ch->incoming.bytes.len = 0;
    if (ch->incoming.bytes.capacity > MAX_KEPT_BODY_BYTES)
        spares_keep(channel_context(ch)->spares, &ch->incoming.bytes);
    if (status == ST_OK && (ch->unfinished_bytes > 0 || ch->mode == MODE_TRANSACTION))
        return channel_admit_unfinished(ch, err);
    return status;
}

static enum status take_header(struct channel *ch, const struct frame *frame,
                               struct amqp_error *err)
{
    struct content_header header;
    if (frame->type != FRAME_HEADER)
        return amqp_refuse(err, AMQP_UNEXPECTED_FRAME,
                           "expected content header for class 60, got non content header frame "
                           "instead");
    if (frame_parse_content_header(frame->payload, &header, err) != ST_OK)
        return ST_REFUSED;
    if (header.class_id != CONTENT_CLASS_BASIC)
        return amqp_refuse(err, AMQP_UNEXPECTED_FRAME,
                           "expected content header for class 60, got one for class %u instead",
                           header.class_id);
    if (properties_have_sections(header.properties) && !ch->connection->amqp10)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "unknown property flags in 0x%04x",
                           load_be16(header.properties.ptr));
    uint64_t max_size = channel_context(ch)->settings->max_message_bytes;
    if (header.body_size > max_size)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "message size %" PRIu64 " is larger than configured max size %" PRIu64,
                           header.body_size, max_size);
    struct incoming *in = &ch->incoming;
    in->state = CONTENT_BODY_DUE;
    in->body_size = header.body_size;
    in->properties_len = header.properties.len;
    write_bytes(&in->bytes, header.properties);
    if (header.body_size == 0)
        return finish(ch, (struct bytes){}, err);
    return header.properties.len > MAX_UNCOUNTED_BYTES ? channel_admit_unfinished(ch, err) : ST_OK;
}

enum status publish_content(struct channel *ch, const struct frame *frame, struct amqp_error *err)
{
    struct incoming *in = &ch->incoming;
    if (in->state == CONTENT_HEADER_DUE)
        return take_header(ch, frame, err);
    if (frame->type != FRAME_BODY)
        return amqp_refuse(err, AMQP_UNEXPECTED_FRAME,
                           "expected content body, got non content body frame instead");
    size_t body_at = in->exchange_len + in->key_len + in->properties_len;
    size_t gathered = in->bytes.len - body_at;
    if (frame->payload.len > in->body_size - gathered)
        return amqp_refuse(err, AMQP_UNEXPECTED_FRAME,
                           "expected content body of %" PRIu64 " bytes, got a longer one",
                           in->body_size);
    if (frame->payload.len == in->body_size)
        return finish(ch, frame->payload, err);
    /* Not on the client's word alone, as only what has come is counted against it. */
    if (gathered + frame->payload.len >= in->body_size / MAX_ROOM_PER_BYTE)
        spares_reserve(channel_context(ch)->spares, &in->bytes, in->body_size - gathered);
    writer_reserve_within(&in->bytes, frame->payload.len, body_at + in->body_size);
    write_bytes(&in->bytes, frame->payload);
    if (in->bytes.len - body_at < in->body_size)
        return channel_admit_unfinished(ch, err);
    return finish(ch, bytes_from(writer_bytes(&in->bytes), body_at), err);
}
