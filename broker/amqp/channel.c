/* A channel's life, and the order in which it handles its frames. */
#include "broker/amqp/counting.h"
#include "broker/logger.h"

struct channel *channel_new(struct connection *c, uint16_t number)
{
    struct channel *ch = NEW(struct channel);
    ch->connection = c;
    ch->number = number;
    ch->next_delivery_tag = ch->confirms.first_tag = 1;
    TAILQ_INIT(&ch->subscriptions);
    TAILQ_INIT(&ch->needing_credit);
    TAILQ_INIT(&ch->paused);
    endpoint_add(connection_context(c), &ch->endpoint, &CHANNEL_OPS);
    if (number != 0) {
        HASH_ADD(hh, c->channels, number, sizeof number, ch);
        c->open_channels++;
        ch->vhost_meter = meter_ref(meter_at(&channel_vhost(ch)->entity.meter, CHANNEL_COUNTS));
    }
    return ch;
}

static void unstash(struct channel *ch, size_t len)
{
    struct connection *c = ch->connection;
    if (c->stashed_bytes >= SMALL_BUFFER_BYTES)
        connection_mark_changed(c); /* Its socket may be read again. */
    c->stashed_bytes -= len;
    c->server->memory.input_bytes -= len;
    ch->stash_head += len;
}

static void drop_unfinished(struct channel *ch)
{
    ch->incoming.state = CONTENT_NONE;
    writer_free(&ch->incoming.bytes);
    writer_free(&ch->incoming.sections);
    writer_free(&ch->transaction.publishes);
    channel_count_unfinished(ch);
}

void channel_free(struct channel *ch)
{
    struct connection *c = ch->connection;
    unstash(ch, ch->stash.len - ch->stash_head);
    subscriptions_free(ch);
    quota_release(channel_cluster(ch), &ch->claim);
    endpoint_remove(channel_context(ch), &ch->endpoint);
    if (ch->needs_attention)
        TAILQ_REMOVE(&channel_server(ch)->attention, ch, attention_entry);
    if (ch->number != 0)
        HASH_DEL(c->channels, ch);
    c->recent = nullptr;
    writer_free(&ch->request);
    writer_free(&ch->stash);
    drop_unfinished(ch);
    arrfree(ch->transaction.links);
    arrfree(ch->transaction.settled);
    arrfree(ch->confirms.waiting);
    arrfree(ch->marks);
    ledger_free(&ch->unacked);
    bytes_free(ch->last_queue);
    bytes_free(ch->reply_tag);
    channel_context(ch)->vitals.publishers -= ch->meter && ch->meter->totals[COUNT_PUBLISH] > 0;
    meter_unref(ch->meter);
    meter_unref(ch->vhost_meter);
    free(ch->answer.text.data);
    free(ch);
}

void channel_end(struct channel *ch)
{
    bool was_open = ch->state != CHANNEL_ENDED;
    ch->connection->open_channels -= was_open;
    server_count(channel_server(ch), COUNT_CHANNEL_CLOSED, was_open && !ch->connection->is_agent);
    ch->state = CHANNEL_ENDED;
    quota_release(channel_cluster(ch), &ch->claim);
    channel_attend(ch);
}

void channel_release(struct channel *ch, struct channel *waiter)
{
    if (waiter)
        confirms_flush(ch);
    ch->resume = nullptr;
    ch->awaited = 0;
    ch->awaited_version = ch->give_up_ms = ch->reply_token = 0;
    drop_unfinished(ch);
    subscriptions_release(ch, waiter ? waiter->endpoint.id : 0);
    if (waiter)
        channel_await_sent(ch, waiter);
}

void channel_fail(struct channel *ch, const struct amqp_error *err, uint32_t method)
{
    if (ch->number == 0 || amqp_error_is_hard(err->code)) {
        connection_fail(ch->connection, err, method);
        return;
    }
    log_info("closing channel %u of %s: %s", ch->number, ch->connection->peer, err->text);
    confirms_flush(ch);
    method_write_close(channel_writer(ch), ch->number, err, method);
    channel_release(ch, nullptr);
    ch->state = CHANNEL_CLOSING;
    channel_attend(ch);
}

enum status channel_reply(struct channel *ch, enum method_id id, bool no_wait)
{
    if (!no_wait)
        method_write_empty(channel_writer(ch), ch->number, id);
    return ST_OK;
}

static enum status finish_close(struct channel *ch, struct amqp_error *)
{
    confirms_flush(ch);
    channel_end(ch);
    return channel_reply(ch, CHANNEL_CLOSE_OK, false);
}

static enum status on_close(struct channel *ch, struct amqp_error *)
{
    channel_release(ch, ch);
    return channel_then(ch, finish_close);
}

static enum status on_second_open(struct channel *, struct amqp_error *err)
{
    return amqp_refuse(err, AMQP_CHANNEL_ERROR, "second 'channel.open' seen");
}

/* As in RabbitMQ, whose clients count on the refusal. */
static enum status on_flow(struct channel *ch, struct amqp_error *err)
{
    if (!ch->method.flow.active)
        return amqp_refuse(err, AMQP_NOT_IMPLEMENTED,
                           "active=false; pause deliveries with basic.cancel or a prefetch limit");
    store_be8(method_extend(channel_writer(ch), ch->number, CHANNEL_FLOW_OK, 1), true);
    return ST_OK;
}

static enum status on_access_request(struct channel *ch, struct amqp_error *)
{
    store_be16(method_extend(channel_writer(ch), ch->number, ACCESS_REQUEST_OK, 2), 1);
    return ST_OK;
}

/* An answer to something of ours that needs none. */
static enum status ignore(struct channel *, struct amqp_error *)
{
    return ST_OK;
}

static const struct handler {
    enum method_id id;
    bool reads_catalog;
    channel_step *step;
} HANDLERS[] = {
    {BASIC_GET, true, on_get},
    {QUEUE_DECLARE, true, on_queue_declare},
    {QUEUE_BIND, true, on_bind},
    {QUEUE_UNBIND, true, on_bind},
    {QUEUE_PURGE, true, on_queue_purge},
    {QUEUE_DELETE, true, on_queue_delete},
    {EXCHANGE_DECLARE, true, on_exchange_declare},
    {EXCHANGE_DELETE, true, on_exchange_delete},
    {EXCHANGE_BIND, true, on_bind},
    {EXCHANGE_UNBIND, true, on_bind},
    {BASIC_CONSUME, true, on_consume},
    {BASIC_CANCEL, false, on_cancel},
    {BASIC_CANCEL_OK, false, ignore},
    {BASIC_QOS, false, on_qos},
    {BASIC_RECOVER, false, on_recover},
    {BASIC_RECOVER_ASYNC, false, on_recover},
    {CONFIRM_SELECT, false, on_confirm_select},
    {TX_SELECT, false, on_tx_select},
    {TX_COMMIT, true, on_tx_commit},
    {TX_ROLLBACK, false, on_tx_rollback},
    {CHANNEL_OPEN, false, on_second_open},
    {CHANNEL_CLOSE, false, on_close},
    {CHANNEL_FLOW, false, on_flow},
    {CHANNEL_FLOW_OK, false, ignore},
    {ACCESS_REQUEST, false, on_access_request},
};

enum status channel_run_method(struct channel *ch, struct amqp_error *err)
{
    enum method_id id = ch->method.id;
    if (ch->number == 0)
        return connection_method(ch, err);
    for (const struct handler *h = HANDLERS; h < HANDLERS + ARRAY_LEN(HANDLERS); h++)
        if (h->id == id)
            return h->reads_catalog && !cluster_can_route(channel_cluster(ch)) ? ST_AGAIN
                                                                               : h->step(ch, err);
    if (method_class_of(id) == CLASS_CONNECTION)
        return connection_refuse_misplaced(id, err);
    return amqp_refuse(err, AMQP_COMMAND_INVALID, "unexpected '%s'", method_name(id));
}

static inline enum status handle_method(struct channel *ch, struct bytes payload,
                                        struct amqp_error *err)
{
    uint32_t id = method_peek_id(payload);
    bool per_message =
        id == BASIC_PUBLISH || id == BASIC_ACK || id == BASIC_NACK || id == BASIC_REJECT;
    if (per_message && ch->number != 0) {
        struct method method;
        if (method_decode(payload, &method, err) != ST_OK)
            return ST_REFUSED;
        return id == BASIC_PUBLISH ? publish_begin(ch, &method.publish, err)
                                   : settle_method(ch, &method, err);
    }
    ch->request.len = 0;
    write_bytes(&ch->request, payload);
    if (method_decode(writer_bytes(&ch->request), &ch->method, err) != ST_OK)
        return ST_REFUSED;
    return channel_run_method(ch, err);
}

/* After our close, all but the client's close or close-ok is dropped. */
static void await_close_ok(struct channel *ch, const struct frame *frame)
{
    uint32_t id = frame->type == FRAME_METHOD ? method_peek_id(frame->payload) : 0;
    if (id == CHANNEL_CLOSE) {
        channel_reply(ch, CHANNEL_CLOSE_OK, false);
        ch->connection->crossed_closes++;
    }
    if (id == CHANNEL_CLOSE || id == CHANNEL_CLOSE_OK)
        channel_end(ch);
}

/* False if the frame has to wait. */
static inline bool handle_frame(struct channel *ch, const struct frame *frame)
{
    if (ch->state != CHANNEL_RUNNING) {
        await_close_ok(ch, frame);
        return true;
    }
    struct amqp_error err;
    bool in_content = ch->incoming.state != CONTENT_NONE, is_method = frame->type == FRAME_METHOD;
    enum status status = in_content ? publish_content(ch, frame, &err)
                         : is_method
                             ? handle_method(ch, frame->payload, &err)
                             : amqp_refuse(&err, AMQP_UNEXPECTED_FRAME,
                                           "expected method frame, got non method frame instead");
    if (status == ST_REFUSED) {
        uint32_t id = in_content ? BASIC_PUBLISH : is_method ? method_peek_id(frame->payload) : 0;
        channel_fail(ch, &err, id == CONNECTION_START_OK && ch->number == 0 ? 0 : id);
    }
    return status != ST_AGAIN;
}

bool channel_is_idle(const struct channel *ch)
{
    return !ch->resume && ch->stash_head == ch->stash.len;
}

void channel_receive(struct channel *ch, const struct frame *frame)
{
    if (channel_is_idle(ch) && handle_frame(ch, frame))
        return;
    size_t before = ch->stash.len;
    write_u8(&ch->stash, frame->type);
    write_long_string(&ch->stash, frame->payload);
    ch->connection->stashed_bytes += ch->stash.len - before;
    channel_server(ch)->memory.input_bytes += ch->stash.len - before;
    channel_attend(ch);
}

/* False if it has to wait. */
static bool run_resume(struct channel *ch)
{
    if (ch->awaited > 0 || cluster_visible_version(channel_cluster(ch)) < ch->awaited_version)
        return false;
    struct amqp_error err;
    channel_step *step = ch->resume;
    ch->resume = nullptr;
    enum status status = step(ch, &err);
    if (status == ST_AGAIN)
        ch->resume = step;
    if (status == ST_REFUSED)
        channel_fail(ch, &err, ch->method.id);
    return status != ST_AGAIN;
}

static bool run_stashed(struct channel *ch)
{
    struct reader r = {.rest = bytes_from(writer_bytes(&ch->stash), ch->stash_head)};
    size_t len = r.rest.len;
    struct frame frame = {.type = read_u8(&r), .channel = ch->number};
    frame.payload = read_long_string(&r);
    if (!handle_frame(ch, &frame))
        return false;
    unstash(ch, len - r.rest.len);
    return true;
}

void channel_advance(struct channel *ch)
{
    struct connection *c = ch->connection;
    ch->is_blocked = false;
    confirms_flush(ch);
    while (ch->state != CHANNEL_ENDED && c->state < AWAITING_CLOSE_OK && !channel_is_idle(ch) &&
           (ch->resume ? run_resume(ch) : run_stashed(ch)))
        continue;
    if (ch->state == CHANNEL_ENDED) {
        channel_free(ch);
        return;
    }
    size_t left = ch->stash.len - ch->stash_head;
    if (ch->stash_head > 0 && ch->stash_head >= left) {
        memmove(ch->stash.data, ch->stash.data + ch->stash_head, left);
        ch->stash.len = left;
        ch->stash_head = 0;
    }
    confirms_flush(ch);
    credit_advance(ch);
    if (c->state == CONNECTION_DRAINING && ch->number != 0 && channel_is_idle(ch))
        context_stay_awake(channel_context(ch));
    /* An answer calls for attention when it comes. Room, leases and visibility are polled. */
    if (!channel_is_idle(ch) && ch->awaited == 0 && !ch->is_blocked && c->state < AWAITING_CLOSE_OK)
        channel_attend(ch);
}

void channel_tick(struct channel *ch)
{
    if (ch->is_blocked)
        channel_attend(ch);
    if (ch->give_up_ms && channel_context(ch)->now_ms >= ch->give_up_ms)
        channel_take_answer(ch, &(Pb__Event){.kind = PB__EVENT_KIND__ABSENT});
}
