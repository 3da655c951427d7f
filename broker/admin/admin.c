/* Taking requests in: who sent them, what they ask for, and those that have to wait. */
#include "broker/admin/list.h"
#include "broker/logger.h"
#include "broker/net/loop.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/listener.h>
#include <time.h>

enum {
    MAX_HEADERS_BYTES = 16 * KIB,
    IDLE_TIMEOUT_S = 30,
    ACCEPT_PAUSE_MS = 1000,
    /* For all requests together, each time that they are advanced. */
    SHARE_OF_TURN_US = 2000,
};

struct admin {
    struct context *ctx;
    struct cluster *cluster;
    struct loop *loop;
    struct evhttp *http;
    struct evconnlistener *socket;
    uint64_t enabled_ms, share_ends_us;
    TAILQ_HEAD(requests, request) waiting;
};

const char *request_header(const struct request *r, const char *name)
{
    const char *value = evhttp_find_header(evhttp_request_get_input_headers(r->http), name);
    return value ? value : "";
}

const char *request_query(const struct request *r, const char *name)
{
    const char *value = evhttp_find_header(&r->query, name);
    return value && *value ? value : NULL;
}

bool request_query_is_true(const struct request *r, const char *name)
{
    const char *value = request_query(r, name);
    return value && strcasecmp(value, "true") == 0;
}

void *request_keep(struct request *r, void *state, void (*free_state)(void *state))
{
    if (r->state)
        r->free_state(r->state);
    r->free_state = free_state;
    return r->state = state;
}

static uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

bool request_has_time(struct request *r)
{
    if (now_us() < r->admin->share_ends_us)
        return true;
    context_stay_awake(r->ctx);
    return false;
}

/* Another site's page can have a browser post a form here, with the login that it remembers. */
static bool refuse_forgery(struct request *r)
{
    static const char JSON[] = "application/json";
    const char *site = request_header(r, "Sec-Fetch-Site");
    if (r->route->method == EVHTTP_REQ_GET)
        return false;
    if (*site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0)
        reply_error(r, HTTP_FORBIDDEN, "a page of another site may change nothing here");
    else if (r->route->method == EVHTTP_REQ_POST && *request_header(r, "Origin") &&
             strncasecmp(request_header(r, "Content-Type"), JSON, strlen(JSON)) != 0)
        reply_error(r, HTTP_UNSUPPORTED_TYPE, "a POST needs the header Content-Type: %s", JSON);
    return r->http == NULL;
}

static bool read_body(struct request *r)
{
    if (r->route->method != EVHTTP_REQ_POST && r->route->method != EVHTTP_REQ_PUT)
        return true;
    if (r->route->raw_body)
        return true;
    struct evbuffer *input = evhttp_request_get_input_buffer(r->http);
    struct bytes text = {evbuffer_pullup(input, -1), evbuffer_get_length(input)};
    if (bytes_has_prefix(text, BYTES_LITERAL("\xEF\xBB\xBF")))
        text = bytes_from(text, 3);
    json_error_t error;
    r->body = text.len
                  ? json_loadb((const char *)text.ptr, text.len, JSON_REJECT_DUPLICATES, &error)
                  : json_object();
    if (!json_is_object(r->body))
        reply_error(r, HTTP_BADREQUEST, "the body must be a JSON object: %s",
                    r->body ? "it is an array" : error.text);
    return json_is_object(r->body);
}

static bool node_can_serve(struct request *r)
{
    enum membership membership = report_membership(r->cluster);
    if (r->route->needs == NEEDS_NOTHING)
        return true;
    if (membership == MEMBERSHIP_ENDED)
        reply_error(r, HTTP_GONE, "%s was removed from its cluster; ask a member",
                    r->ctx->settings->name);
    else if (membership == MEMBERSHIP_PENDING)
        reply_error(r, HTTP_SERVUNAVAIL,
                    "%s has yet to join a cluster; its log says what it waits for",
                    r->ctx->settings->name);
    else if (r->route->needs == NEEDS_CATALOG && !cluster_can_route(r->cluster))
        reply_if_overdue(r, "this node does not reach a majority of the cluster");
    else
        return true;
    return false;
}

static bool log_in(struct request *r)
{
    const char *refusal = NULL;
    enum status status =
        r->user.ptr || r->route->access == ACCESS_PUBLIC ? ST_OK : access_log_in(r, &refusal);
    if (status == ST_REFUSED)
        reply_error(r, HTTP_UNAUTHORIZED, "%s", refusal);
    else if (status == ST_AGAIN)
        reply_if_overdue(r, "too many passwords are waiting to be checked");
    return status == ST_OK;
}

static void admit(struct request *r)
{
    if (refuse_forgery(r) || !node_can_serve(r) || !log_in(r) || !access_check(r) || !read_body(r))
        return;
    r->handler = r->route->handler;
    r->handler(r);
}

static void request_free(struct request *r)
{
    request_keep(r, NULL, NULL);
    listing_free(r->listing);
    submission_free(r->submission);
    for (size_t i = 0; i < MAX_PARAMETERS; i++)
        bytes_free(r->parameters[i]);
    evhttp_clear_headers(&r->query);
    bytes_free(r->user);
    json_decref(r->body);
    free(r);
}

static void on_request(struct evhttp_request *http, void *context)
{
    struct admin *admin = context;
    loop_read_clocks(admin->loop);
    const struct sockaddr *peer = evhttp_connection_get_addr(evhttp_request_get_connection(http));
    struct request *r = NEW(struct request);
    *r = (struct request){admin->ctx,
                          admin->cluster,
                          admin,
                          http,
                          .handler = admit,
                          .loopback = peer && address_is_loopback(peer),
                          .deadline_ms = admin->ctx->now_ms + PATIENCE_MS};
    TAILQ_INIT(&r->query);
    if (route_find(r))
        TAILQ_INSERT_HEAD(&admin->waiting, r, entry);
    else
        request_free(r);
}

/* Those that have had their turn go to the back, so that long ones take turns. */
void admin_advance(struct admin *admin)
{
    const struct request *last = TAILQ_LAST(&admin->waiting, requests);
    if (last)
        admin->share_ends_us = now_us() + SHARE_OF_TURN_US;
    while (last) {
        struct request *r = TAILQ_FIRST(&admin->waiting);
        TAILQ_REMOVE(&admin->waiting, r, entry);
        r->handler(r);
        last = r == last || !request_has_time(r) ? NULL : last;
        if (r->http)
            TAILQ_INSERT_TAIL(&admin->waiting, r, entry);
        else
            request_free(r);
    }
}

/* Out of descriptors, say. The socket stays readable, so trying again at once would spin. */
static void on_accept_error(struct evconnlistener *socket, void *context)
{
    (void)context;
    log_warn("cannot accept an HTTP connection: %s", strerror(errno));
    evconnlistener_disable(socket);
}

void admin_tick(struct admin *admin)
{
    if (admin->ctx->now_ms < admin->enabled_ms + ACCEPT_PAUSE_MS)
        return;
    admin->enabled_ms = admin->ctx->now_ms;
    evconnlistener_enable(admin->socket);
}

struct admin *admin_new(struct loop *loop, struct context *ctx, struct cluster *cluster)
{
    struct admin *admin = NEW(struct admin);
    *admin = (struct admin){ctx, cluster, loop, .http = evhttp_new(loop->base)};
    TAILQ_INIT(&admin->waiting);
    admin->socket = socket_listen(loop, &ctx->settings->http_listen, "http-listen");
    INVARIANT(admin->http && evhttp_bind_listener(admin->http, admin->socket));
    evconnlistener_set_error_cb(admin->socket, on_accept_error);
    evhttp_set_gencb(admin->http, on_request, admin);
    evhttp_set_allowed_methods(admin->http, UINT16_MAX);
    evhttp_set_max_headers_size(admin->http, MAX_HEADERS_BYTES);
    evhttp_set_max_body_size(admin->http, SMALL_BODY_BYTES);
    evhttp_set_timeout(admin->http, IDLE_TIMEOUT_S);
    return admin;
}

void admin_free(struct admin *admin)
{
    for (struct request *r; (r = TAILQ_FIRST(&admin->waiting));) {
        TAILQ_REMOVE(&admin->waiting, r, entry);
        reply_error(r, HTTP_SERVUNAVAIL, "this node is stopping");
        request_free(r);
    }
    evhttp_free(admin->http);
    free(admin);
}
