/* Bytes into Proton and out of it, and where its events and the channels' replies go. */
#include "broker/amqp10/driver.h"

#include <proton/event.h>

enum {
    MAX_SESSIONS = 256,
    MAX_HELD_BYTES = 256 * KIB,
    IDLE_TIMEOUT_MS = HEARTBEAT_S * 1000, /* Proton announces half of it. */
};

bool amqp10_is_header(struct bytes header)
{
    /* One without SASL is told by Proton that it has to use it. */
    return bytes_equal(header, BYTES_LITERAL("AMQP\x03\x01\x00\x00")) ||
           bytes_equal(header, BYTES_LITERAL("AMQP\x00\x01\x00\x00"));
}

void amqp10_begin(struct connection *c)
{
    struct amqp10 *t = c->amqp10 = NEW(struct amqp10);
    t->connection = c;
    pn_transport_t *transport = pn_transport();
    INVARIANT(transport != nullptr);
    pn_transport_set_server(transport);
    pn_transport_set_max_frame(transport, PIECE_BYTES);
    pn_transport_set_channel_max(transport, MAX_SESSIONS - 1);
    pn_transport_set_idle_timeout(transport, IDLE_TIMEOUT_MS);
    INVARIANT(pn_connection_driver_init(&t->driver, nullptr, transport) == 0);
    /* Now, or an error in the first bytes would raise no event. */
    pn_connection_driver_bind(&t->driver);
    opening_begin(t);
}

void amqp10_free(struct connection *c)
{
    struct amqp10 *t = c->amqp10;
    ARRAY_FOREACH (a, t->attachments)
        if (*a)
            attachment_free(*a);
    arrfree(t->attachments);
    writer_free(&t->held);
    pn_connection_driver_destroy(&t->driver);
    free(t);
}

void driver_tell(struct amqp10 *t, struct writer *frames)
{
    struct frame frame;
    for (struct bytes rest = writer_bytes(frames);
         frame_parse(rest, FRAME_MAX, &frame, &(struct amqp_error){}) == ST_OK;
         rest = bytes_from(rest, frame.payload.len + FRAME_OVERHEAD))
        connection_take_frame(t->connection, &frame);
    writer_free(frames);
    context_stay_awake(connection_context(t->connection));
}

void driver_write(struct amqp10 *t)
{
    struct connection *c = t->connection;
    for (pn_bytes_t out; (out = pn_connection_driver_write_buffer(&t->driver)).size > 0;) {
        write_bytes(&c->out, (struct bytes){(const uint8_t *)out.start, out.size});
        pn_connection_driver_write_done(&t->driver, out.size);
    }
    c->queued_bytes = t->backlog_bytes;
    for (pn_session_t *s = pn_session_head(t->driver.connection, 0); s; s = pn_session_next(s, 0))
        c->queued_bytes += deliveries_queued_bytes(s);
    connection_count_output(c);
}

/* Proton lets a client begin before it opens, give one session two numbers, and use the same
 * number again and again. */
static void begin_session(struct amqp10 *t, pn_session_t *session)
{
    struct amqp_error err;
    if (t->connection->state < CONNECTION_RUNNING ||
        !(pn_session_state(session) & PN_LOCAL_UNINIT)) {
        amqp_error_set(&err, AMQP_NOT_ALLOWED, "a session has to begin once, after open");
    } else if (++t->sessions > MAX_SESSIONS) {
        amqp_error_set(&err, AMQP_RESOURCE_ERROR, "a connection may have %d sessions",
                       MAX_SESSIONS);
    } else {
        pn_session_open(session);
        return;
    }
    connection_fail(t->connection, &err, 0);
}

static void end_session(struct amqp10 *t, pn_session_t *session)
{
    for (size_t i = 0; i < arrlenu(t->attachments); i++) {
        struct attachment *a = t->attachments[i];
        if (a && a->link && pn_link_session(a->link) == session)
            attachment_on_session_end(a);
    }
    t->sessions--;
    pn_session_close(session);
    pn_session_free(session);
}

static void on_transport_error(struct amqp10 *t)
{
    pn_condition_t *condition = pn_transport_condition(t->driver.transport);
    struct amqp_error err;
    amqp_error_set(&err, AMQP_FRAME_ERROR, "%.*s: %.*s",
                   BYTES_FORMAT(bytes_of_name(pn_condition_get_name(condition))),
                   BYTES_FORMAT(bytes_of_name(pn_condition_get_description(condition))));
    connection_fail(t->connection, &err, 0);
}

static void on_link_event(struct attachment *a, pn_event_type_t type, pn_event_t *event)
{
    bool is_sender = a->purpose == FOR_CONSUMER || a->purpose == FOR_BROWSER;
    if (type == PN_DELIVERY)
        (is_sender ? deliveries_on_update : transfers_on_delivery)(a, pn_event_delivery(event));
    else if (type == PN_LINK_FLOW && is_sender)
        deliveries_on_flow(a);
    else if (type == PN_LINK_REMOTE_CLOSE || type == PN_LINK_REMOTE_DETACH)
        attachment_on_detach(a);
}

static void on_event(struct amqp10 *t, pn_event_t *event)
{
    pn_event_type_t type = pn_event_type(event);
    struct writer frames = {};
    pn_link_t *link;
    if (type == PN_TRANSPORT_TAIL_CLOSED && t->connection->state <= CONNECTION_RUNNING) {
        on_transport_error(t);
    } else if (type == PN_CONNECTION_REMOTE_OPEN) {
        opening_on_open(t);
    } else if (type == PN_CONNECTION_REMOTE_CLOSE) {
        method_write_close(&frames, 0, &(struct amqp_error){.code = AMQP_REPLY_SUCCESS}, 0);
        driver_tell(t, &frames);
    } else if (type == PN_SESSION_REMOTE_OPEN && t->connection->state <= CONNECTION_RUNNING) {
        begin_session(t, pn_event_session(event));
    } else if (t->connection->state != CONNECTION_RUNNING) {
        return;
    } else if (type == PN_SESSION_REMOTE_CLOSE) {
        end_session(t, pn_event_session(event));
    } else if (type == PN_LINK_REMOTE_OPEN) {
        terminus_on_attach(t, pn_event_link(event));
    } else if ((link = pn_event_link(event)) && pn_link_get_context(link)) {
        on_link_event(pn_link_get_context(link), type, event);
    }
}

/* Returns whether there were any. */
static bool take_events(struct amqp10 *t)
{
    bool any = false;
    for (pn_event_t *event; (event = pn_connection_driver_next_event(&t->driver)); any = true)
        on_event(t, event);
    return any;
}

static void give_to_proton(struct amqp10 *t, struct bytes input)
{
    struct connection *c = t->connection;
    while (input.len > 0 && c->state <= CONNECTION_RUNNING) {
        pn_rwbytes_t room = pn_connection_driver_read_buffer(&t->driver);
        size_t len = MIN(room.size, input.len);
        if (len == 0)
            return;

        memcpy(room.start, input.ptr, len);
        input = bytes_from(input, len);
        pn_connection_driver_read_done(&t->driver, len);
        take_events(t);
    }
}

static enum status hold(struct amqp10 *t, struct bytes frame, struct amqp_error *err)
{
    if (t->held.len + frame.len > MAX_HELD_BYTES)
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "more than %d KiB came before the connection was open",
                           MAX_HELD_BYTES / KIB);
    write_bytes(&t->held, frame);
    return ST_OK;
}

struct bytes amqp10_receive(struct connection *c, struct bytes input)
{
    struct amqp10 *t = c->amqp10;
    connection_mark_changed(c);
    struct amqp_error err;
    enum status status = ST_OK;
    size_t given = 0, passed = 0;
    while (status == ST_OK && c->state <= CONNECTION_RUNNING) {
        struct bytes rest = bytes_from(input, passed);
        size_t size = amqp10_frame_size(rest);
        if (size > rest.len)
            break;
        struct bytes frame = bytes_slice(rest, 0, size);
        status = t->is_waiting ? hold(t, frame, &err)
                               : screening_check(frame, t->is_authenticated, &err);
        if (status != ST_OK)
            break;
        passed += size;
        /* A client need not wait for answers, but any frame of a handshake can make us wait. */
        if (c->state < CONNECTION_RUNNING && !t->is_waiting)
            give_to_proton(t, frame);
        if (t->is_waiting || c->state != CONNECTION_RUNNING)
            given = passed;
    }
    give_to_proton(t, bytes_slice(input, given, passed - given));
    if (status == ST_REFUSED && c->state <= CONNECTION_RUNNING)
        connection_fail(c, &err, 0);
    return c->state <= CONNECTION_RUNNING ? bytes_from(input, passed) : (struct bytes){};
}

static void take_held_frames(struct amqp10 *t)
{
    struct writer held = t->held;
    t->held = (struct writer){};
    amqp10_receive(t->connection, writer_bytes(&held));
    writer_free(&held);
}

/* Acting on one may add others, and so move them all. */
static void take_replies(struct amqp10 *t)
{
    struct connection *c = t->connection;
    struct writer taken = c->replies;
    c->replies = c->server->replies;
    struct frame frame;
    for (struct bytes rest = writer_bytes(&taken);
         frame_parse(rest, FRAME_MAX, &frame, &(struct amqp_error){}) == ST_OK;
         rest = bytes_from(rest, frame.payload.len + FRAME_OVERHEAD)) {
        struct reader arguments = {.rest = frame.payload};
        enum method_id id = read_u32(&arguments);
        struct attachment *a = attachment_numbered(t, frame.channel);
        if (a)
            attachment_on_reply(a, id, arguments);
        else if (frame.channel == 0)
            opening_on_reply(t, id, arguments);
    }
    taken.len = 0;
    c->server->replies = taken;
}

void amqp10_flush(struct connection *c)
{
    struct amqp10 *t = c->amqp10;
    /* Proton has no event for a session's window. */
    for (size_t i = 0; t->backlog_bytes > 0 && i < arrlenu(t->attachments); i++)
        if (t->attachments[i] && t->attachments[i]->backlog.len > 0)
            deliveries_on_flow(t->attachments[i]);
    do {
        if (c->replies.len > 0)
            take_replies(t);
        if (t->held.len > 0 && !t->is_waiting)
            take_held_frames(t);
        take_events(t);
        driver_write(t);
    } while (take_events(t) || c->replies.len > 0);
    connection_resume_output(c);
}

uint64_t amqp10_tick(struct connection *c)
{
    pn_connection_driver_t *driver = &c->amqp10->driver;
    /* Its heartbeats are in the socket that we are not reading, or no longer due. */
    bool is_heard = connection_wants_input(c) && c->state <= CONNECTION_RUNNING;
    pn_transport_set_idle_timeout(driver->transport, is_heard ? IDLE_TIMEOUT_MS : 0);
    int64_t due_ms = pn_transport_tick(driver->transport, (int64_t)connection_context(c)->now_ms);
    if (pn_connection_driver_write_buffer(driver).size > 0 ||
        pn_connection_driver_has_event(driver))
        connection_mark_changed(c);
    return due_ms ? (uint64_t)due_ms : UINT64_MAX;
}
