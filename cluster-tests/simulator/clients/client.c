#include "cluster-tests/simulator/clients/client.h"

#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/report.h"

#include <errno.h>
#include <stdarg.h>

enum { CHANNEL = 1, FRAME_BYTES = 128 * KIB, READ_BYTES = 64 * KIB, HANDSHAKE_US = 3 * SECOND };

static uint32_t connections_made;

void client_send(struct client *c, enum method_id id, const char *format, ...)
{
    struct writer *w = &c->out;
    size_t start = method_begin(w, method_class_of(id) == CLASS_CONNECTION ? 0 : CHANNEL, id);
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) {
        if (*format == '1')
            write_u8(w, (uint8_t)va_arg(arguments, int));
        else if (*format == '2')
            write_u16(w, (uint16_t)va_arg(arguments, int));
        else if (*format == '4')
            write_u32(w, (uint32_t)va_arg(arguments, int));
        else if (*format == '8')
            write_u64(w, va_arg(arguments, uint64_t));
        else if (*format == 's')
            write_short_string(w, bytes_of_string(va_arg(arguments, const char *)));
        else
            write_long_string(w, va_arg(arguments, struct bytes));
    }
    va_end(arguments);
    method_end(w, start);
}

void client_send_content(struct client *c, const struct properties *properties, struct bytes body)
{
    struct writer packed = {};
    properties_write(&packed, properties);
    frame_write_content(&c->out, CHANNEL, FRAME_BYTES, writer_bytes(&packed), body);
    writer_free(&packed);
}

void client_abort(struct client *c)
{
    if (c->established && !c->lost && excuses_fault_since(c->opened_us))
        tally(TALLY_SURVIVALS);
    c->lost = true;
    socket_close(c->socket);
}

static void lose(struct client *c, struct bytes why)
{
    c->lost = true;
    socket_close(c->socket);
    if (!c->established)
        return;
    trace("c%u lost %s: %.*s", c->id, c->host->name, BYTES_FORMAT(why));
    CHECK(c->is_doomed || excuses_cover(c->host, c->caught_up_us),
          "promise 2: c%u lost %s, which had a majority: %.*s", c->id, c->host->name,
          BYTES_FORMAT(why));
    tally(TALLY_EXCUSED);
}

static void take_close(struct client *c, struct reply *close)
{
    uint16_t code = read_u16(&close->arguments);
    struct bytes text = read_short_string(&close->arguments);
    if (code == AMQP_CONNECTION_FORCED) {
        lose(c, text);
        return;
    }
    bool timed_out = code == AMQP_PRECONDITION_FAILED &&
                     memmem(text.ptr, text.len, "timed out", strlen("timed out"));
    CHECK(c->is_doomed || code == c->tolerated_code || (timed_out && excuses_cover_timeouts()),
          "%s closed c%u with %u %.*s", c->host->name, c->id, code, BYTES_FORMAT(text));
    client_abort(c);
}

static void take_method(struct client *c)
{
    struct reply reply = {.arguments.rest = writer_bytes(&c->method),
                          .properties = writer_bytes(&c->properties),
                          .body = writer_bytes(&c->body)};
    switch (reply.id = read_u32(&reply.arguments)) {
    case CONNECTION_CLOSE:
    case CHANNEL_CLOSE:
        take_close(c, &reply);
        break;
    case BASIC_DELIVER:
    case BASIC_ACK:
    case BASIC_NACK:
    case BASIC_RETURN:
        CHECK(c->notified, "c%u got %s out of the blue", c->id, method_name(reply.id));
        c->notified(c, &reply);
        break;
    default:
        c->reply = reply;
    }
}

static void take_frame(struct client *c, const struct frame *frame)
{
    if (frame->type == FRAME_METHOD) {
        uint32_t id = method_peek_id(frame->payload);
        bool has_content = id == BASIC_DELIVER || id == BASIC_GET_OK || id == BASIC_RETURN;
        c->body_size = has_content ? UINT64_MAX : 0;
        c->method.len = c->body.len = 0;
        write_bytes(&c->method, frame->payload);
    } else if (frame->type == FRAME_HEADER) {
        c->body_size = load_be64(frame->payload.ptr + 4);
        c->properties.len = 0;
        write_bytes(&c->properties, bytes_from(frame->payload, CONTENT_HEADER_SIZE));
    } else {
        write_bytes(&c->body, frame->payload);
    }
    if (c->body.len == c->body_size)
        take_method(c);
}

/* It stops at an answer, which the next frame would overwrite. */
static bool take_frames(struct client *c)
{
    size_t before = c->in_taken;
    while (!c->lost && !c->reply.id) {
        struct frame frame;
        struct amqp_error err;
        enum status status =
            frame_parse(bytes_from(writer_bytes(&c->in), c->in_taken), FRAME_BYTES, &frame, &err);
        CHECK(status != ST_REFUSED, "c%u got a bad frame: %s", c->id, err.text);
        if (status == ST_AGAIN)
            break;
        c->in_taken += frame.payload.len + FRAME_OVERHEAD;
        take_frame(c, &frame);
    }
    return c->in_taken != before;
}

static void drop_front(struct writer *w, size_t len)
{
    if (len > 0)
        memmove(w->data, w->data + len, w->len -= len);
}

void client_poll(struct client *c, uint64_t until_us)
{
    c->reply.id = 0;
    while (!c->lost) {
        ssize_t sent = c->out.len ? socket_send(c->socket, writer_bytes(&c->out)) : 0;
        drop_front(&c->out, (size_t)MAX(sent, 0));
        if (take_frames(c))
            return;
        drop_front(&c->in, c->in_taken);
        c->in_taken = 0;
        writer_reserve(&c->in, READ_BYTES);
        ssize_t got = socket_receive(c->socket, c->in.data + c->in.len, READ_BYTES);
        if (got > 0) {
            c->in.len += (size_t)got;
        } else if (got == 0 || errno != EAGAIN) {
            lose(c, BYTES_LITERAL("the socket closed"));
        } else {
            if (now_us() >= until_us)
                return;
            fiber_wait(until_us);
            c->caught_up_us = now_us();
        }
    }
}

void client_idle(struct client *c, uint64_t duration_us)
{
    uint64_t until_us = now_us() + duration_us;
    do {
        client_poll(c, until_us);
        CHECK(!c->reply.id, "c%u got %s out of the blue", c->id, method_name(c->reply.id));
    } while (!c->lost && now_us() < until_us);
}

bool client_expect(struct client *c, enum method_id id)
{
    uint64_t until_us = c->established ? FOREVER : now_us() + HANDSHAKE_US;
    do
        client_poll(c, until_us);
    while (!c->lost && !c->reply.id && now_us() < until_us);
    if (!c->reply.id) {
        client_abort(c);
        return false;
    }
    CHECK(c->reply.id == id || (id == BASIC_GET_OK && c->reply.id == BASIC_GET_EMPTY),
          "c%u got %s instead of %s", c->id, method_name(c->reply.id), method_name(id));
    return true;
}

static bool shake_hands(struct client *c, struct host *host)
{
    c->host = host;
    c->established = c->lost = false;
    c->in.len = c->in_taken = c->out.len = 0;
    c->socket = NEW(struct socket);
    socket_connect(c->socket, host, AMQP_PORT);
    write_bytes(&c->out, BYTES_LITERAL("AMQP\0\0\x09\x01"));
    client_expect(c, CONNECTION_START);
    client_send(c, CONNECTION_START_OK, "tsts", NO_TABLE, "PLAIN",
                BYTES_LITERAL("\0" CLIENT_USER "\0" CLIENT_USER), "en_US");
    client_expect(c, CONNECTION_TUNE);
    client_send(c, CONNECTION_TUNE_OK, "242", CHANNEL, FRAME_BYTES, 0);
    client_send(c, CONNECTION_OPEN, "ss1", c->vhost ? c->vhost : "/", "", 0);
    client_expect(c, CONNECTION_OPEN_OK);
    client_send(c, CHANNEL_OPEN, "s", "");
    return client_expect(c, CHANNEL_OPEN_OK);
}

void client_connect(struct client *c, struct host *host)
{
    for (;; fiber_sleep(random_scale(5 * MS, 100 * MS))) {
        struct host *chosen = host ? host : &hosts[random_below(MAX_HOSTS)];
        while (!host && !chosen->serves)
            chosen = &hosts[random_below(MAX_HOSTS)];
        if (shake_hands(c, chosen))
            break;
    }
    c->id = ++connections_made;
    c->established = true;
    c->opened_us = c->caught_up_us = now_us();
    trace("c%u, %s, is on %s", c->id, c->role, c->host->name);
}

bool client_close(struct client *c)
{
    client_send(c, CHANNEL_CLOSE, "2s4", AMQP_REPLY_SUCCESS, "", 0);
    bool answered = client_expect(c, CHANNEL_CLOSE_OK);
    client_abort(c);
    return answered;
}
