/* Checks that pass with 200 and fail with 503: RabbitMQ's, and two for probes that have no login.
 */
#include "broker/admin/node_facts.h"
#include "broker/amqp/connection.h"
#include "broker/net/handshakes.h"

#include <openssl/ssl.h>

/* With no reason it has passed. Takes over the details, which may be nullptr. */
static void reply_verdict(struct request *r, const char *reason, json_t *details)
{
    json_t *body = json_pack("{s:s, s:s*}", "status", reason ? "failed" : "ok", "reason", reason);
    json_object_update_new(body, details);
    reply_json(r, reason ? HTTP_SERVUNAVAIL : HTTP_OK, body);
}

static void check_live(struct request *r)
{
    reply_verdict(r, nullptr, nullptr);
}

static const char *why_not_in_touch(const struct request *r)
{
    if (report_membership(r->cluster) != MEMBERSHIP_HELD)
        return "this node is not a member of a cluster";
    return cluster_can_route(r->cluster) ? nullptr
                                         : "this node does not reach a majority of the cluster";
}

static const char *why_not_in_service(const struct request *r)
{
    if (why_not_in_touch(r))
        return why_not_in_touch(r);
    if (!cluster_takes_clients(r->cluster))
        return "this node is drained";
    return cluster_is_ready(r->cluster) ? nullptr : "this node is starting";
}

static const char *why_no_room(const struct request *r)
{
    return r->server->admitted < r->server->max_connections ? nullptr
                                                            : "node connection limit is reached";
}

static void check_catalog(struct request *r)
{
    reply_verdict(r, why_not_in_touch(r), nullptr);
}

static void check_in_service(struct request *r)
{
    reply_verdict(r, why_not_in_service(r), nullptr);
}

static void check_room(struct request *r)
{
    reply_verdict(r, why_no_room(r), nullptr);
}

static void check_ready_for_clients(struct request *r)
{
    reply_verdict(r, why_not_in_service(r) ? why_not_in_service(r) : why_no_room(r), nullptr);
}

static void check_groups_are_led(struct request *r)
{
    const char *reason = why_not_in_touch(r);
    struct group_report *groups = report_groups(r->cluster);
    ARRAY_FOREACH (g, groups)
        if (!reason && g->matters && !g->leader)
            reason = "some queues have no leader";
    report_free_groups(groups);
    reply_verdict(r, reason, nullptr);
}

static bool includes(const char **names, const char *name)
{
    ARRAY_FOREACH (each, names)
        if (strcmp(*each, name) == 0)
            return true;
    return false;
}

/* As in RabbitMQ, what has a single copy by choice does not count. */
static void check_quorum_critical(struct request *r)
{
    json_t *shards = json_array();
    struct group_report *groups = report_groups(r->cluster);
    ARRAY_FOREACH (g, groups)
        if (g->matters && g->spare <= 0 && arrlenu(g->staying) + arrlenu(g->leaving) > 1 &&
            includes(g->online, r->ctx->settings->name))
            json_array_append_new(shards, json_integer(g->id));
    report_free_groups(groups);
    reply_verdict(r,
                  json_array_size(shards)
                      ? "some queues would lose their majority without this node"
                      : nullptr,
                  json_pack("{s:o}", "shards", shards));
}

static void add_alarms(json_t *alarms, const json_t *node)
{
    json_t *name = json_object_get(node, "name");
    if (json_is_true(json_object_get(node, "mem_alarm")))
        json_array_append_new(alarms, json_pack("{s:O, s:s}", "node", name, "resource", "memory"));
    if (json_is_true(json_object_get(node, "disk_free_alarm")))
        json_array_append_new(alarms, json_pack("{s:O, s:s}", "node", name, "resource", "disk"));
}

static void reply_alarms(struct request *r)
{
    bool has_any = json_array_size(r->state) > 0;
    reply_verdict(r, has_any ? "resource alarm(s) in effect" : nullptr,
                  has_any ? json_pack("{s:O}", "alarms", r->state) : nullptr);
}

static void await_alarms(struct request *r)
{
    for (const json_t *node; (node = survey_next(r));)
        add_alarms(r->state, node);
    if (survey_is_over(r))
        reply_alarms(r);
}

static void check_alarms(struct request *r)
{
    request_keep_json(r, json_array());
    survey_begin(r, &NODE_TOPIC, json_object());
    request_proceed(r, await_alarms);
}

static void check_local_alarms(struct request *r)
{
    json_t *node = NODE_TOPIC.answer(&(struct respondent){r->ctx, r->cluster, r->server}, nullptr);
    add_alarms(request_keep_json(r, json_array()), node);
    json_decref(node);
    reply_alarms(r);
}

/* The values of one field in the listeners that take calls. */
static json_t *listening(const struct request *r, const char *field)
{
    json_t *listeners = json_of_listeners(r->ctx->settings), *values = json_array();
    for (size_t i = 0; i < json_array_size(listeners); i++) {
        const json_t *listener = json_array_get(listeners, i);
        struct bytes protocol = bytes_of_json(json_object_get(listener, "protocol"));
        if (!bytes_has_prefix(protocol, BYTES_LITERAL("amqp")) || cluster_takes_clients(r->cluster))
            json_array_append(values, json_object_get(listener, field));
    }
    json_decref(listeners);
    return values;
}

static bool has_value(const json_t *array, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return true;
    return false;
}

/* Answers unless the first parameter is a number from 1 to `max`. */
static bool read_number(struct request *r, long max, long *out)
{
    char *end;
    *out = strtol((const char *)r->parameters[0].ptr, &end, 10);
    if (*end || *out < 1 || *out > max)
        reply_error(r, HTTP_BADREQUEST, "'%.*s' is no number from 1 to %ld",
                    BYTES_FORMAT(r->parameters[0]), max);
    return r->http != nullptr;
}

static void check_port(struct request *r)
{
    long number;
    if (!read_number(r, UINT16_MAX, &number))
        return;
    json_t *ports = listening(r, "port"), *port = json_integer(number);
    bool has = has_value(ports, port);
    reply_verdict(r, has ? nullptr : "No active listener",
                  json_pack("{s:o, s:o}", has ? "port" : "missing", port, "ports", ports));
}

static void check_protocols(struct request *r)
{
    json_t *protocols = listening(r, "protocol"), *missing = json_array();
    char *list = strdup((const char *)r->parameters[0].ptr), *rest = list;
    for (const char *name; (name = strsep(&rest, ","));) {
        bool is_amqp = strcasecmp(name, "amqp091") == 0 || strcasecmp(name, "amqp0-9-1") == 0 ||
                       strcasecmp(name, "amqp10") == 0 || strcasecmp(name, "amqp1.0") == 0;
        json_t *protocol = json_of_text(is_amqp                          ? "amqp"
                                        : strcasecmp(name, "amqps") == 0 ? "amqp/ssl"
                                                                         : name);
        if (!has_value(protocols, protocol))
            json_array_append(missing, protocol);
        json_decref(protocol);
    }
    free(list);
    reply_verdict(r, json_array_size(missing) ? "No active listener" : nullptr,
                  json_pack("{s:o, s:o}", "protocols", protocols, "missing", missing));
}

static bool certificate_ends_within(const struct request *r, long days)
{
    if (!r->loop->handshakes)
        return false;
    SSL *session = renewal_new_session(handshakes_renewal(r->loop->handshakes));
    time_t limit = (time_t)(r->ctx->wall_ms / 1000) + days * 24 * 60 * 60;
    bool ends = ASN1_TIME_cmp_time_t(X509_get0_notAfter(SSL_get_certificate(session)), limit) < 0;
    SSL_free(session);
    return ends;
}

static void check_certificate(struct request *r)
{
    struct bytes unit = r->parameters[1];
    long count, days = bytes_is(unit, "days")     ? 1
                       : bytes_is(unit, "weeks")  ? 7
                       : bytes_is(unit, "months") ? 30
                       : bytes_is(unit, "years")  ? 365
                                                  : 0;
    if (days == 0)
        reply_error(r, HTTP_BADREQUEST, "the unit must be days, weeks, months or years");
    else if (read_number(r, 1000, &count))
        reply_verdict(r,
                      certificate_ends_within(r, count * days) ? "Certificates expiring" : nullptr,
                      nullptr);
}

#define CHECK(path, handler)                                                                       \
    {EVHTTP_REQ_GET, "/api/health/checks/" path, handler, ACCESS_MANAGEMENT,                       \
     .needs = NEEDS_MEMBERSHIP}

const struct route HEALTH_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/health/live", check_live, ACCESS_PUBLIC, .needs = NEEDS_NOTHING},
    {EVHTTP_REQ_GET, "/api/health/ready", check_in_service, ACCESS_PUBLIC, .needs = NEEDS_NOTHING},
    {EVHTTP_REQ_GET, "/api/aliveness-test/{vhost}", check_groups_are_led, ACCESS_MANAGEMENT,
     .needs = NEEDS_MEMBERSHIP},
    CHECK("alarms", check_alarms),
    CHECK("local-alarms", check_local_alarms),
    CHECK("certificate-expiration/*/*", check_certificate),
    CHECK("port-listener/*", check_port),
    CHECK("protocol-listener/*", check_protocols),
    CHECK("virtual-hosts", check_groups_are_led),
    CHECK("node-is-quorum-critical", check_quorum_critical),
    CHECK("is-in-service", check_in_service),
    CHECK("ready-to-serve-clients", check_ready_for_clients),
    CHECK("below-node-connection-limit", check_room),
    CHECK("metadata-store/initialized", check_catalog),
    CHECK("metadata-store/initialized/with-data", check_catalog),
    {},
};
