#include "broker/ctl/perf/connection.h"

#include "broker/ctl/trust.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdarg.h>
#include <unistd.h>

enum { PAUSE_US = 20000 }; /* After every broker has failed in turn. */

static void close_socket(struct connection *c)
{
    if (c->fd < 0)
        return;
    event_free(c->readable);
    event_free(c->writable);
    SSL_free(c->ssl);
    close(c->fd);
    c->ssl = nullptr;
    c->fd = -1;
}

static void start_timer(struct connection *c, uint64_t after_us)
{
    struct timeval wait = {(time_t)(after_us / 1000000), (suseconds_t)(after_us % 1000000)};
    event_add(c->timer, &wait);
}

/* The buffers stay as they are until it dials again, as the role may be in the midst of them. */
static void hang_up(struct connection *c)
{
    close_socket(c);
    c->is_broken = true;
    c->is_ready = false;
}

void connection_renew(struct connection *c)
{
    hang_up(c);
    start_timer(c, 0);
}

/* A name such as localhost has several addresses. */
static bool move_on(struct connection *c)
{
    if (c->address && (c->address = c->address->ai_next))
        return false;
    c->broker = &c->crew->brokers->items[++c->turn % c->crew->brokers->count];
    c->address = c->broker->addresses;
    return ++c->failures % c->crew->brokers->count == 0;
}

void connection_note(struct connection *c, const char *lead, struct bytes text)
{
    snprintf(c->run->problem, sizeof c->run->problem, "%s: %s%.*s", c->broker->url->authority, lead,
             BYTES_FORMAT(text));
}

void connection_break(struct connection *c, const char *format, ...)
{
    struct run *run = c->run;
    if (c->is_broken)
        return;
    if (c->is_leaving) {
        hang_up(c);
        c->crew->finished++;
        run_nudge(run);
        return;
    }
    char reason[384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    connection_note(c, "", bytes_of_string(reason));
    run->reconnects += c->is_ready;
    if (c->is_ready)
        c->address = nullptr;
    hang_up(c);
    bool has_tried_all = move_on(c);
    if (has_tried_all && !run->has_logged_in && c->id == 0)
        run_fail(run, CTL_UNREACHABLE, "no broker answers; the last was %s", run->problem);
    start_timer(c, has_tried_all ? PAUSE_US : 0);
}

void connection_refuse(struct connection *c, enum outcome outcome, struct bytes reason)
{
    run_fail(c->run, outcome, "%s: %.*s", c->broker->url->authority, BYTES_FORMAT(reason));
    hang_up(c);
}

void connection_write_login(struct connection *c)
{
    struct bytes user = bytes_of_string(c->broker->url->user);
    struct bytes password = bytes_of_string(c->broker->url->password);
    write_u32(&c->out, (uint32_t)(1 + user.len + 1 + password.len));
    write_u8(&c->out, 0);
    write_bytes(&c->out, user);
    write_u8(&c->out, 0);
    write_bytes(&c->out, password);
}

void connection_set_ready(struct connection *c)
{
    c->is_ready = true;
    c->failures = 0;
    if (c->was_ready)
        return;
    c->was_ready = true;
    c->crew->ready++;
    c->run->progressed_us = c->run->now_us;
    run_nudge(c->run);
}

void connection_leave(struct connection *c)
{
    c->is_leaving = true;
    c->is_ready = false;
    c->crew->role->dialect->say_goodbye(c);
}

/* Turns the result of a read or a write into a count of bytes, which is 0 if it has to wait. */
static size_t count_moved(struct connection *c, ssize_t result)
{
    if (result > 0)
        return (size_t)result;
    int cause = result < 0 ? errno : 0;
    int error = c->ssl ? SSL_get_error(c->ssl, (int)result) : SSL_ERROR_SYSCALL;
    if (error == SSL_ERROR_WANT_WRITE)
        event_add(c->writable, nullptr);
    else if (error == SSL_ERROR_SSL && trust_verdict(c->ssl))
        connection_break(c, "%s", trust_verdict(c->ssl));
    else if (error == SSL_ERROR_SSL)
        connection_break(c, "TLS failed: %s", ERR_reason_error_string(ERR_peek_last_error()));
    else if (error != SSL_ERROR_WANT_READ && (c->ssl || cause != EAGAIN))
        connection_break(c, "%s", cause ? strerror(cause) : "it has hung up");
    ERR_clear_error();
    return 0;
}

/* Returns whether all has gone. */
static bool flush(struct connection *c)
{
    for (size_t moved = 1; c->written < c->out.len; c->written += moved) {
        struct bytes rest = bytes_from(writer_bytes(&c->out), c->written);
        moved = count_moved(c, c->ssl ? SSL_write(c->ssl, rest.ptr, (int)rest.len)
                                      : write(c->fd, rest.ptr, rest.len));
        if (!moved && !c->ssl && !c->is_broken)
            event_add(c->writable, nullptr);
        if (!moved)
            return false;
        c->quiet_s = 0;
    }
    c->out.len = c->written = 0;
    return true;
}

static void give(struct connection *c)
{
    if (c->is_ready && c->crew->role->send)
        c->crew->role->send(c);
    bool has_more = !connection_has_room(c);
    if (!c->is_broken && flush(c) && has_more)
        start_timer(c, 0); /* After the other connections have had their turn. */
}

/* TLS gives a record at a time, and may hold more than the socket shows. */
static void take(struct connection *c)
{
    writer_reserve(&c->in, CONNECTION_BATCH_BYTES);
    size_t before = c->in.len, end = before + CONNECTION_BATCH_BYTES, moved;
    do {
        uint8_t *to = c->in.data + c->in.len;
        ssize_t got = c->ssl ? SSL_read(c->ssl, to, (int)(end - c->in.len))
                             : read(c->fd, to, end - c->in.len);
        /* What came before the end may say why, so the end is left for the next turn. */
        moved = got > 0 || c->in.len == before ? count_moved(c, got) : 0;
        c->in.len += moved;
    } while (moved && c->ssl && c->in.len < end && SSL_has_pending(c->ssl));
    if (c->is_broken || c->in.len == before)
        return;
    if (c->ssl && c->in.len == end)
        event_active(c->readable, EV_READ, 0);
    c->silent_s = 0;
    c->unread = writer_bytes(&c->in);
    c->crew->role->receive(c);
    c->in.len = c->unread.len;
    memmove(c->in.data, c->unread.ptr, c->unread.len);
}

static void on_socket(evutil_socket_t, short events, void *arg)
{
    struct connection *c = arg;
    run_read_clock(c->run);
    if (events & EV_READ)
        take(c);
    if (!c->is_broken)
        give(c);
}

static void secure(struct connection *c)
{
    c->ssl = trust_new_session(c->broker->url);
    INVARIANT(SSL_set_fd(c->ssl, c->fd));
    SSL_set_connect_state(c->ssl);
    SSL_set_mode(c->ssl, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_set_options(c->ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_set_read_ahead(c->ssl, true);
    SSL_set_default_read_buffer_len(c->ssl, CONNECTION_FRAME_BYTES);
}

static void dial(struct connection *c)
{
    c->is_broken = c->is_open = false;
    c->silent_s = 0;
    c->in.len = c->out.len = c->written = 0;
    c->frame_max = CONNECTION_FRAME_BYTES;
    if (!c->address) {
        connection_break(c, "its name does not resolve");
        return;
    }
    c->fd = socket(c->address->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (c->fd < 0) {
        connection_break(c, "cannot open a socket: %s", strerror(errno));
        return;
    }
    c->readable = event_new(c->run->base, c->fd, EV_READ | EV_PERSIST, on_socket, c);
    c->writable = event_new(c->run->base, c->fd, EV_WRITE, on_socket, c);
    setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(c->fd, c->address->ai_addr, c->address->ai_addrlen) != 0 && errno != EINPROGRESS) {
        connection_break(c, "%s", strerror(errno));
        return;
    }
    if (c->broker->url->is_tls)
        secure(c);
    write_bytes(&c->out, c->crew->role->dialect->greeting);
    event_add(c->readable, nullptr);
    event_add(c->writable, nullptr);
}

static void on_timer(evutil_socket_t, short, void *arg)
{
    struct connection *c = arg;
    run_read_clock(c->run);
    if (!c->is_broken)
        give(c);
    else if (!c->is_leaving)
        dial(c);
}

void connection_wake(struct connection *c, uint64_t after_us)
{
    if (c->is_ready)
        start_timer(c, after_us);
}

void connection_count_second(struct connection *c)
{
    if (++c->silent_s > 2 * CONNECTION_HEARTBEAT_S)
        connection_break(c, "it has been silent for %d s", 2 * CONNECTION_HEARTBEAT_S);
    if (++c->quiet_s < CONNECTION_HEARTBEAT_S / 2 || c->is_broken || !c->is_open || c->out.len)
        return;
    write_bytes(&c->out, c->crew->role->dialect->heartbeat);
    flush(c);
}

struct connection *connection_new(struct run *run, struct crew *crew, uint32_t id)
{
    struct connection *c = must_calloc(1, crew->role->size);
    *c = (struct connection){
        .run = run, .crew = crew, .id = id, .fd = -1, .turn = crew->first_broker + id};
    c->broker = &crew->brokers->items[c->turn % crew->brokers->count];
    c->address = c->broker->addresses;
    c->timer = evtimer_new(run->base, on_timer, c);
    if (crew->role->init)
        crew->role->init(c);
    dial(c);
    return c;
}

void connection_free(struct connection *c)
{
    if (c->crew->role->release)
        c->crew->role->release(c);
    close_socket(c);
    event_free(c->timer);
    writer_free(&c->in);
    writer_free(&c->out);
    free(c);
}
