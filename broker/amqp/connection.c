/* A connection's frames, and the ways in which it ends. */
#include "broker/amqp/counting.h"
#include "broker/logger.h"
#include "broker/login.h"
#include "broker/net/tls.h"

enum {
    CLOSE_TIMEOUT_MS = 2 * 1000,
    MAX_STASHED_BYTES = 256 * KIB,
};

#define PROTOCOL_HEADER BYTES_LITERAL("AMQP\x00\x00\x09\x01")

struct connection *connection_new(struct server *s, void *socket, const char *peer, bool loopback)
{
    struct connection *c = NEW(struct connection);
    c->server = s;
    c->socket = socket;
    c->loopback = loopback;
    snprintf(c->peer, sizeof c->peer, "%s", peer);
    c->frame_max = FRAME_MAX;
    c->octets = meter_new(OCTET_COUNTS);
    c->received_ms = c->sent_ms = s->ctx->now_ms;
    c->deadline_ms = s->ctx->now_ms + HANDSHAKE_TIMEOUT_MS;
    c->control = channel_new(c, 0);
    c->upkeep.key[1] = ++s->connections_made;
    connection_wake(c);
    TAILQ_INSERT_TAIL(&s->connections, c, entry);
    return c;
}

void connection_note_local_address(struct connection *c, const char *address)
{
    snprintf(c->local, sizeof c->local, "%s", address);
}

void connection_note_tls(struct connection *c, const char *protocol, const char *cipher,
                         struct bytes user)
{
    c->tls_protocol = protocol;
    c->tls_cipher = cipher;
    c->certified_user = bytes_copy(user);
}

static void give_up_admission(struct connection *c)
{
    c->server->admitted -= c->is_admitted;
    c->is_admitted = false;
    quota_release(c->server->cluster, &c->user_claim);
    quota_release(c->server->cluster, &c->vhost_claim);
}

void connection_free(struct connection *c)
{
    if (c->amqp10)
        amqp10_free(c);
    c->queued_bytes = 0;
    writer_free(&c->replies);
    while (c->channels)
        channel_free(c->channels);
    channel_free(c->control);
    give_up_admission(c);
    if (c->is_changed)
        TAILQ_REMOVE(&c->server->changed, c, changed_entry);
    TAILQ_REMOVE(&c->server->connections, c, entry);
    bytes_free(c->wanted_queue);
    bytes_free(c->client_properties);
    bytes_free(c->mechanism);
    meter_unref(c->octets);
    login_free(c->login);
    bytes_free(c->user_name);
    bytes_free(c->certified_user);
    bytes_free(c->vhost_name);
    heap_remove(&c->server->upkeep, &c->upkeep);
    writer_free(&c->partial);
    connection_drop_output(c);
    free(c);
}

/* Ends every channel and the exclusive queues. `waiter` is the control channel, or nullptr. */
static void release_all(struct connection *c, struct channel *waiter)
{
    for (struct channel *ch = c->channels; ch; ch = ch->hh.next) {
        channel_release(ch, waiter);
        channel_end(ch);
    }
    if (!c->has_exclusive)
        return;
    c->has_exclusive = false;
    Pb__Command command = PB__COMMAND__INIT;
    command.action_case = PB__COMMAND__ACTION_DROP_EXCLUSIVE;
    command.connection = c->control->endpoint.id;
    command.requester = waiter ? waiter->endpoint.id : 0;
    c->control->awaited += waiter != nullptr;
    struct link *link = cluster_link(c->server->cluster, CATALOG_GROUP);
    link_send_command(link, &command.base);
    channel_used(c->control, link);
}

void connection_set_closed(struct connection *c, enum connection_state state)
{
    channel_release(c->control, nullptr);
    release_all(c, nullptr);
    give_up_admission(c);
    server_count(c->server, COUNT_CONNECTION_CLOSED, c->opened_ms && c->state < AWAITING_CLOSE_OK);
    c->state = state;
    c->deadline_ms = connection_context(c)->now_ms + CLOSE_TIMEOUT_MS;
    connection_mark_changed(c);
}

void connection_fail(struct connection *c, const struct amqp_error *err, uint32_t method)
{
    if (c->state >= AWAITING_CLOSE_OK)
        return;
    if (err->code != AMQP_REDIRECT)
        log_warn("closing the connection from %s: %s", c->peer, err->text);
    if (c->state != AWAITING_HEADER) {
        size_t start = connection_writer(c)->len;
        method_write_close(connection_writer(c), 0, err, method);
        dialect_renumber_close(c->dialect, connection_writer(c), start);
    }
    connection_set_closed(c, c->state == AWAITING_HEADER ? CONNECTION_CLOSED : AWAITING_CLOSE_OK);
}

static void write_close_ok(struct connection *c)
{
    size_t start = connection_writer(c)->len;
    method_write_empty(connection_writer(c), 0, CONNECTION_CLOSE_OK);
    dialect_renumber_close(c->dialect, connection_writer(c), start);
}

static enum status finish_close(struct channel *control, struct amqp_error *)
{
    write_close_ok(control->connection);
    connection_set_closed(control->connection, CONNECTION_CLOSED);
    /* Some clients report an error if they see the socket's end before they have shut it. */
    control->connection->client_hangs_up = true;
    return ST_OK;
}

/* What the channels have received comes first, and close-ok says that it has all committed. */
static enum status drain(struct channel *control, struct amqp_error *)
{
    struct connection *c = control->connection;
    for (const struct channel *ch = c->channels; ch; ch = ch->hh.next)
        if (!channel_is_idle(ch))
            return ST_AGAIN;
    release_all(c, control);
    return channel_then(control, finish_close);
}

static void begin_draining(struct connection *c)
{
    c->state = CONNECTION_DRAINING;
    channel_then(c->control, drain);
}

/* This late because a refusal reaches the user of every client library only here. */
static enum status admit(struct connection *c, struct amqp_error *err)
{
    struct server *s = c->server;
    if (c->is_admitted)
        return ST_OK;
    if (s->admitted >= s->max_connections)
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "connection refused: node connection limit (%zu) is reached; it is set "
                           "by max-connections and the limit on open files",
                           s->max_connections);
    c->is_admitted = true;
    s->admitted++;
    return ST_OK;
}

enum status connection_method(struct channel *control, struct amqp_error *err)
{
    struct connection *c = control->connection;
    enum method_id id = control->method.id;
    if (method_class_of(id) != CLASS_CONNECTION)
        return amqp_refuse(err, AMQP_CHANNEL_ERROR,
                           "unexpected method in connection state running: '%s' needs a channel",
                           method_name(id));
    if (id == CONNECTION_CLOSE) {
        begin_draining(c);
        return ST_OK;
    }
    if (c->state == AWAITING_OPEN && id == CONNECTION_OPEN && admit(c, err) != ST_OK)
        return ST_REFUSED;
    if (c->state < CONNECTION_RUNNING)
        return handshake_method(c, &control->method, err);
    if (id == CONNECTION_UPDATE_SECRET)
        return channel_reply(control, CONNECTION_UPDATE_SECRET_OK, false);
    if (id == CONNECTION_BLOCKED || id == CONNECTION_UNBLOCKED)
        return ST_OK;
    return amqp_refuse(err, AMQP_COMMAND_INVALID, "unexpected '%s' on an open connection",
                       method_name(id));
}

enum status connection_refuse_misplaced(enum method_id id, struct amqp_error *err)
{
    return amqp_refuse(err, AMQP_COMMAND_INVALID, "unimplemented method: '%s' belongs on channel 0",
                       method_name(id));
}

static struct channel *find_channel(struct connection *c, uint16_t number)
{
    if (!c->recent || c->recent->number != number)
        HASH_FIND(hh, c->channels, &number, sizeof number, c->recent);
    /* The client may use the number again as soon as it has sent or had close-ok. */
    if (c->recent && c->recent->state == CHANNEL_ENDED)
        channel_free(c->recent);
    return c->recent;
}

struct channel *connection_running_channel(struct connection *c, uint16_t number)
{
    struct channel *ch = c->state < AWAITING_CLOSE_OK ? find_channel(c, number) : nullptr;
    return ch && ch->state == CHANNEL_RUNNING ? ch : nullptr;
}

static enum status finish_open(struct channel *ch, struct amqp_error *err)
{
    enum status status = channel_claim(ch, err);
    if (status == ST_OK)
        dialect_write_channel_open_ok(ch->connection->dialect, channel_writer(ch), ch->number);
    return status;
}

static enum status open_channel(struct connection *c, const struct frame *frame,
                                struct amqp_error *err)
{
    struct method method;
    if (frame->type == FRAME_METHOD && method_decode(frame->payload, &method, err) != ST_OK)
        return ST_REFUSED;
    if (c->state != CONNECTION_RUNNING)
        return amqp_refuse(err, AMQP_CHANNEL_ERROR, "channel %u is used before connection.open-ok",
                           frame->channel);
    if (frame->type != FRAME_METHOD)
        return amqp_refuse(err, AMQP_UNEXPECTED_FRAME,
                           "expected method frame, got non method frame instead");
    if (method_class_of(method.id) == CLASS_CONNECTION)
        return connection_refuse_misplaced(method.id, err);
    /* When both sides close a channel at once, its second close-ok comes after its end. */
    if (method.id == CHANNEL_CLOSE_OK && c->crossed_closes > 0) {
        c->crossed_closes--;
        return ST_OK;
    }
    if (method.id != CHANNEL_OPEN)
        return amqp_refuse(err, AMQP_CHANNEL_ERROR, "expected 'channel.open'");
    if (c->open_channels >= c->channel_max)
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "number of channels opened (%u) has reached the negotiated channel_max "
                           "(%u)",
                           c->open_channels, c->channel_max);
    struct channel *ch = channel_new(c, frame->channel);
    server_count(c->server, COUNT_CHANNEL_CREATED, 1);
    ch->method = method;
    enum status status = finish_open(ch, err);
    return status == ST_AGAIN ? channel_then(ch, finish_open) : status;
}

static void await_close_ok(struct connection *c, const struct frame *frame)
{
    uint32_t id = frame->type == FRAME_METHOD ? method_peek_id(frame->payload) : 0;
    if (id == CONNECTION_CLOSE)
        write_close_ok(c);
    if (id == CONNECTION_CLOSE || id == CONNECTION_CLOSE_OK)
        connection_set_closed(c, CONNECTION_CLOSED);
}

static inline void take_frame(struct connection *c, const struct frame *frame)
{
    struct amqp_error err;
    struct channel *ch;
    if (c->state > CONNECTION_RUNNING) {
        if (c->state == AWAITING_CLOSE_OK)
            await_close_ok(c, frame);
    } else if (frame->type == FRAME_HEARTBEAT) {
        if (frame->channel == 0)
            return;
        amqp_error_set(&err, AMQP_UNEXPECTED_FRAME, "type 8: a heartbeat belongs on channel 0");
        connection_fail(c, &err, 0);
    } else if ((ch = frame->channel ? find_channel(c, frame->channel) : c->control)) {
        channel_receive(ch, frame);
    } else if (open_channel(c, frame, &err) != ST_OK) {
        bool blames_method = frame->type == FRAME_METHOD && err.code != AMQP_NOT_ALLOWED;
        connection_fail(c, &err, blames_method ? method_peek_id(frame->payload) : 0);
    }
}

void connection_take_frame(struct connection *c, const struct frame *frame)
{
    take_frame(c, frame);
}

static void take_protocol_header(struct connection *c, struct bytes header)
{
    if (dialect_of_header(header, &c->dialect)) {
        handshake_begin(c);
        return;
    }
    log_warn("closing the connection from %s: %s", c->peer,
             tls_starts_with(header.ptr[0])
                 ? "it speaks TLS to a plain port; TLS is at amqps-listen"
                 : "it does not start with the header of AMQP 0-9-1");
    write_bytes(connection_writer(c), PROTOCOL_HEADER);
    connection_set_closed(c, CONNECTION_CLOSED);
}

/* Returns the start of a frame that has not all come. */
static struct bytes take_frames(struct connection *c, struct bytes input)
{
    if (c->state == AWAITING_HEADER && input.len < PROTOCOL_HEADER.len)
        return input;
    if (c->state == AWAITING_HEADER && amqp10_is_header(bytes_slice(input, 0, PROTOCOL_HEADER.len)))
        amqp10_begin(c);
    if (c->amqp10)
        return amqp10_receive(c, input);
    if (c->state == AWAITING_HEADER) {
        take_protocol_header(c, bytes_slice(input, 0, PROTOCOL_HEADER.len));
        input = bytes_from(input, PROTOCOL_HEADER.len);
    }
    while (c->state != CONNECTION_CLOSED) {
        struct frame frame;
        struct amqp_error err;
        enum status status = frame_parse(input, c->frame_max, &frame, &err);
        if (status == ST_AGAIN)
            return input;
        if (status == ST_REFUSED) {
            /* There is no telling where the next frame starts, so no close-ok can be read. */
            connection_fail(c, &err, 0);
            connection_set_closed(c, CONNECTION_CLOSED);
            break;
        }
        input = bytes_from(input, frame.payload.len + FRAME_OVERHEAD);
        if (c->dialect == DIALECT_0_8 && frame.type == FRAME_METHOD)
            frame.payload = dialect_upgrade_method(frame.payload, &c->server->translated);
        take_frame(c, &frame);
    }
    return (struct bytes){};
}

static size_t partial_lacks(const struct connection *c)
{
    if (c->state == AWAITING_HEADER)
        return PROTOCOL_HEADER.len - c->partial.len;
    if (c->amqp10)
        return amqp10_frame_size(writer_bytes(&c->partial)) - c->partial.len;
    if (c->partial.len < FRAME_HEADER_SIZE)
        return FRAME_HEADER_SIZE - c->partial.len;
    return load_be32(c->partial.data + 3) + (size_t)FRAME_OVERHEAD - c->partial.len;
}

void connection_receive(struct connection *c, struct bytes input)
{
    server_review_rights(c->server);
    c->received_ms = connection_context(c)->now_ms;
    meter_add(c->octets, OCTETS_RECEIVED, input.len, c->received_ms);
    connection_wake(c);
    c->last_read.bytes = (uint32_t)input.len;
    c->last_read.publishes = 0;
    /* Only the frame that straddles two reads is copied. */
    while (c->partial.len > 0 && input.len > 0) {
        size_t len = MIN(partial_lacks(c), input.len);
        write_bytes(&c->partial, bytes_slice(input, 0, len));
        input = bytes_from(input, len);
        c->partial.len = take_frames(c, writer_bytes(&c->partial)).len;
    }
    struct bytes rest = take_frames(c, input);
    if (rest.len > 0)
        write_bytes(&c->partial, rest);
    if (!connection_wants_input(c))
        connection_mark_changed(c);
}

static bool input_is_crowded(const struct connection *c)
{
    return c->server->memory.input_bytes >= c->server->memory.share_bytes;
}

size_t connection_read_size(const struct connection *c)
{
    /* Small messages cost by their number, and all other clients wait while they are taken in. */
    enum { PUBLISHES_PER_READ = 1024 };
    if (input_is_crowded(c) && c->unfinished_bytes == 0)
        return SMALL_BUFFER_BYTES;
    if (c->last_read.publishes == 0)
        return SIZE_MAX;
    return MAX((size_t)c->last_read.bytes * PUBLISHES_PER_READ / c->last_read.publishes,
               SMALL_BUFFER_BYTES);
}

bool connection_wants_input(const struct connection *c)
{
    size_t max_stashed = input_is_crowded(c) ? SMALL_BUFFER_BYTES : MAX_STASHED_BYTES;
    uint64_t max_unsent = OUTPUT_MAX_BYTES + connection_context(c)->settings->max_message_bytes;
    return c->stashed_bytes < max_stashed && connection_unsent(c) < max_unsent;
}

struct bytes connection_output(const struct connection *c)
{
    return bytes_from(writer_bytes(&c->out), c->out_sent);
}

void connection_mark_writable(struct connection *c)
{
    connection_mark_changed(c);
}

void connection_sent(struct connection *c, size_t len)
{
    c->sent_ms = connection_context(c)->now_ms;
    meter_add(c->octets, OCTETS_SENT, len, c->sent_ms);
    /* What is left may hold no-ack deliveries, which exist nowhere else. */
    if (c->state >= AWAITING_CLOSE_OK)
        c->deadline_ms = c->sent_ms + CLOSE_TIMEOUT_MS;
    c->out_sent += len;
    size_t unsent = connection_output(c).len;
    /* The rest of a large message is left where it is, unless more has come behind it. */
    if (unsent <= c->out_sent && (unsent <= OUTPUT_FULL_BYTES || c->out.len > c->out_seen)) {
        memmove(c->out.data, c->out.data + c->out_sent, unsent);
        c->out.len = unsent;
        c->out_sent = 0;
    }
    c->out_seen = c->out.len;
    connection_count_output(c);
    connection_resume_output(c);
}

void connection_drop_output(struct connection *c)
{
    writer_free(&c->out);
    c->out_sent = 0;
    connection_count_output(c);
}

void connection_resume_output(struct connection *c)
{
    if (!c->has_paused || connection_unsent(c) > OUTPUT_FULL_BYTES / 2)
        return;
    c->has_paused = false;
    context_stay_awake(connection_context(c));
    for (struct channel *ch = c->channels; ch; ch = ch->hh.next)
        if (!TAILQ_EMPTY(&ch->paused))
            channel_attend(ch);
}

enum connection_end connection_end(const struct connection *c)
{
    if (c->overdue)
        return END_NOW;
    return c->state == CONNECTION_CLOSED && !c->client_hangs_up ? END_AFTER_OUTPUT : END_NOT_YET;
}

void connection_hang_up(struct connection *c)
{
    struct context *ctx = connection_context(c);
    c->socket = nullptr;
    connection_mark_changed(c);
    context_stay_awake(ctx);
    if (c->state == CONNECTION_RUNNING)
        begin_draining(c);
    if (c->state == CONNECTION_DRAINING)
        c->deadline_ms = ctx->now_ms + ctx->settings->link_timeout_ms;
    else
        connection_free(c);
}
