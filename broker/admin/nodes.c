/* The members as RabbitMQ's nodes. */
#include "broker/admin/node_facts.h"
#include "broker/admin/stats.h"
#include "broker/amqp/connection.h"
#include "broker/store/data_dir.h"
#include "broker/version.h"

#include <sys/resource.h>
#include <unistd.h>

json_t *json_of_listeners(const struct settings *settings)
{
    const struct {
        const char *protocol;
        const struct address *address;
        bool is_tls, is_on;
    } ALL[] = {
        {"amqp", &settings->amqp_listen, false, true},
        {"amqp/ssl", &settings->amqps_listen, true, true},
        {"clustering", &settings->peer_listen, false, settings->secret[0] != '\0'},
        {"http", &settings->http_listen, false, true},
        {"https", &settings->https_listen, true, true},
    };
    json_t *listeners = json_array();
    for (size_t i = 0; i < ARRAY_LEN(ALL); i++)
        if (ALL[i].is_on && ALL[i].address->port)
            json_array_append_new(listeners, json_pack("{s:o, s:s, s:o, s:i, s:b}", "node",
                                                       json_of_text(settings->name), "protocol",
                                                       ALL[i].protocol, "ip_address",
                                                       json_of_text(ALL[i].address->host), "port",
                                                       ALL[i].address->port, "tls", ALL[i].is_tls));
    return listeners;
}

static json_t *answer_node(const struct respondent *node, const json_t *)
{
    const struct context *ctx = node->ctx;
    const struct settings *settings = ctx->settings;
    struct rlimit files = {};
    getrlimit(RLIMIT_NOFILE, &files);
    uint64_t free_bytes = data_dir_free_bytes(settings->data_dir);
    struct stats stats = {};
    stats_add_meter(&stats, ctx->meter, ctx->now_ms);
    json_t *object = json_pack(
        "{s:o, s:b, s:o, s:I, s:i, s:I, s:I, s:b, s:I, s:I, s:b, s:I, s:I, s:o, s:s, s:s, s:s, "
        "s:o}",
        "name", json_of_text(settings->name), "running", true, "os_pid",
        json_sprintf("%d", getpid()), "uptime", (json_int_t)(ctx->now_ms - ctx->vitals.started_ms),
        "processors", (int)sysconf(_SC_NPROCESSORS_ONLN), "mem_used",
        (json_int_t)ctx->vitals.memory_bytes, "mem_limit", (json_int_t)ctx->vitals.max_memory_bytes,
        "mem_alarm", node->server->memory.alarm, "disk_free", (json_int_t)free_bytes,
        "disk_free_limit", (json_int_t)settings->min_free_disk_bytes, "disk_free_alarm",
        free_bytes < settings->min_free_disk_bytes, "fd_total", (json_int_t)files.rlim_cur,
        "sockets_used", (json_int_t)node->server->admitted, "db_dir",
        json_of_text(settings->data_dir), "rates_mode", "basic", "rabbitmq_version",
        RABBITMQ_VERSION, "product_version", TERCET_VERSION, "listeners",
        json_of_listeners(settings));
    json_object_update_new(object, json_of_churn(&stats));
    return object;
}

const struct topic NODE_TOPIC = {"node", answer_node};

static json_t *node_named(const json_t *nodes, struct bytes name)
{
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (bytes_equal(name, bytes_of_json(json_object_get(json_array_get(nodes, i), "name"))))
            return json_array_get(nodes, i);
    return nullptr;
}

static void await_nodes(struct request *r)
{
    json_t *nodes = r->state;
    for (json_t *answer; (answer = survey_next(r));)
        json_object_update(node_named(nodes, bytes_of_json(json_object_get(answer, "name"))),
                           answer);
    if (!survey_is_over(r))
        return;
    if (!r->parameters[0].ptr)
        reply_array(r, json_incref(nodes));
    else if (node_named(nodes, r->parameters[0]))
        reply_json(r, HTTP_OK, json_incref(node_named(nodes, r->parameters[0])));
    else
        reply_not_found(r);
}

static void get_nodes(struct request *r)
{
    json_t *nodes = request_keep_json(r, json_array());
    struct member_report *members = report_members(r->cluster);
    ARRAY_FOREACH (m, members)
        json_array_append_new(nodes,
                              json_pack("{s:o, s:s, s:b, s:b, s:[]}", "name", json_of_text(m->name),
                                        "type", "disc", "running", false, "being_drained",
                                        m->status == STATUS_DRAINING, "partitions"));
    arrfree(members);
    survey_begin(r, &NODE_TOPIC, json_object());
    request_proceed(r, await_nodes);
}

const struct route NODE_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/nodes", get_nodes, ACCESS_MONITORING, .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_GET, "/api/nodes/*", get_nodes, ACCESS_MONITORING, .needs = NEEDS_MEMBERSHIP},
    {},
};
