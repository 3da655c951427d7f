#include "broker/admin/callers.h"

#include "broker/logger.h"
#include "broker/net/https.h"
#include "broker/net/resources.h"
#include "broker/net/tls.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netinet/tcp.h>

enum {
    MAX_HEADERS_BYTES = 16 * KIB,
    /* Room for the headers, for the sizes of chunks, and for the start of the next request. */
    OVERHEAD_BYTES = 2 * MAX_HEADERS_BYTES,
    IDLE_TIMEOUT_S = 30,
    ACCEPT_PAUSE_MS = 1000,
    /* Closing with input unread would reset the connection, and the refusal would be lost. */
    LINGER_MS = 5000,
};

struct entrance {
    struct callers *all;
    struct evhttp *http;
    struct evconnlistener *socket;
    bool has_tls;
};

struct caller {
    struct entrance *entrance;
    struct bufferevent *stream;
    struct evhttp_connection *connection; /* nullptr until libevent has made it. */
    struct event *attention;
    struct request *request; /* That is being handled, or tried. */

    /* Of the request that is coming in. */
    struct writer head;
    size_t received, allowed, reserved;
    uint64_t hang_up_ms; /* 0 unless it has been turned down. */
    TAILQ_ENTRY(caller) entry;
};

struct callers {
    struct admin *admin;
    struct loop *loop;
    struct entrance **entrances;
    TAILQ_HEAD(, caller) list; /* The one that has gone longest without a request is first. */
    size_t count;
    uint64_t enabled_ms, warned_ms;
};

static void begin_request(struct caller *c, struct evhttp_request *http)
{
    struct request *r = c->request = admin_take(c->entrance->all->admin, http);
    const struct sockaddr *peer = evhttp_connection_get_addr(c->connection);
    char *host = nullptr;
    evhttp_connection_get_peer(c->connection, &host, &(ev_uint16_t){});
    snprintf(r->source, sizeof r->source, "%s", host ? host : "");
    r->loopback = peer && address_is_loopback(peer);
}

static void note_input(struct caller *c, size_t added)
{
    struct evbuffer *input = bufferevent_get_input(c->stream);
    size_t wanted = MIN(added, MAX_HEADERS_BYTES - c->head.len);
    struct evbuffer_ptr start;
    if (wanted > 0 &&
        evbuffer_ptr_set(input, &start, evbuffer_get_length(input) - added, EVBUFFER_PTR_SET) == 0)
        evbuffer_copyout_from(input, &start, writer_extend(&c->head, wanted), wanted);
    c->received += added;
}

static void on_input(struct evbuffer *, const struct evbuffer_cb_info *change, void *context)
{
    struct caller *c = context;
    if (change->n_added == 0 || c->hang_up_ms)
        return;
    note_input(c, change->n_added);
    if (c->head.len > 0 && tls_starts_with(c->head.data[0]) &&
        log_is_due(&c->entrance->all->warned_ms, *c->entrance->all->loop->now_ms))
        log_warn("%s speaks TLS to a plain HTTP port; TLS is at https-listen",
                 socket_describe(bufferevent_getfd(c->stream)).peer);
    if (c->received > c->allowed + OVERHEAD_BYTES) {
        bufferevent_disable(c->stream, EV_READ);
        event_active(c->attention, 0, 0);
    }
}

static void caller_free(struct caller *c)
{
    struct callers *all = c->entrance->all;
    if (c->request && c->request->trial_for)
        c->request->trial_for = nullptr;
    admin_reserve(all->admin, &c->reserved, 0);
    evbuffer_remove_cb(bufferevent_get_input(c->stream), on_input, c);
    bufferevent_decref(c->stream);
    event_free(c->attention);
    writer_free(&c->head);
    TAILQ_REMOVE(&all->list, c, entry);
    all->count--;
    free(c);
}

static void on_close(struct evhttp_connection *, void *context)
{
    caller_free(context);
}

static void hang_up(struct caller *c)
{
    struct evhttp_connection *connection = c->connection;
    evhttp_connection_set_closecb(connection, nullptr, nullptr);
    shutdown(bufferevent_getfd(c->stream), SHUT_RD); /* Ends a TLS handshake that holds it. */
    caller_free(c);
    evhttp_connection_free(connection);
}

static void make_room(struct callers *all)
{
    struct caller *c = TAILQ_FIRST(&all->list);
    while (c && (c->request || c->reserved || !c->connection))
        c = TAILQ_NEXT(c, entry);
    if (c)
        hang_up(c);
    if (log_is_due(&all->warned_ms, *all->loop->now_ms))
        log_warn("closing idle HTTP connections: this node takes %zu at a time", files_for_http());
}

static void adopt(struct caller *c)
{
    struct entrance *entrance = c->entrance;
    void *connection;
    bufferevent_getcb(c->stream, nullptr, nullptr, nullptr, &connection);
    c->connection = connection;
    if (connection) {
        evhttp_connection_set_closecb(connection, on_close, c);
        setsockopt(bufferevent_getfd(c->stream), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        if (entrance->has_tls)
            https_shake_hands(entrance->all->loop, c->stream);
    } else {
        caller_free(c);
    }
    if (entrance->all->count > files_for_http())
        make_room(entrance->all);
    evconnlistener_enable(entrance->socket);
}

/* What is read here decides only how much may come: the request itself is checked afresh. */
static void begin_trial(struct caller *c)
{
    write_u8(&c->head, '\0');
    char *rest = (char *)c->head.data, *line = strsep(&rest, "\n");
    const char *method = strsep(&line, " "), *target = line ? strsep(&line, " ") : "";
    struct evhttp_request *http = evhttp_request_new(nullptr, nullptr);
    INVARIANT(http != nullptr);
    while ((line = strsep(&rest, "\n")) && strchr(line, ':')) {
        line[strcspn(line, "\r")] = '\0';
        const char *name = strsep(&line, ":");
        if (line)
            evhttp_add_header(evhttp_request_get_input_headers(http), name,
                              line + strspn(line, " \t"));
    }
    begin_request(c, http);
    c->request->trial_for = c;
    admin_try(c->request,
              strcmp(method, "PUT") == 0    ? EVHTTP_REQ_PUT
              : strcmp(method, "POST") == 0 ? EVHTTP_REQ_POST
                                            : EVHTTP_REQ_GET,
              target);
    c->head.len = 0;
}

static void on_attention(evutil_socket_t, short, void *context)
{
    struct caller *c = context;
    loop_read_clocks(c->entrance->all->loop);
    if (!c->connection)
        adopt(c);
    else if (c->request || c->received <= c->allowed + OVERHEAD_BYTES)
        return;
    else if (c->reserved)
        hang_up(c);
    else
        begin_trial(c);
}

void caller_take_body(struct request *trial)
{
    struct caller *c = trial->trial_for;
    size_t max_bytes = request_max_body_bytes(trial);
    size_t bytes = strtoull(request_header(trial, "Content-Length"), nullptr, 10);
    if (!c || bytes > max_bytes || c->received > max_bytes + OVERHEAD_BYTES) {
        reply_too_large(trial);
    } else if (request_reserve(trial, &c->reserved, bytes ? bytes : max_bytes)) {
        c->allowed = c->reserved;
        c->request = nullptr;
        bufferevent_enable(c->stream, EV_READ);
        evhttp_request_free(trial->http);
        trial->http = nullptr;
    }
}

static void discard_input(struct bufferevent *stream, void *)
{
    evbuffer_drain(bufferevent_get_input(stream), SIZE_MAX);
}

static void on_end(struct bufferevent *, short, void *context)
{
    hang_up(context);
}

void caller_turn_down(struct request *trial, int status)
{
    struct caller *c = trial->trial_for;
    struct evbuffer *body = evhttp_request_get_output_buffer(trial->http);
    struct evbuffer *output = bufferevent_get_output(c->stream);
    evbuffer_add_printf(output, "HTTP/1.1 %d Refused\r\n", status);
    const struct evkeyval *header;
    TAILQ_FOREACH (header, evhttp_request_get_output_headers(trial->http), next)
        evbuffer_add_printf(output, "%s: %s\r\n", header->key, header->value);
    evbuffer_add_printf(output, "Connection: close\r\nContent-Length: %zu\r\n\r\n",
                        evbuffer_get_length(body));
    evbuffer_add_buffer(output, body);
    c->request = nullptr;
    c->hang_up_ms = trial->ctx->now_ms + LINGER_MS;
    bufferevent_setcb(c->stream, discard_input, nullptr, on_end, c);
    bufferevent_enable(c->stream, EV_READ | EV_WRITE);
}

static void on_request(struct evhttp_request *http, void *context)
{
    struct callers *all = context;
    struct caller *c = TAILQ_FIRST(&all->list);
    while (c->connection != evhttp_request_get_connection(http))
        c = TAILQ_NEXT(c, entry);
    if (c->request)
        c->request->trial_for = nullptr;
    TAILQ_REMOVE(&all->list, c, entry);
    TAILQ_INSERT_TAIL(&all->list, c, entry);
    c->allowed = SMALL_BODY_BYTES;
    c->head.len = c->received = 0;
    note_input(c, evbuffer_get_length(bufferevent_get_input(c->stream)));
    loop_read_clocks(all->loop);
    begin_request(c, http);
    c->request->reserved = c->reserved;
    c->reserved = 0;
}

void callers_end_request(struct callers *all, const struct request *r)
{
    struct caller *c;
    TAILQ_FOREACH (c, &all->list, entry)
        if (c->request == r)
            c->request = nullptr;
}

/* libevent makes its connection around the result, so the rest has to wait until it has. */
static struct bufferevent *on_accept(struct event_base *base, void *context)
{
    struct entrance *entrance = context;
    struct caller *c = NEW(struct caller);
    c->entrance = entrance;
    c->allowed = SMALL_BODY_BYTES;
    c->stream = entrance->has_tls ? https_stream_new(entrance->all->loop)
                                  : bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    c->attention = event_new(base, -1, 0, on_attention, c);
    INVARIANT(c->stream && c->attention);
    bufferevent_incref(c->stream);
    /* By default a turn writes 16 KiB, which is too slow for a backup on a busy node. */
    bufferevent_set_max_single_write(c->stream, 256 * KIB);
    evbuffer_add_cb(bufferevent_get_input(c->stream), on_input, c);
    event_active(c->attention, 0, 0);
    TAILQ_INSERT_TAIL(&entrance->all->list, c, entry);
    if (++entrance->all->count > files_for_http())
        evconnlistener_disable(entrance->socket);
    return c->stream;
}

/* Out of descriptors, say. The socket stays readable, so trying again at once would spin. */
static void on_accept_error(struct evconnlistener *socket, void *)
{
    log_warn("cannot accept an HTTP connection: %s", strerror(errno));
    evconnlistener_disable(socket);
}

void callers_tick(struct callers *all)
{
    uint64_t now_ms = *all->loop->now_ms;
    if (now_ms < all->enabled_ms + ACCEPT_PAUSE_MS)
        return;
    all->enabled_ms = now_ms;
    ARRAY_FOREACH (entrance, all->entrances)
        evconnlistener_enable((*entrance)->socket);
    for (struct caller *c = TAILQ_FIRST(&all->list), *next; c; c = next) {
        next = TAILQ_NEXT(c, entry);
        if (c->hang_up_ms && now_ms >= c->hang_up_ms)
            hang_up(c);
    }
}

void callers_listen(struct callers *all, const struct address *address, const char *what,
                    bool has_tls)
{
    struct entrance *e = NEW(struct entrance);
    *e = (struct entrance){all, evhttp_new(all->loop->base),
                           socket_listen(all->loop, address, what), has_tls};
    arrput(all->entrances, e);
    INVARIANT(e->http && evhttp_bind_listener(e->http, e->socket));
    evconnlistener_set_error_cb(e->socket, on_accept_error);
    evhttp_set_bevcb(e->http, on_accept, e);
    evhttp_set_gencb(e->http, on_request, all);
    evhttp_set_allowed_methods(e->http, UINT16_MAX);
    evhttp_set_max_headers_size(e->http, MAX_HEADERS_BYTES);
    evhttp_set_timeout(e->http, IDLE_TIMEOUT_S);
}

struct callers *callers_new(struct admin *admin, struct loop *loop)
{
    struct callers *all = NEW(struct callers);
    all->admin = admin;
    all->loop = loop;
    TAILQ_INIT(&all->list);
    return all;
}

void callers_free(struct callers *all)
{
    while (!TAILQ_EMPTY(&all->list))
        hang_up(TAILQ_FIRST(&all->list));
    ARRAY_FOREACH (entrance, all->entrances) {
        evhttp_free((*entrance)->http);
        free(*entrance);
    }
    arrfree(all->entrances);
    free(all);
}
