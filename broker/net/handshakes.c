#include "broker/net/handshakes.h"

#include "broker/logger.h"
#include "broker/net/tls.h"
#include "broker/store/worker.h"

#include <errno.h>
#include <openssl/ssl.h>

enum {
    TIMEOUT_MS = 10 * 1000,
    /* Each holds 50 KB or more. The others wait, and their hellos stay in their sockets. */
    MAX_STARTED = 256,
    STALL_MS = 2000, /* After this, one that waits for its client gives its place to another. */
    MAX_WARNINGS_PER_SECOND = 10,
};

enum stage { SILENT, IN_LINE, COMPUTING, AWAITING_CLIENT };

struct handshake {
    struct handshake_request request;
    struct handshakes *all;
    enum stage stage;
    struct event *ready;
    uint64_t deadline_ms;
    uint64_t waited_ms, waiting_since_ms; /* For the client, since it started. */
    TAILQ_ENTRY(handshake) entry, stage_entry;

    struct job step;
    int outcome; /* As from SSL_get_error. */
    const char *problem;
};

TAILQ_HEAD(handshake_list, handshake);

struct handshakes {
    struct loop *loop;
    const struct settings *settings;
    struct renewal *renewal;
    struct worker *worker;
    struct handshake_list by_age, in_line, started;
    uint32_t started_count, warnings;
    uint64_t warnings_second;
    bool closing;
};

static void warn(const struct handshake *h, const char *problem)
{
    struct handshakes *all = h->all;
    uint64_t second = *all->loop->now_ms / 1000;
    all->warnings = second == all->warnings_second ? all->warnings + 1 : 1;
    all->warnings_second = second;
    if (all->warnings <= MAX_WARNINGS_PER_SECOND)
        log_warn("no TLS with %s: %s", h->request.socket.peer, problem);
}

static void finish(struct handshake *h, bool succeeded)
{
    struct handshakes *all = h->all;
    TAILQ_REMOVE(&all->by_age, h, entry);
    if (h->stage != SILENT)
        TAILQ_REMOVE(h->stage == IN_LINE ? &all->in_line : &all->started, h, stage_entry);
    all->started_count -= h->stage > IN_LINE;
    event_free(h->ready);
    /* Closing with input unread would reset the connection, and with it our last words. */
    if (!succeeded)
        recv(h->request.socket.fd, all->loop->scratch, LOOP_SCRATCH_BYTES, 0);
    h->request.done(&h->request, succeeded);
    free(h);
}

static void fail(struct handshake *h, const char *problem)
{
    warn(h, problem);
    finish(h, false);
}

static void compute(struct job *job)
{
    struct handshake *h = CONTAINER_OF(job, struct handshake, step);
    SSL *ssl = h->request.ssl;
    h->outcome = SSL_get_error(ssl, SSL_accept(ssl));
    h->problem = tls_take_error();
    if (SSL_get_verify_result(ssl) != X509_V_OK)
        h->problem = X509_verify_cert_error_string(SSL_get_verify_result(ssl));
}

static void conclude(struct job *job);

static void submit(struct handshake *h)
{
    h->stage = COMPUTING;
    h->step = (struct job){.run = compute, .done = conclude};
    worker_submit(h->all->worker, &h->step);
}

static void start(struct handshake *h)
{
    struct handshakes *all = h->all;
    struct handshake_request *request = &h->request;
    TAILQ_REMOVE(&all->in_line, h, stage_entry);
    TAILQ_INSERT_TAIL(&all->started, h, stage_entry);
    all->started_count++;
    if (!request->ssl) {
        request->ssl = renewal_new_session(all->renewal);
        INVARIANT(SSL_set_fd(request->ssl, request->socket.fd));
    }
    int required = all->settings->tls_require_client_cert ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
    if (request->asks_for_certificate && all->settings->tls_client_ca[0])
        SSL_set_verify(request->ssl, SSL_VERIFY_PEER | required, nullptr);
    submit(h);
}

static void start_those_in_line(struct handshakes *all)
{
    while (!TAILQ_EMPTY(&all->in_line) && all->started_count < MAX_STARTED && !all->closing)
        start(TAILQ_FIRST(&all->in_line));
}

static void take_first_byte(struct handshake *h)
{
    const struct handshake_request *request = &h->request;
    uint8_t first;
    ssize_t got = recv(request->socket.fd, &first, 1, MSG_PEEK);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
        loop_watch(h->ready, true);
    } else if (got <= 0) {
        finish(h, false); /* Load balancers check ports so, and it is not worth a line. */
    } else if (!tls_starts_with(first)) {
        send(request->socket.fd, request->plain_reply.ptr, request->plain_reply.len, MSG_NOSIGNAL);
        fail(h, "it sent plain text to a TLS port; use amqps:// or https://");
    } else {
        h->stage = IN_LINE;
        TAILQ_INSERT_TAIL(&h->all->in_line, h, stage_entry);
        start_those_in_line(h->all);
    }
}

static void on_ready(evutil_socket_t, short, void *context)
{
    struct handshake *h = context;
    loop_read_clocks(h->all->loop);
    if (h->stage == SILENT) {
        take_first_byte(h);
        return;
    }
    h->waited_ms += *h->all->loop->now_ms - h->waiting_since_ms;
    submit(h);
}

static void await_client(struct handshake *h, short event)
{
    if (h->ready)
        event_free(h->ready);
    h->ready = event_new(h->all->loop->base, h->request.socket.fd, event, on_ready, h);
    loop_watch(h->ready, true);
}

static bool is_late(const struct handshake *h)
{
    return *h->all->loop->now_ms >= h->deadline_ms;
}

static const char TOO_SLOW[] = "the handshake took more than 10 s";

static void conclude(struct job *job)
{
    struct handshake *h = CONTAINER_OF(job, struct handshake, step);
    h->stage = AWAITING_CLIENT;
    h->waiting_since_ms = *h->all->loop->now_ms;
    if (h->all->closing || h->outcome == SSL_ERROR_NONE)
        finish(h, !h->all->closing);
    else if (h->outcome != SSL_ERROR_WANT_READ && h->outcome != SSL_ERROR_WANT_WRITE)
        fail(h, h->problem);
    else if (is_late(h))
        fail(h, TOO_SLOW);
    else
        await_client(h, h->outcome == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE);
}

void handshakes_begin(struct handshakes *all, const struct handshake_request *request)
{
    struct handshake *h = NEW(struct handshake);
    *h = (struct handshake){*request, all, SILENT, .deadline_ms = *all->loop->now_ms + TIMEOUT_MS};
    TAILQ_INSERT_TAIL(&all->by_age, h, entry);
    await_client(h, EV_READ);
}

void handshakes_collect(struct handshakes *all)
{
    renewal_collect(all->renewal);
    worker_collect(all->worker);
    start_those_in_line(all);
}

void handshakes_tick(struct handshakes *all)
{
    uint64_t now_ms = *all->loop->now_ms;
    renewal_tick(all->renewal, now_ms);
    struct handshake *h, *next;
    for (h = TAILQ_FIRST(&all->by_age); h && is_late(h); h = next) {
        next = TAILQ_NEXT(h, entry);
        if (h->stage != COMPUTING)
            fail(h, TOO_SLOW);
    }
    for (h = TAILQ_FIRST(&all->started); h && !TAILQ_EMPTY(&all->in_line); h = next) {
        next = TAILQ_NEXT(h, stage_entry);
        if (h->stage == AWAITING_CLIENT && h->waited_ms + now_ms - h->waiting_since_ms >= STALL_MS)
            fail(h, "it has stalled in its handshake, and others are waiting");
        start_those_in_line(all);
    }
    start_those_in_line(all);
}

struct renewal *handshakes_renewal(const struct handshakes *all)
{
    return all->renewal;
}

struct handshakes *handshakes_new(struct loop *loop, const struct settings *settings, int wake_fd)
{
    struct handshakes *all = NEW(struct handshakes);
    all->loop = loop;
    all->settings = settings;
    all->renewal = renewal_new(settings, wake_fd);
    all->worker = worker_new("handshakes", wake_fd);
    TAILQ_INIT(&all->by_age);
    TAILQ_INIT(&all->in_line);
    TAILQ_INIT(&all->started);
    return all;
}

void handshakes_free(struct handshakes *all)
{
    all->closing = true;
    worker_free(all->worker);
    for (struct handshake *h = TAILQ_FIRST(&all->by_age), *next; h; h = next) {
        next = TAILQ_NEXT(h, entry);
        finish(h, false);
    }
    renewal_free(all->renewal);
    free(all);
}
