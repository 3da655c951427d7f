/* Taking requests in: who sent them, what they ask for, and those that have to wait. */
#include "broker/admin/callers.h"
#include "broker/admin/list.h"
#include "broker/admin/preload.h"
#include "broker/admin/survey.h"
#include "broker/amqp/agent.h"
#include "broker/process.h"
#include "proto/clock.h"

enum {
    /* For all requests together, each time that they are advanced. */
    SHARE_OF_TURN_US = 500,
    MAX_RESERVED_BYTES = 256 * MIB,
};

struct admin {
    struct context *ctx;
    struct cluster *cluster;
    struct server *server;
    struct loop *loop;
    struct callers *callers;
    struct surveyor *surveyor;
    struct worker *worker;
    int wake_fd;
    uint64_t share_ends_us;
    size_t reserved;
    uint64_t crowded_until_ms;
    struct preload *preload;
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
    return value && *value ? value : nullptr;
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

static void free_json(void *value)
{
    json_decref(value);
}

json_t *request_keep_json(struct request *r, json_t *state)
{
    return request_keep(r, state, free_json);
}

struct surveyor *admin_surveyor(const struct admin *admin)
{
    return admin->surveyor;
}

bool request_has_time(struct request *r)
{
    if (monotonic_us() < r->admin->share_ends_us)
        return true;
    context_stay_awake(r->ctx);
    return false;
}

bool admin_reserve(struct admin *admin, size_t *held, size_t bytes)
{
    size_t others = admin->reserved - *held;
    if (bytes > *held && others > 0 && others + bytes > MAX_RESERVED_BYTES) {
        admin->crowded_until_ms = admin->ctx->now_ms + HEARTBEAT_MS;
        return false;
    }
    admin->reserved = others + bytes;
    *held = bytes;
    return true;
}

bool request_reserve(struct request *r, size_t *held, size_t bytes)
{
    if (admin_reserve(r->admin, held, bytes))
        return true;
    reply_if_overdue(r, "other large requests are under way; try again");
    return false;
}

bool admin_is_crowded(const struct admin *admin)
{
    return admin->ctx->now_ms <= admin->crowded_until_ms;
}

void request_renew_patience(struct request *r)
{
    r->deadline_ms = r->ctx->now_ms + PATIENCE_MS;
}

void request_proceed(struct request *r, handler_fn *step)
{
    r->handler = step;
    step(r);
}

static void run_work(struct job *job)
{
    struct request *r = CONTAINER_OF(job, struct request, job);
    r->work(r);
}

static void end_work(struct job *job)
{
    struct request *r = CONTAINER_OF(job, struct request, job);
    r->work = nullptr;
    request_renew_patience(r);
}

void request_work(struct request *r, size_t bytes, handler_fn *work, handler_fn *then)
{
    if (bytes <= SMALL_BODY_BYTES) {
        work(r);
        request_proceed(r, then);
        return;
    }
    r->handler = then;
    r->work = work;
    r->job = (struct job){.run = run_work, .done = end_work};
    worker_submit(r->admin->worker, &r->job);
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
    return r->http == nullptr;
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

static void admit(struct request *r)
{
    if (refuse_forgery(r) || !node_can_serve(r) || !access_log_in(r) || !access_check(r))
        return;
    if (r->is_trial)
        caller_take_body(r);
    else
        body_take(r);
}

static void free_body(struct job *job)
{
    json_decref(CONTAINER_OF(job, struct request, job)->body);
}

static void free_rest(struct job *job)
{
    struct request *r = CONTAINER_OF(job, struct request, job);
    admin_reserve(r->admin, &r->reserved, 0);
    free(r);
}

static void request_free(struct request *r)
{
    callers_end_request(r->admin->callers, r);
    request_keep(r, nullptr, nullptr);
    listing_free(r->listing);
    submission_free(r->submission);
    survey_free(r->survey);
    agent_free(r->agent);
    for (size_t i = 0; i < MAX_PARAMETERS; i++)
        bytes_free(r->parameters[i]);
    evhttp_clear_headers(&r->query);
    bytes_free(r->user);
    login_free(r->login);
    r->job = (struct job){.run = free_body, .done = free_rest};
    if (r->body && r->reserved && r->admin->worker) {
        worker_submit(r->admin->worker, &r->job);
    } else {
        free_body(&r->job);
        free_rest(&r->job);
    }
}

static void find_route(struct request *r)
{
    if (route_find(r, evhttp_request_get_command(r->http), evhttp_request_get_evhttp_uri(r->http)))
        request_proceed(r, admit);
}

struct request *admin_take(struct admin *admin, struct evhttp_request *http)
{
    struct request *r = NEW(struct request);
    *r = (struct request){admin->ctx,
                          admin->cluster,
                          admin->server,
                          admin->loop,
                          admin,
                          http,
                          .handler = find_route,

                          .deadline_ms = admin->ctx->now_ms + PATIENCE_MS};
    TAILQ_INIT(&r->query);
    TAILQ_INSERT_HEAD(&admin->waiting, r, entry);
    return r;
}

void admin_try(struct request *r, enum evhttp_cmd_type method, const char *target)
{
    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    r->is_trial = true;
    r->handler = admit;
    route_find(r, method, uri);
    if (uri)
        evhttp_uri_free(uri);
}

/* Those that have had their turn go to the back, so that long ones take turns. */
void admin_advance(struct admin *admin)
{
    surveyor_advance(admin->surveyor);
    if (cluster_is_preloading(admin->cluster))
        cluster_set_preloading(admin->cluster, !preload_advance(admin->preload));
    const struct request *last = TAILQ_LAST(&admin->waiting, requests);
    if (last || admin->reserved)
        worker_collect(admin->worker);
    if (last)
        admin->share_ends_us = monotonic_us() + SHARE_OF_TURN_US;
    while (last) {
        struct request *r = TAILQ_FIRST(&admin->waiting);
        TAILQ_REMOVE(&admin->waiting, r, entry);
        if (r->http && !r->work)
            r->handler(r);
        last = r == last || !request_has_time(r) ? nullptr : last;
        if (r->http)
            TAILQ_INSERT_TAIL(&admin->waiting, r, entry);
        else
            request_free(r);
    }
}

void admin_tick(struct admin *admin)
{
    callers_tick(admin->callers);
}

static void start_worker(void *argument)
{
    struct admin *admin = argument;
    admin->worker = worker_new("admin", admin->wake_fd);
}

struct admin *admin_new(struct loop *loop, struct context *ctx, struct cluster *cluster,
                        struct server *server, int wake_fd)
{
    struct admin *admin = NEW(struct admin);
    *admin = (struct admin){ctx,
                            cluster,
                            server,
                            loop,
                            callers_new(admin, loop),
                            surveyor_new((struct respondent){ctx, cluster, server}),
                            .wake_fd = wake_fd};
    process_run_in_background(start_worker, admin);
    TAILQ_INIT(&admin->waiting);
    callers_listen(admin->callers, &ctx->settings->http_listen, "http-listen", false);
    if (ctx->settings->https_listen.port)
        callers_listen(admin->callers, &ctx->settings->https_listen, "https-listen", true);
    admin->preload = preload_new(ctx, cluster);
    cluster_set_preloading(cluster, admin->preload != nullptr);
    return admin;
}

void admin_free(struct admin *admin)
{
    worker_free(admin->worker);
    admin->worker = nullptr;
    for (struct request *r; (r = TAILQ_FIRST(&admin->waiting));) {
        TAILQ_REMOVE(&admin->waiting, r, entry);
        if (r->http)
            reply_error(r, HTTP_SERVUNAVAIL, "this node is stopping");
        request_free(r);
    }
    callers_free(admin->callers);
    surveyor_free(admin->surveyor);
    preload_free(admin->preload);
    free(admin);
}
