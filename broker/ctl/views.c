#include "broker/ctl/views.h"

#include "broker/ctl/output.h"
#include "broker/ctl/text.h"
#include "broker/ctl/waiting.h"

static json_t *note_on_member(const json_t *member)
{
    int64_t behind = field_number(member, "behind");
    if (field_flag(member, "removing"))
        return json_string("being removed");
    if (field_flag(member, "safe_to_stop"))
        return json_string("safe to stop");
    return behind ? json_sprintf("%s behind", text_count(behind, "replica").text) : nullptr;
}

static json_t *write_rate(const json_t *member)
{
    return json_sprintf("%s/s", text_size(field_number(member, "write_bytes_per_second")).text);
}

static const struct column STATUS_COLUMNS[] = {
    {"NAME", .key = "name"},
    {"STATUS", .key = "status"},
    {"AMQP", .key = "amqp"},
    {"ZONE", .key = "zone", .is_optional = true},
    {"QUEUES", .key = "queues", .is_amount = true},
    {"CLIENTS", .key = "connections", .is_amount = true},
    {"WRITES", .cell = write_rate, .is_amount = true},
    {"NOTE", .cell = note_on_member, .is_optional = true},
    {},
};

static const struct column MEMBER_COLUMNS[] = {
    {"NAME", .key = "name"},
    {"STATUS", .key = "status"},
    {"AMQP", .key = "amqp"},
    {"PEER", .key = "peer"},
    {"ZONE", .key = "zone", .is_optional = true},
    {"VERSION", .key = "version"},
    {"REPLICAS", .key = "replicas", .is_amount = true},
    {"LEADERS", .key = "leaders", .is_amount = true},
    {"NOTE", .cell = note_on_member, .is_optional = true},
    {},
};

static const struct column SHARD_COLUMNS[] = {
    {"ID", .key = "id", .is_amount = true},
    {"KIND", .key = "kind"},
    {"QUEUES", .key = "queues", .is_amount = true},
    {"HOME", .key = "home"},
    {"LEADER", .key = "leader"},
    {"REPLICAS", .key = "replicas"},
    {"JOINING", .key = "joining", .is_optional = true},
    {"LEAVING", .key = "leaving", .is_optional = true},
    {},
};

static const struct column QUEUE_COLUMNS[] = {
    {"NAME", .key = "name"},
    {"VHOST", .key = "vhost", .is_optional = true, .usual = DEFAULT_VHOST},
    {"STATE", .key = "state"},
    {"READY", .key = "messages_ready", .is_amount = true},
    {"UNACKED", .key = "messages_unacknowledged", .is_amount = true},
    {"CONSUMERS", .key = "consumers", .is_amount = true},
    {"SHARD", .key = "shard", .is_amount = true},
    {"LEADER", .key = "node"},
    {"REPLICAS", .key = "members"},
    {},
};

static void print_headline(const json_t *cluster)
{
    const char *health = field_text(cluster, "health");
    int64_t can_lose = field_number(cluster, "can_lose");
    if (field_is(cluster, "health", "unavailable"))
        text_line(stdout, "The cluster is unavailable.");
    else if (can_lose > 0)
        text_line(
            stdout, "The cluster is %s, and can lose %s.", health,
            text_count(can_lose, field_is(cluster, "health", "healthy") ? "node" : "more node")
                .text);
    else
        text_line(stdout, "The cluster is %s, and cannot afford to lose a node.", health);
}

static void print_status(const json_t *cluster)
{
    const json_t *members = json_object_get(cluster, "members");
    print_headline(cluster);
    text_line(stdout, "%s, as %s sees it: %s, %s in %s.", field_text(cluster, "name"),
              field_text(cluster, "node"),
              text_count((int64_t)json_array_size(members), "member").text,
              text_count(field_number(cluster, "queues"), "queue").text,
              text_count(field_number(cluster, "shards"), "shard").text);
    if (field_number(cluster, "moving_shards"))
        text_line(stdout, "Moving %s; %s copied so far.",
                  text_count(field_number(cluster, "moving_shards"), "shard").text,
                  text_size(field_number(cluster, "copied_bytes")).text);
    putchar('\n');
    output_table(STATUS_COLUMNS, members);
    JSON_FOREACH (problem, json_object_get(cluster, "problems")) {
        putchar('\n');
        text_line(stdout, "Problem: %s", field_text(problem, "problem"));
        text_line(stdout, "  To do: %s", field_text(problem, "advice"));
    }
}

static bool is_healthy_and_settled(const json_t *cluster, const char *)
{
    return field_is(cluster, "health", "healthy") && field_flag(cluster, "settled");
}

enum outcome view_status(struct ctl *ctl)
{
    json_t *cluster;
    enum outcome outcome =
        ctl_has(ctl, OPTION_WAIT)
            ? wait_for(ctl, (struct goal){.is_reached = is_healthy_and_settled}, &cluster)
            : ctl_get(ctl, "/api/cluster", nullptr, &cluster);
    if (outcome != CTL_OK)
        return outcome;
    if (ctl_has(ctl, OPTION_JSON))
        output_json(cluster);
    else
        print_status(cluster);
    if (!field_is(cluster, "health", "healthy"))
        outcome = ctl_fail(&ctl->failure, CTL_UNHEALTHY, "%s", ""); /* The output says why. */
    json_decref(cluster);
    return outcome;
}

static enum outcome view_list(struct ctl *ctl, const char *path, const struct column *columns)
{
    json_t *rows;
    enum outcome outcome = ctl_get(ctl, path, nullptr, &rows);
    if (outcome != CTL_OK)
        return outcome;
    if (ctl_has(ctl, OPTION_JSON))
        output_json(rows);
    else
        output_table(columns, rows);
    json_decref(rows);
    return CTL_OK;
}

enum outcome view_members(struct ctl *ctl)
{
    return view_list(ctl, "/api/members", MEMBER_COLUMNS);
}

enum outcome view_shards(struct ctl *ctl)
{
    return view_list(ctl, "/api/shards", SHARD_COLUMNS);
}

enum outcome view_queues(struct ctl *ctl)
{
    return view_list(ctl,
                     ctl_has(ctl, OPTION_JSON)
                         ? "/api/queues{/}"
                         : "/api/queues{/"
                           "}?columns=name,vhost,state,messages_ready,messages_unacknowledged,"
                           "consumers,shard,node,members",
                     QUEUE_COLUMNS);
}

static enum outcome print_leader_as_json(struct ctl *ctl, const json_t *queue)
{
    json_t *cluster;
    enum outcome outcome = ctl_get(ctl, "/api/cluster", nullptr, &cluster);
    if (outcome != CTL_OK)
        return outcome;
    const char *node = field_text(queue, "node");
    json_t *leader = json_pack("{ss ss ss ss}", "queue", field_text(queue, "name"), "vhost",
                               field_text(queue, "vhost"), "node", node, "amqp",
                               field_text(member_named(cluster, node), "amqp"));
    output_json(leader);
    json_decref(leader);
    json_decref(cluster);
    return CTL_OK;
}

enum outcome view_leader(struct ctl *ctl)
{
    const char *name = ctl->operands[0];
    json_t *queue;
    enum outcome outcome = ctl_get(ctl, "/api/queues/{vhost}/{}", &name, &queue);
    if (outcome != CTL_OK)
        return outcome;
    if (field_is(queue, "node", ""))
        outcome = ctl_fail(&ctl->failure, CTL_UNHEALTHY,
                           "queue '%s' has no leader now; 'tercetctl status' says why", name);
    else if (ctl_has(ctl, OPTION_JSON))
        outcome = print_leader_as_json(ctl, queue);
    else
        text_line(stdout, "%s", field_text(queue, "node"));
    json_decref(queue);
    return outcome;
}

/* Each node is asked about itself. */
enum outcome view_health(struct ctl *ctl)
{
    const char *check = ctl->operands[0] ? ctl->operands[0] : "ready-to-serve-clients";
    if (check[strspn(check, "abcdefghijklmnopqrstuvwxyz0123456789-/")])
        return ctl_fail(&ctl->failure, CTL_USAGE, "there is no health check '%s'", check);
    char *path = text_format("/api/health/checks/%s", check);
    const struct request request = {EVHTTP_REQ_GET, .path = path};
    json_t *rows = json_array();
    enum outcome outcome = CTL_OK;
    for (size_t i = 0; i < ctl->urls.count; i++) {
        const struct call *call = client_probe(ctl->client, i, &request);
        bool is_ok = call->status == HTTP_OK && field_is(call->answer, "status", "ok");
        json_array_append_new(
            rows,
            json_pack("{ss ss ss}", "url", call->url->authority, "status", is_ok ? "ok" : "failed",
                      "reason", call->status ? field_text(call->answer, "reason") : call->problem));
        if (call->status == HTTP_NOTFOUND)
            outcome = ctl_fail(&ctl->failure, CTL_USAGE, "there is no health check '%s'", check);
        else if (!is_ok && outcome == CTL_OK)
            outcome = CTL_UNHEALTHY; /* The output says why. */
    }
    if (outcome != CTL_USAGE && ctl_has(ctl, OPTION_JSON))
        output_json(rows);
    else if (outcome != CTL_USAGE)
        output_columns("url status reason?", rows);
    json_decref(rows);
    free(path);
    return outcome;
}
