/* Publishing a message, and getting some. */
#include "broker/admin/acting.h"
#include "broker/admin/message_json.h"
#include "broker/admin/topology.h"

enum { MAX_GET_MESSAGES = 10 * 1000, MESSAGES_PER_COMMIT = 500, COPIES_OF_A_MESSAGE = 4 };

struct publishing {
    struct writer storage;
    struct message message;
    enum status status;
    struct amqp_error err;
    bool was_returned;
};

static void free_publishing(void *state)
{
    writer_free(&((struct publishing *)state)->storage);
    free(state);
}

static void await_confirm(struct request *r)
{
    struct publishing *p = r->state;
    for (struct agent_reply reply; r->http && acting_await(r, &reply);) {
        p->was_returned |= reply.id == BASIC_RETURN;
        if (reply.id == BASIC_ACK)
            reply_json(r, HTTP_OK, json_pack("{s:b}", "routed", !p->was_returned));
        else if (reply.id == BASIC_NACK)
            reply_error(r, HTTP_BADREQUEST, "Unable to publish message. Check queue limits.");
    }
}

static void read_message(struct request *r)
{
    struct publishing *p = r->state;
    p->status = message_of_json(r->body, &p->storage, &p->message, &p->err);
}

static void send_message(struct request *r)
{
    struct publishing *p = r->state;
    p->message.exchange = exchange_named(r->parameters[1]);
    if (p->status != ST_OK) {
        reply_refusal(r, &p->err);
    } else if (p->message.exchange.len > UINT8_MAX) {
        reply_not_found(r);
    } else if (acting_begin(r)) {
        agent_publish(r->agent, &p->message);
        request_proceed(r, await_confirm);
    }
}

static void post_publish(struct request *r)
{
    request_keep(r, NEW(struct publishing), free_publishing);
    request_work(r, r->reserved, read_message, send_message);
}

static const struct ack_mode {
    const char *name;
    enum method_id how;
    bool requeue;
} ACK_MODES[] = {
    {"ack_requeue_true", BASIC_NACK, true},
    {"reject_requeue_true", BASIC_NACK, true},
    {"ack_requeue_false", BASIC_ACK, false},
    {"reject_requeue_false", BASIC_NACK, false},
};

/* The messages are settled only once all are in the answer. If it breaks off, they go back. */
struct getting {
    const struct ack_mode *mode;
    struct payload_format format;
    int64_t wanted, got;
    struct agent_reply reply;
    char *text; /* Of the last message. */
    size_t text_len, appended;
};

static void free_getting(void *state)
{
    free(((struct getting *)state)->text);
    free(state);
}

static void await_settled(struct request *r)
{
    if (!acting_await(r, &(struct agent_reply){}))
        return;
    reply_append_text(r, BYTES_LITERAL("]"));
    reply_written(r, HTTP_OK);
}

static void settle(struct request *r)
{
    const struct getting *g = r->state;
    agent_finish(r->agent, g->mode->how, g->mode->requeue);
    r->handler = await_settled;
}

static void format_message(struct request *r)
{
    struct getting *g = r->state;
    json_t *message = json_of_message(&g->reply.message, g->format);
    json_object_set_new(message, "redelivered", json_boolean(g->reply.redelivered));
    json_object_set_new(message, "message_count", json_integer(g->reply.messages_left));
    free(g->text);
    g->text = json_dumps(message, JSON_COMPACT);
    INVARIANT(g->text != nullptr);
    g->text_len = strlen(g->text);
    g->appended = 0;
    json_decref(message);
}

static handler_fn go_on_getting;

static void await_message(struct request *r)
{
    struct getting *g = r->state;
    if (agent_is_idle(r->agent))
        agent_get(r->agent, r->parameters[1],
                  (uint32_t)MIN(g->wanted - g->got, MESSAGES_PER_COMMIT));
    size_t bytes = COPIES_OF_A_MESSAGE * agent_waiting_bytes(r->agent);
    if (bytes > MAX(r->reserved, MIB) && !request_reserve(r, &r->reserved, bytes))
        return;
    if (!acting_await(r, &g->reply))
        return;
    if (g->reply.id != BASIC_GET_OK) {
        settle(r);
        return;
    }
    if (g->got++ > 0)
        reply_append_text(r, BYTES_LITERAL(","));
    request_work(r, MIN(g->reply.message.body.len, g->format.max_bytes), format_message,
                 go_on_getting);
}

static void go_on_getting(struct request *r)
{
    struct getting *g = r->state;
    while (g->appended < g->text_len) {
        if (!reply_has_room(r))
            return;
        size_t len = MIN(g->text_len - g->appended, SMALL_BODY_BYTES);
        reply_append_text(r, (struct bytes){(uint8_t *)g->text + g->appended, len});
        g->appended += len;
    }
    request_renew_patience(r);
    if (g->got == g->wanted) {
        settle(r);
        return;
    }

    context_stay_awake(r->ctx);
    r->handler = await_message;
}

static enum status read_wishes(const json_t *body, struct getting *g, struct amqp_error *err)
{
    struct bytes mode = bytes_of_json(json_object_get(body, "ackmode"));
    struct bytes encoding = bytes_of_json(json_object_get(body, "encoding"));
    int64_t max_bytes = INT64_MAX;
    g->wanted = -1;
    if (field_as_number(body, "count", MAX_GET_MESSAGES, &g->wanted, err) ||
        field_as_number(body, "truncate", INT64_MAX, &max_bytes, err))
        return ST_REFUSED;
    g->format = (struct payload_format){bytes_is(encoding, "base64"), (size_t)max_bytes};
    for (size_t i = 0; i < ARRAY_LEN(ACK_MODES); i++)
        g->mode = bytes_is(mode, ACK_MODES[i].name) ? &ACK_MODES[i] : g->mode;
    if (g->wanted < 0)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'count' is missing");
    if (!g->mode)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'ackmode' must be ack_requeue_true, ack_requeue_false, "
                           "reject_requeue_true or reject_requeue_false");
    if (!g->format.always_base64 && !bytes_is(encoding, "auto"))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'encoding' must be \"auto\" or \"base64\"");
    return ST_OK;
}

static void post_get(struct request *r)
{
    struct amqp_error err;
    if (!find_queue(r->cluster, r->vhost, r->parameters[1])) {
        reply_not_found(r);
    } else if (read_wishes(r->body, request_keep(r, NEW(struct getting), free_getting), &err)) {
        reply_refusal(r, &err);
    } else if (acting_begin(r)) {
        reply_append_text(r, BYTES_LITERAL("["));
        request_proceed(r, go_on_getting);
    }
}

const struct route MESSAGE_ROUTES[] = {
    {EVHTTP_REQ_POST, "/api/exchanges/{vhost}/*/publish", post_publish, .access = ACCESS_MANAGEMENT,
     .carries_message = true},
    {EVHTTP_REQ_POST, "/api/queues/{vhost}/*/get", post_get, .access = ACCESS_MANAGEMENT},
    {},
};
