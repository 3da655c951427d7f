/* The cluster as a whole: its totals, its name and its version. */
#include "broker/admin/node_facts.h"
#include "broker/admin/parameters.h"
#include "broker/admin/stats.h"
#include "broker/admin/topology.h"
#include "broker/amqp/connection.h"
#include "broker/cluster/vitals.h"
#include "broker/version.h"

#include <openssl/crypto.h>

enum { QUEUES_PER_ANSWER = 2048 };
enum total {
    TOTAL_READY,
    TOTAL_WAITING,
    TOTAL_UNACKED,
    TOTAL_CONSUMERS,
    TOTAL_CONNECTIONS,
    TOTAL_CHANNELS,
    TOTALS
};

/* With "vhosts", an object whose keys are their names, only those count; with "user", only that
 * user's connections. */
static bool counts_vhost(const json_t *question, const struct vhost *vhost)
{
    const json_t *vhosts = json_object_get(question, "vhosts");
    return !vhosts || json_object_getn(vhosts, (const char *)vhost->name.ptr, vhost->name.len);
}

static void add_clients(const struct respondent *node, const json_t *question, uint64_t *totals,
                        struct stats *stats)
{
    const struct context *ctx = node->ctx;
    struct bytes user = bytes_of_json(json_object_get(question, "user"));
    if (!user.ptr) {
        stats_add_meter(stats, ctx->meter, ctx->now_ms);
        const uint64_t *counts = ctx->meter->totals;
        totals[TOTAL_CONNECTIONS] =
            counts[COUNT_CONNECTION_CREATED] - counts[COUNT_CONNECTION_CLOSED];
        totals[TOTAL_CHANNELS] = counts[COUNT_CHANNEL_CREATED] - counts[COUNT_CHANNEL_CLOSED];
        return;
    }
    for (struct vhost *v = catalog_vhosts(cluster_catalog(node->cluster)); v; v = v->hh.next)
        if (counts_vhost(question, v))
            stats_add_meter(stats, v->entity.meter, ctx->now_ms);
    const struct connection *c;
    TAILQ_FOREACH (c, &node->server->connections, entry)
        if (c->state == CONNECTION_RUNNING && !c->is_agent && bytes_equal(c->user_name, user)) {
            totals[TOTAL_CONNECTIONS]++;
            totals[TOTAL_CHANNELS] += c->open_channels;
        }
}

/* Each node answers for the queues that it leads. */
static json_t *answer_totals(const struct respondent *node, const json_t *question)
{
    const struct catalog *catalog = cluster_catalog(node->cluster);
    uint64_t from = (uint64_t)json_integer_value(json_object_get(question, "from"));
    uint64_t totals[TOTALS] = {};
    json_t *answer = json_object(), *packed = json_array();
    if (from == 0) {
        struct stats stats = {};
        add_clients(node, question, totals, &stats);
        json_object_set_new(answer, "stats", stats_pack(&stats, NODE_COUNTS));
        json_object_set_new(answer, "listeners", json_of_listeners(node->ctx->settings));
    }
    const struct queue_info *q = catalog_queue_from(catalog, from);
    for (size_t i = 0; q && i < QUEUES_PER_ANSWER; i++, q = catalog_next_queue(catalog, q)) {
        struct queue_counts counts;
        if (q->delays_for || !counts_vhost(question, q->destination.vhost) ||
            !vitals_count_queue(node->cluster, q, &counts))
            continue;
        totals[TOTAL_READY] += counts.ready;
        totals[TOTAL_WAITING] += counts.waiting;
        totals[TOTAL_UNACKED] += counts.unacked;
        totals[TOTAL_CONSUMERS] += counts.consumers;
    }
    for (size_t i = 0; i < TOTALS; i++)
        json_array_append_new(packed, json_integer((json_int_t)totals[i]));
    json_object_set_new(answer, "totals", packed);
    if (q)
        json_object_set_new(answer, "next", json_integer((json_int_t)q->settings.id));
    return answer;
}

const struct topic TOTALS_TOPIC = {"totals", answer_totals};

struct summing {
    json_int_t totals[TOTALS], queues, exchanges;
    struct stats stats;
    json_t *listeners;
};

static void free_summing(void *state)
{
    json_decref(((struct summing *)state)->listeners);
    free(state);
}

static json_t *json_of_exchange_types(void)
{
    static const char *const TYPES[] = {
        "direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message"};
    json_t *types = json_array();
    for (size_t i = 0; i < ARRAY_LEN(TYPES); i++)
        json_array_append_new(types, json_pack("{s:s, s:b}", "name", TYPES[i], "enabled", true));
    return types;
}

static void await_totals(struct request *r)
{
    struct summing *s = r->state;
    for (const json_t *answer; (answer = survey_next(r));) {
        for (size_t i = 0; i < TOTALS; i++)
            s->totals[i] +=
                json_integer_value(json_array_get(json_object_get(answer, "totals"), i));
        stats_add_packed(&s->stats, json_object_get(answer, "stats"));
        json_array_extend(s->listeners, json_object_get(answer, "listeners"));
    }
    if (!survey_is_over(r))
        return;
    const json_int_t *t = s->totals;
    json_t *overview = json_pack(
        "{s:s, s:s, s:s, s:s, s:s, s:o, s:o, s:s, s:b, s:s, s:o, s:o, s:{s:I, s:I, s:I}, "
        "s:{s:I, s:I, s:I, s:I, s:I}}",
        "product_name", "Tercet", "product_version", TERCET_VERSION, "rabbitmq_version",
        RABBITMQ_VERSION, "management_version", RABBITMQ_VERSION, "crypto_lib_version",
        OpenSSL_version(OPENSSL_VERSION), "cluster_name", json_of_cluster_name(r->cluster), "node",
        json_of_text(r->ctx->settings->name), "rates_mode", "basic", "disable_stats", false,
        "default_queue_type", "classic", "exchange_types", json_of_exchange_types(),
        "message_stats", json_of_message_stats(&s->stats, CHANNEL_COUNTS), "queue_totals",
        "messages", t[TOTAL_READY] + t[TOTAL_WAITING] + t[TOTAL_UNACKED], "messages_ready",
        t[TOTAL_READY], "messages_unacknowledged", t[TOTAL_UNACKED], "object_totals", "queues",
        s->queues, "exchanges", s->exchanges, "consumers", t[TOTAL_CONSUMERS], "connections",
        t[TOTAL_CONNECTIONS], "channels", t[TOTAL_CHANNELS]);
    if (request_has_tag(r, ACCESS_MONITORING))
        json_object_update_new(overview,
                               json_pack("{s:o, s:O}", "churn_rates", json_of_churn(&s->stats),
                                         "listeners", s->listeners));
    reply_json(r, HTTP_OK, overview);
}

static void get_overview(struct request *r)
{
    struct summing *s = request_keep(r, NEW(struct summing), free_summing);
    s->listeners = json_array();
    bool sees_all = request_has_tag(r, ACCESS_MONITORING);
    json_t *vhosts = sees_all ? nullptr : json_object();
    for (const struct vhost *v = catalog_vhosts(cluster_catalog(r->cluster)); v; v = v->hh.next) {
        if (!sees_all && !request_sees_vhost(r, v->name))
            continue;
        s->queues += v->queue_count;
        s->exchanges += HASH_COUNT(v->exchanges);
        json_object_setn_new(vhosts, (const char *)v->name.ptr, v->name.len, json_true());
    }
    survey_begin(r, &TOTALS_TOPIC,
                 sees_all
                     ? json_object()
                     : json_pack("{s:o, s:o}", "vhosts", vhosts, "user", json_of_bytes(r->user)));
    request_proceed(r, await_totals);
}

static void get_cluster_name(struct request *r)
{
    reply_json(r, HTTP_OK, json_pack("{s:o}", "name", json_of_cluster_name(r->cluster)));
}

static void put_cluster_name(struct request *r)
{
    struct bytes name = {};
    struct amqp_error err;
    Pb__Definition *parameter;
    if (field_as_name(r->body, "name", &name, &err) != ST_OK || name.len == 0) {
        reply_error(r, HTTP_BADREQUEST, "'name' must be a string of 1 to %d bytes", UINT8_MAX);
        return;
    }
    INVARIANT(parameter_of_json(BYTES_LITERAL("cluster_name"), json_object_get(r->body, "name"),
                                &parameter, &err) == ST_OK);
    request_submit(r, COMMAND(DECLARE, declare, parameter), reply_no_content);
    protobuf_free(parameter);
}

static void get_version(struct request *r)
{
    reply_json(r, HTTP_OK, json_string(RABBITMQ_VERSION));
}

/* Those of RabbitMQ's flags that name something which a client can use here. None can be off. */
static const struct feature {
    const char *name, *description;
} FEATURES[] = {
    {"detailed_queues_endpoint", "The route /api/queues/detailed"},
    {"drop_unroutable_metric", "Counting the messages that no queue takes"},
    {"empty_basic_get_metric", "Counting the gets that find no message"},
    {"implicit_default_bindings", "Every queue is bound to the default exchange"},
    {"maintenance_mode_status", "Draining a node"},
    {"quorum_queue", "Replicated queues"},
    {"stream_filtering", "Filters for the readers of a stream"},
    {"stream_queue", "Streams"},
    {"user_limits", "Limits on a user's connections and channels"},
    {"virtual_host_metadata", "A vhost's description and tags"},
};

static void get_feature_flags(struct request *r)
{
    json_t *flags = json_array();
    for (const struct feature *f = FEATURES; f < FEATURES + ARRAY_LEN(FEATURES); f++)
        json_array_append_new(flags,
                              json_pack("{s:s, s:s, s:s, s:s, s:s, s:s}", "name", f->name, "desc",
                                        f->description, "doc_url", "", "state", "enabled",
                                        "stability", "required", "provided_by", "tercet"));
    reply_array(r, flags);
}

static void enable_feature_flag(struct request *r)
{
    for (size_t i = 0; i < ARRAY_LEN(FEATURES) && r->http; i++)
        if (bytes_is(r->parameters[0], FEATURES[i].name))
            reply_no_content(r);
    if (r->http)
        reply_error(r, HTTP_BADREQUEST, "unsupported");
}

/* Nothing is deprecated, and there are no plug-ins. */
static void get_none(struct request *r)
{
    reply_array(r, json_array());
}

static void get_auth(struct request *r)
{
    reply_json(r, HTTP_OK, json_pack("{s:b}", "oauth_enabled", false));
}

const struct route OVERVIEW_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/overview", get_overview, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/cluster-name", get_cluster_name, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/cluster-name", put_cluster_name, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_GET, "/api/version", get_version, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/feature-flags", get_feature_flags, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/deprecated-features", get_none, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/deprecated-features/used", get_none, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/extensions", get_none, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/auth", get_auth, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_PUT, "/api/feature-flags/*/enable", enable_feature_flag,
     .access = ACCESS_ADMINISTRATOR},
    {},
};
