/* Starting and ending consumers, and basic.get. */
#include "broker/amqp/counting.h"
#include "broker/catalog/stream_arguments.h"
#include "broker/logger.h"

/* What such a consumer holds only waits for its socket, however slowly that is read. */
#define NO_ACK_TIMEOUT_MS MAX_DURATION_MS

enum { MAX_SUBSCRIPTIONS = 200 * 1000, MAX_KEPT_ARGUMENTS_BYTES = 256 };

static enum status require_room(const struct channel *ch, struct amqp_error *err)
{
    if (ch->connection->subscriptions < MAX_SUBSCRIPTIONS)
        return ST_OK;
    return amqp_refuse(err, AMQP_NOT_ALLOWED,
                       "reached maximum (%d) of consumers and unacked gets per connection",
                       MAX_SUBSCRIPTIONS);
}

static struct subscription *subscription_new(struct channel *ch, struct queue_info *queue,
                                             enum subscription_state state, bool no_ack)
{
    struct subscription *s = NEW(struct subscription);
    s->channel = ch;
    s->link = cluster_link(channel_cluster(ch), queue->shard);
    s->queue_id = queue->settings.id;
    s->state = state;
    s->is_get = state == SUBSCRIPTION_GETTING;
    s->no_ack = no_ack;
    s->queue_meter = meter_ref(queue_meter(queue));
    s->in_shard = true;
    s->policy_version = UINT64_MAX;
    subscription_follow_policies(s);
    endpoint_add(channel_context(ch), &s->endpoint, &SUBSCRIPTION_OPS);
    TAILQ_INSERT_TAIL(&ch->subscriptions, s, entry);
    ch->connection->subscriptions++;
    return s;
}

static struct subscription *find_by_tag(const struct channel *ch, struct bytes tag)
{
    struct subscription *s;
    HASH_FIND(by_tag, ch->subscribed, tag.ptr, tag.len, s);
    return s;
}

/* It takes no more deliveries, and its tag is free. */
static void stop(struct subscription *s)
{
    if (s->state != SUBSCRIPTION_OVER && !s->is_get) {
        HASH_DELETE(by_tag, s->channel->subscribed, s);
        channel_context(s->channel)->vitals.consumers--;
    }
    s->state = SUBSCRIPTION_OVER;
    subscription_unlist(s);
}

static void subscription_free(struct subscription *s)
{
    stop(s);
    TAILQ_REMOVE(&s->channel->subscriptions, s, entry);
    s->channel->connection->subscriptions--;
    endpoint_remove(channel_context(s->channel), &s->endpoint);
    bytes_free(s->tag);
    bytes_free(s->arguments);
    meter_unref(s->queue_meter);
    if (s->stream)
        stream_cursor_free(s->stream);
    free(s->stream);
    free(s);
}

void subscription_reap(struct subscription *s)
{
    if (s->state != SUBSCRIPTION_OVER || s->unacked > 0)
        return;
    /* It may have been the last to hold a share of the channel's prefetch. */
    channel_attend(s->channel);
    subscription_free(s);
}

void subscriptions_release(struct channel *ch, uint64_t waiter)
{
    struct subscription *s;
    TAILQ_FOREACH (s, &ch->subscriptions, entry) {
        stop(s);
        /* So that none of them is given what another is about to return. */
        if (s->in_shard && s->credit > 0)
            subscription_recall(s);
    }
    TAILQ_FOREACH (s, &ch->subscriptions, entry) {
        if (s->in_shard)
            channel_send(ch, s->link,
                         &(struct op){OP_RELEASE, 0, s->endpoint.id, .first = s->received,
                                      .second = waiter});
        s->in_shard = false;
    }
}

void subscriptions_free(struct channel *ch)
{
    while (!TAILQ_EMPTY(&ch->subscriptions))
        subscription_free(TAILQ_FIRST(&ch->subscriptions));
}

void channel_write_tag(struct channel *ch, enum method_id id, struct bytes tag, bool no_wait)
{
    if (!no_wait)
        store_short_string(method_extend(channel_writer(ch), ch->number, id, 1 + tag.len), tag);
}

static enum status consume_answered(struct channel *ch, struct amqp_error *err)
{
    if (ch->answer.kind == PB__EVENT_KIND__GONE)
        return channel_retry_without_queue(ch);
    if (ch->answer.kind == PB__EVENT_KIND__DONE)
        return ST_OK;
    if (ch->answer.first == REFUSAL_TOO_MANY_NAMES)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "stream '%.*s' in vhost '%.*s' already has positions for %d names",
                           BYTES_FORMAT(ch->method.consume.queue), VHOST_OF(ch),
                           MAX_STREAM_POSITIONS);
    return amqp_refuse(err, AMQP_ACCESS_REFUSED, "queue '%.*s' in vhost '%.*s' in exclusive use",
                       BYTES_FORMAT(ch->method.consume.queue), VHOST_OF(ch));
}

static enum status check_reader(const struct channel *ch, const struct queue_info *queue,
                                struct amqp_error *err)
{
    const struct method_consume *m = &ch->method.consume;
    if (ch->shared_prefetch > 0 && !ch->connection->qos_is_channel_wide)
        return channel_refuse_stream(queue, "global qos", err);
    if (ch->prefetch == 0 && ch->shared_prefetch == 0)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "consumer prefetch count is not set for stream queue '%.*s' in vhost "
                           "'%.*s'; call basic.qos first",
                           BYTES_FORMAT(m->queue), VHOST_OF(ch));
    return m->no_ack ? channel_refuse_stream(queue, "automatic acknowledgement", err) : ST_OK;
}

static enum status start_reading(struct subscription *s, const struct queue_info *queue,
                                 const Pb__StreamRequest *request, uint8_t flags)
{
    struct writer packed = {};
    s->stream = NEW(struct stream_cursor);
    struct op op =
        stream_cursor_op(s->stream, s->link, s->queue_id, s->endpoint.id, request, flags, &packed);
    enum status status = channel_ask_queue(s->channel, queue, op, consume_answered);
    writer_free(&packed);
    return status;
}

enum status on_consume(struct channel *ch, struct amqp_error *err)
{
    struct method_consume *m = &ch->method.consume;
    struct unique_name generated = server_unique_name(channel_server(ch), "amq.ctag-");
    struct bytes tag = m->consumer_tag.len ? m->consumer_tag : bytes_of_string(generated.text);
    if (find_by_tag(ch, tag) || (ch->reply_token && bytes_equal(tag, ch->reply_tag)))
        return amqp_refuse(err, AMQP_NOT_ALLOWED, "attempt to reuse consumer tag '%.*s'",
                           BYTES_FORMAT(tag));
    if (bytes_is(m->queue, REPLY_QUEUE))
        return direct_reply_consume(ch, tag, err);

    struct queue_info *queue;
    if (require_room(ch, err) || channel_find_queue(ch, RIGHT_READ, &m->queue, &queue, err))
        return ST_REFUSED;
    struct argument_owner owner = {"queue", m->queue, channel_vhost(ch)->name};
    int64_t priority = 0, timeout_ms = 0;
    if (argument_integer(owner, m->arguments, "x-priority", INT32_MIN, INT32_MAX, &priority, err) ||
        argument_integer(owner, m->arguments, "x-consumer-timeout", 1, MAX_DURATION_MS, &timeout_ms,
                         err))
        return ST_REFUSED;
    struct stream_request request;
    if (queue->settings.is_stream &&
        (check_reader(ch, queue, err) || stream_request_parse(owner, m->arguments, &request, err)))
        return ST_REFUSED;

    if (m->no_ack)
        timeout_ms = NO_ACK_TIMEOUT_MS;

    struct subscription *s = subscription_new(ch, queue, SUBSCRIPTION_STARTING, m->no_ack);
    s->tag = bytes_copy(tag);
    if (m->arguments.len > 0)
        s->arguments = bytes_copy(table_start(m->arguments, MAX_KEPT_ARGUMENTS_BYTES));
    s->is_exclusive = m->exclusive;
    s->prefetch = ch->prefetch;
    s->has_priority = priority != 0;
    HASH_ADD_KEYPTR(by_tag, ch->subscribed, s->tag.ptr, s->tag.len, s);
    channel_context(ch)->vitals.consumers++;
    uint8_t flags = m->exclusive ? CONSUME_EXCLUSIVE : 0;
    if (queue->settings.is_stream)
        return start_reading(s, queue, &request.message, flags);
    subscription_need_credit(s);
    return channel_ask_queue(ch, queue,
                             (struct op){OP_CONSUME, flags | CONSUME_PATIENT, s->endpoint.id,
                                         .second = (uint64_t)priority,
                                         .third = (uint64_t)timeout_ms},
                             consume_answered);
}

static enum status cancelled(struct channel *ch, struct amqp_error *)
{
    channel_write_tag(ch, BASIC_CANCEL_OK, ch->method.cancel.consumer_tag,
                      ch->method.cancel.no_wait);
    return ST_OK;
}

enum status on_cancel(struct channel *ch, struct amqp_error *err)
{
    struct bytes tag = ch->method.cancel.consumer_tag;
    struct subscription *s = find_by_tag(ch, tag);
    if (!s) {
        direct_reply_cancel(ch, tag);
        return cancelled(ch, err);
    }
    s->state = SUBSCRIPTION_CANCELLING;
    channel_send(ch, s->link,
                 &(struct op){OP_CANCEL, 0, s->endpoint.id, .second = ch->endpoint.id});
    ch->awaited++;
    return channel_then(ch, cancelled);
}

static enum status get_answered(struct channel *ch, struct amqp_error *)
{
    if (ch->answer.kind == PB__EVENT_KIND__GONE)
        return channel_retry_without_queue(ch);
    if (ch->answer.kind != PB__EVENT_KIND__DONE || !ch->answer.first)
        store_be8(method_extend(channel_writer(ch), ch->number, BASIC_GET_EMPTY, 1), 0);
    return ST_OK;
}

enum status on_get(struct channel *ch, struct amqp_error *err)
{
    struct queue_info *queue;
    if (require_room(ch, err) ||
        channel_find_queue(ch, RIGHT_READ, &ch->method.get.queue, &queue, err) ||
        channel_refuse_stream(queue, "basic.get", err))
        return ST_REFUSED;
    struct subscription *s =
        subscription_new(ch, queue, SUBSCRIPTION_GETTING, ch->method.get.no_ack);
    uint64_t timeout_ms = s->no_ack ? NO_ACK_TIMEOUT_MS : 0;
    return channel_ask_queue(
        ch, queue,
        (struct op){OP_GET, 0, s->endpoint.id, .second = ch->extra_gets, .third = timeout_ms},
        get_answered);
}

void subscription_finish_get(struct subscription *s)
{
    if (--s->channel->answer.first > 0)
        return;
    channel_take_answer(s->channel, &(Pb__Event){.kind = PB__EVENT_KIND__DONE, .first = true});
    stop(s);
    subscription_reap(s);
}

/* The broker has ended a consumer that the client thinks is running. */
static void announce_end(struct subscription *s, const Pb__Event *event)
{
    struct channel *ch = s->channel;
    bool timed_out = event->kind == PB__EVENT_KIND__TIMED_OUT;
    if (timed_out)
        log_warn("consumer '%.*s' of %s held a message for more than %" PRIu64 " ms; cancelling it",
                 BYTES_FORMAT(s->tag), ch->connection->peer, event->first);
    if (ch->connection->hears_cancel) {
        uint8_t *to = method_extend(channel_writer(ch), ch->number, BASIC_CANCEL, 2 + s->tag.len);
        store_be8(store_short_string(to, s->tag), true);
    } else if (timed_out) {
        struct amqp_error err;
        amqp_error_set(&err, AMQP_PRECONDITION_FAILED,
                       "delivery acknowledgement on channel %u timed out. Timeout value used: "
                       "%" PRIu64 " ms",
                       ch->number, event->first);
        channel_fail(ch, &err, 0);
    }
}

static void on_ended(struct subscription *s, const Pb__Event *event)
{
    struct channel *ch = s->channel;
    s->in_shard = false;
    /* What it still holds can no longer be acked, and must not stall the others. */
    if (!s->is_get)
        ch->shared_unacked -= s->unacked;
    ch->room_grew = true;
    channel_attend(ch);
    if (s->state == SUBSCRIPTION_CANCELLING)
        return;
    if (s->state == SUBSCRIPTION_ACTIVE)
        announce_end(s, event);
    else if (s->state != SUBSCRIPTION_OVER)
        channel_take_answer(ch, event);
    stop(s);
}

static void on_started(struct subscription *s, const Pb__Event *event)
{
    struct channel *ch = s->channel;
    if (s->is_get && event->kind == PB__EVENT_KIND__DONE && event->first) {
        /* The deliveries follow. Meanwhile these count those to come, and those left before each.
         */
        ch->answer.first = event->first;
        ch->answer.second = event->second + event->first;
        return;
    }
    if (s->is_get && event->kind == PB__EVENT_KIND__DONE)
        subscription_count(s, COUNT_GET_EMPTY);
    channel_take_answer(ch, event);
    if (s->is_get || event->kind != PB__EVENT_KIND__DONE) {
        s->in_shard = false;
        stop(s);
        return;
    }
    /* Here and not in a later step, as deliveries follow at once. */
    channel_write_tag(ch, BASIC_CONSUME_OK, s->tag, ch->method.consume.no_wait);
    s->state = SUBSCRIPTION_ACTIVE;
    if (s->stream) {
        stream_cursor_started(s->stream, event);
        subscription_need_credit(s);
    }
}

static void on_event(struct endpoint *e, const Pb__Event *event)
{
    struct subscription *s = CONTAINER_OF(e, struct subscription, endpoint);
    if (!s->in_shard && s->state == SUBSCRIPTION_OVER)
        return;
    if (event->kind == PB__EVENT_KIND__GONE || event->kind == PB__EVENT_KIND__TIMED_OUT) {
        on_ended(s, event);
    } else if (event->kind == PB__EVENT_KIND__RECALLED && s->is_probing) {
        s->is_probing = false;
        s->probed_end = event->first;
        subscription_need_credit(s);
    } else if (event->kind == PB__EVENT_KIND__RECALLED) {
        s->recalling = false;
        s->received = MAX(s->received, event->first);
        subscription_want(s);
        subscription_need_credit(s);
    } else if (event->kind == PB__EVENT_KIND__CANCELLED) {
        if (event->first > s->received)
            subscription_recall(s);
        stop(s);
        channel_take_answer(s->channel, event);
    } else {
        on_started(s, event);
    }
    subscription_reap(s);
}

static void on_refeed(struct endpoint *e, struct link *link)
{
    struct subscription *s = CONTAINER_OF(e, struct subscription, endpoint);
    if (s->link == link && s->state != SUBSCRIPTION_OVER)
        subscription_want(s);
}

static void on_link_lost(struct endpoint *e, struct link *link)
{
    const struct subscription *s = CONTAINER_OF(e, struct subscription, endpoint);
    if (s->link == link && s->in_shard)
        channel_lose_link(s->channel);
}

const struct endpoint_ops SUBSCRIPTION_OPS = {
    .event = on_event,
    .deliver = subscription_deliver,
    .refeed = on_refeed,
    .link_lost = on_link_lost,
};
