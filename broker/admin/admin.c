/* Taking requests in: who sent them, what they ask for, and those that have to wait. */
#include "broker/admin/request.h"
#include "broker/logger.h"
#include "broker/login.h"
#include "broker/net/loop.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/listener.h>
#include <openssl/evp.h>

enum {
    MAX_HEADERS_BYTES = 16 * KIB,
    MAX_BODY_BYTES = 64 * KIB,
    IDLE_TIMEOUT_S = 30,
    PATIENCE_MS = 6000,
    ACCEPT_PAUSE_MS = 1000,
};

/* A `*` stands for one segment of the path. */
static const struct route {
    enum evhttp_cmd_type method;
    const char *path;
    handler_fn *handler;
} ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/cluster", get_cluster},
    {EVHTTP_REQ_GET, "/api/members", get_members},
    {EVHTTP_REQ_POST, "/api/members", post_member},
    {EVHTTP_REQ_DELETE, "/api/members/*", delete_member},
    {EVHTTP_REQ_PUT, "/api/members/*/drain", put_drain},
    {EVHTTP_REQ_DELETE, "/api/members/*/drain", delete_drain},
    {EVHTTP_REQ_GET, "/api/shards", get_shards},
    {EVHTTP_REQ_POST, "/api/rebalance", post_rebalance},
    {EVHTTP_REQ_GET, "/api/recovery", get_recovery},
    {EVHTTP_REQ_POST, "/api/recovery", post_recovery},
    {EVHTTP_REQ_GET, "/api/queues", get_queues},
    {EVHTTP_REQ_GET, "/api/queues/*", get_queues},
    {EVHTTP_REQ_GET, "/api/queues/*/*", get_queue},
};

struct admin {
    struct context *ctx;
    struct cluster *cluster;
    struct loop *loop;
    struct evhttp *http;
    struct evconnlistener *socket;
    uint64_t enabled_ms;
    TAILQ_HEAD(, request) waiting;
};

static const char *header_of(const struct request *r, const char *name)
{
    const char *value = evhttp_find_header(evhttp_request_get_input_headers(r->http), name);
    return value ? value : "";
}

static bool log_in(struct request *r)
{
    static const char SCHEME[] = "Basic ";
    const char *header = header_of(r, "Authorization"),
               *refusal = "Log in with HTTP basic authentication";
    if (strncasecmp(header, SCHEME, strlen(SCHEME)) == 0) {
        unsigned char decoded[MAX_HEADERS_BYTES + 1] = "";
        const char *encoded = header + strlen(SCHEME);
        /* The padding comes out as NULs, which end the text. */
        EVP_DecodeBlock(decoded, (const unsigned char *)encoded,
                        (int)strnlen(encoded, MAX_HEADERS_BYTES));
        char *password = (char *)decoded, *user = strsep(&password, ":");
        const struct sockaddr *peer =
            evhttp_connection_get_addr(evhttp_request_get_connection(r->http));
        refusal = login_refusal(r->ctx->settings, bytes_of_string(user),
                                bytes_of_string(password ? password : ""),
                                peer && address_is_loopback(peer));
    }
    if (!refusal)
        return true;
    evhttp_add_header(evhttp_request_get_output_headers(r->http), "WWW-Authenticate",
                      "Basic realm=\"Tercet\", charset=\"UTF-8\"");
    reply_error(r, HTTP_UNAUTHORIZED, "%s", refusal);
    return false;
}

/* Fills in the segments that the stars stand for, still encoded. */
static bool matches(const char *pattern, const char *path, struct bytes segments[MAX_PARAMETERS])
{
    for (; *pattern; pattern++) {
        size_t len = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (len == 0)
            return false;
        if (*pattern == '*')
            *segments++ = (struct bytes){(const uint8_t *)path, len};
        path += len;
    }
    return path[*path == '/'] == '\0';
}

static struct bytes decode(struct bytes segment)
{
    struct bytes decoded;
    char *encoded = strndup((const char *)segment.ptr, segment.len);
    INVARIANT(encoded != NULL);
    decoded.ptr = (uint8_t *)evhttp_uridecode(encoded, false, &decoded.len);
    INVARIANT(decoded.ptr != NULL);
    free(encoded);
    return decoded;
}

static bool find_route(struct request *r)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(r->http));
    bool path_exists = false;
    for (const struct route *route = ROUTES; path && route < ROUTES + ARRAY_LEN(ROUTES); route++) {
        struct bytes segments[MAX_PARAMETERS] = {0};
        if (!matches(route->path, path, segments))
            continue;
        path_exists = true;
        if (route->method != evhttp_request_get_command(r->http))
            continue;
        r->handler = route->handler;
        for (size_t i = 0; i < MAX_PARAMETERS && segments[i].len; i++)
            r->parameters[i] = decode(segments[i]);
        return true;
    }
    if (path_exists)
        reply_error(r, HTTP_BADMETHOD, "%s does not take this method", path);
    else
        reply_error(r, HTTP_NOTFOUND, "there is no such route; try /api/cluster");
    return false;
}

static bool read_body(struct request *r)
{
    static const char JSON[] = "application/json";
    if (evhttp_request_get_command(r->http) != EVHTTP_REQ_POST)
        return true;
    /* No other site's page can make a browser send that, with the login that it remembers. */
    if (strncasecmp(header_of(r, "Content-Type"), JSON, strlen(JSON)) != 0) {
        reply_error(r, HTTP_UNSUPPORTED_TYPE, "a POST needs the header Content-Type: %s", JSON);
        return false;
    }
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

static void request_free(struct request *r)
{
    if (r->state)
        r->free_state(r->state);
    for (size_t i = 0; i < MAX_PARAMETERS; i++)
        bytes_free(r->parameters[i]);
    json_decref(r->body);
    free(r);
}

static void on_request(struct evhttp_request *http, void *context)
{
    struct admin *admin = context;
    loop_read_clocks(admin->loop);
    struct request *r = NEW(struct request);
    *r = (struct request){admin->ctx, admin->cluster, http,
                          .deadline_ms = admin->ctx->now_ms + PATIENCE_MS};
    if (log_in(r) && find_route(r) && read_body(r))
        TAILQ_INSERT_TAIL(&admin->waiting, r, entry);
    else
        request_free(r);
}

static void advance(struct request *r)
{
    enum membership membership = report_membership(r->cluster);
    if (membership == MEMBERSHIP_ENDED)
        reply_error(r, HTTP_GONE, "%s was removed from its cluster; ask a member",
                    r->ctx->settings->name);
    else if (membership == MEMBERSHIP_PENDING)
        reply_error(r, HTTP_SERVUNAVAIL,
                    "%s has yet to join a cluster; its log says what it waits for",
                    r->ctx->settings->name);
    else
        r->handler(r);
}

void admin_advance(struct admin *admin)
{
    for (struct request *r = TAILQ_FIRST(&admin->waiting), *next; r; r = next) {
        next = TAILQ_NEXT(r, entry);
        advance(r);
        if (!r->http) {
            TAILQ_REMOVE(&admin->waiting, r, entry);
            request_free(r);
        }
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
    evhttp_set_max_body_size(admin->http, MAX_BODY_BYTES);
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
