#include "broker/amqp/agent.h"

#include "broker/amqp/channel.h"

enum { AGENT_CHANNEL = 1, FRAMES_PER_TURN = 4 };

struct agent {
    struct connection *connection;
    struct writer request, reply;
    struct bytes unsent_body;
};

struct agent *agent_new(struct server *s, struct bytes user_name, struct bytes vhost_name,
                        struct amqp_error *err)
{
    const struct user *user = catalog_user(cluster_catalog(s->cluster), user_name);
    const struct vhost *vhost = catalog_vhost(cluster_catalog(s->cluster), vhost_name);
    struct agent *a = NEW(struct agent);
    struct connection *c = a->connection = connection_new(s, a, "the HTTP API", true);
    c->is_agent = true;
    c->user_name = bytes_copy(user_name);
    c->vhost_name = bytes_copy(vhost_name);
    c->user_id = user ? user->entity.id : 0;
    c->vhost_id = vhost ? vhost->entity.id : UINT64_MAX;
    if (connection_open_rights(c, err) != ST_OK) {
        agent_free(a);
        return nullptr;
    }
    c->state = CONNECTION_RUNNING;
    c->deadline_ms = 0;
    channel_new(c, AGENT_CHANNEL)->mode = MODE_CONFIRM;
    return a;
}

void agent_free(struct agent *a)
{
    if (!a)
        return;
    connection_set_closed(a->connection, CONNECTION_CLOSED);
    connection_hang_up(a->connection);
    writer_free(&a->request);
    writer_free(&a->reply);
    free(a);
}

static void send_request(struct agent *a)
{
    connection_receive(a->connection, writer_bytes(&a->request));
    a->request.len = 0;
    context_stay_awake(connection_context(a->connection));
}

static const struct shape {
    enum method_id id;
    uint8_t names;
    bool has_bits, has_arguments;
} SHAPES[] = {
    {EXCHANGE_DECLARE, 2, true, true}, {EXCHANGE_DELETE, 1, true, false},
    {EXCHANGE_BIND, 3, true, true},    {EXCHANGE_UNBIND, 3, true, true},
    {QUEUE_DECLARE, 1, true, true},    {QUEUE_DELETE, 1, true, false},
    {QUEUE_BIND, 3, true, true},       {QUEUE_UNBIND, 3, false, true},
    {QUEUE_PURGE, 1, true, false},     {BASIC_GET, 1, true, false},
    {BASIC_PUBLISH, 2, true, false},   {BASIC_CONSUME, 2, true, true},
};

void agent_write_call(struct writer *w, uint16_t channel, const struct agent_call *call)
{
    const struct shape *shape = SHAPES;
    while (shape->id != call->id)
        INVARIANT(++shape < SHAPES + ARRAY_LEN(SHAPES));
    size_t start = method_begin(w, channel, call->id);
    write_u16(w, 0); /* Ticket, unused. */
    for (size_t i = 0; i < shape->names; i++)
        write_short_string(w, call->names[i]);
    if (shape->has_bits)
        write_u8(w, call->bits);
    if (shape->has_arguments)
        write_long_string(w, call->arguments);
    method_end(w, start);
}

void agent_call(struct agent *a, const struct agent_call *call)
{
    agent_write_call(&a->request, AGENT_CHANNEL, call);
    send_request(a);
}

bool agent_is_idle(const struct agent *a)
{
    const struct connection *c = a->connection;
    return connection_unsent(c) == 0 && c->channels && channel_is_idle(c->channels);
}

void agent_get(struct agent *a, struct bytes queue, uint32_t count)
{
    a->connection->channels->extra_gets = count - 1;
    agent_call(a, &(struct agent_call){BASIC_GET, .names = {queue}});
}

void agent_publish(struct agent *a, const struct message *message)
{
    enum { MANDATORY = 1 };
    agent_call(a, &(struct agent_call){
                      BASIC_PUBLISH, {message->exchange, message->routing_key}, .bits = MANDATORY});
    frame_write_content_header(&a->request, AGENT_CHANNEL, message->properties, message->body.len);
    send_request(a);
    a->unsent_body = message->body;
}

void agent_finish(struct agent *a, enum method_id how, bool requeue)
{
    enum { MULTIPLE = 1, REQUEUE = 2 };
    uint8_t *to = method_extend(&a->request, AGENT_CHANNEL, how, 9);
    store_be8(store_be64(to, 0), MULTIPLE | (requeue ? REQUEUE : 0));
    method_write_close(&a->request, AGENT_CHANNEL, &(struct amqp_error){.code = AMQP_REPLY_SUCCESS},
                       0);
    send_request(a);
}

static void send_some_body(struct agent *a)
{
    for (int i = 0;
         i < FRAMES_PER_TURN && a->unsent_body.len > 0 && connection_wants_input(a->connection);
         i++) {
        size_t len = MIN(a->unsent_body.len, FRAME_MAX - FRAME_OVERHEAD);
        bytes_store(frame_extend(&a->request, FRAME_BODY, AGENT_CHANNEL, len),
                    bytes_slice(a->unsent_body, 0, len));
        a->unsent_body = bytes_from(a->unsent_body, len);
        send_request(a);
    }
}

/* The broker writes a method and its content at once. */
static struct bytes take_frame(struct reader *output)
{
    read_bytes(output, FRAME_HEADER_SIZE - sizeof(uint32_t));
    struct bytes payload = read_long_string(output);
    INVARIANT(read_u8(output) == FRAME_END);
    return payload;
}

/* Copies the method, and then the properties and the body if it has them. */
static void take_reply(struct agent *a)
{
    struct reader output = {.rest = connection_output(a->connection)};
    size_t len = output.rest.len;
    struct bytes method = take_frame(&output);
    a->reply.len = 0;
    write_long_string(&a->reply, method);
    uint32_t id = method_peek_id(method);
    if (id == BASIC_GET_OK || id == BASIC_RETURN) {
        struct content_header header;
        INVARIANT(frame_parse_content_header(take_frame(&output), &header,
                                             &(struct amqp_error){}) == ST_OK);
        write_long_string(&a->reply, header.properties);
        writer_reserve(&a->reply, header.body_size);
        for (size_t end = a->reply.len + header.body_size; a->reply.len < end;)
            write_bytes(&a->reply, take_frame(&output));
    }
    connection_sent(a->connection, len - output.rest.len);
}

size_t agent_waiting_bytes(const struct agent *a)
{
    return connection_unsent(a->connection);
}

enum status agent_next(struct agent *a, struct agent_reply *out, struct amqp_error *err)
{
    send_some_body(a);
    if (connection_unsent(a->connection) == 0)
        return ST_AGAIN;
    take_reply(a);
    struct reader reply = {.rest = writer_bytes(&a->reply)};
    struct reader method = {.rest = read_long_string(&reply)};
    *out = (struct agent_reply){.id = read_u32(&method)};
    if (out->id == CHANNEL_CLOSE || out->id == CONNECTION_CLOSE) {
        err->code = read_u16(&method);
        struct bytes text = read_short_string(&method);
        snprintf(err->text, sizeof err->text, "%.*s", BYTES_FORMAT(text));
        return ST_REFUSED;
    }
    if (out->id == BASIC_GET_OK) {
        read_u64(&method);
        out->redelivered = read_u8(&method);
        out->message.exchange = read_short_string(&method);
        out->message.routing_key = read_short_string(&method);
        out->messages_left = read_u32(&method);
        out->message.properties = read_long_string(&reply);
        out->message.body = reply.rest;
    }
    return ST_OK;
}
