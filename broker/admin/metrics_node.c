/* The series of a node: its clients, its resources, its part in Raft, and its view of the cluster.
 * Those that RabbitMQ has too have its names. */
#include "broker/admin/metrics.h"
#include "broker/admin/parameters.h"
#include "broker/cluster/vitals.h"
#include "broker/store/data_dir.h"
#include "broker/version.h"

#include <unistd.h>

#define GLOBAL(name) "rabbitmq_global_messages_" name "_total"

static const struct counter {
    const char *name;
    enum count count;
    const char *help;
} COUNTERS[] = {
    {GLOBAL("received"), COUNT_PUBLISH, "Messages published."},
    {GLOBAL("received_confirm"), COUNT_PUBLISH_TO_CONFIRM, "Messages published in confirm mode."},
    {GLOBAL("confirmed"), COUNT_CONFIRM, "Messages confirmed to publishers."},
    {GLOBAL("routed"), COUNT_ROUTED, "Messages routed, once for each queue."},
    {GLOBAL("unroutable_dropped"), COUNT_DROP_UNROUTABLE, "Messages dropped for want of a queue."},
    {GLOBAL("unroutable_returned"), COUNT_RETURN_UNROUTABLE, "Mandatory messages returned."},
    {GLOBAL("delivered_consume_manual_ack"), COUNT_DELIVER, "Deliveries that need an ack."},
    {GLOBAL("delivered_consume_auto_ack"), COUNT_DELIVER_NO_ACK, "Deliveries that need no ack."},
    {GLOBAL("delivered_get_manual_ack"), COUNT_GET, "Gets that need an ack."},
    {GLOBAL("delivered_get_auto_ack"), COUNT_GET_NO_ACK, "Gets that need no ack."},
    {GLOBAL("get_empty"), COUNT_GET_EMPTY, "Gets that found no message."},
    {GLOBAL("redelivered"), COUNT_REDELIVER, "Messages handed out again."},
    {GLOBAL("acknowledged"), COUNT_ACK, "Messages acknowledged."},
    {"rabbitmq_connections_opened_total", COUNT_CONNECTION_CREATED, "Connections opened."},
    {"rabbitmq_connections_closed_total", COUNT_CONNECTION_CLOSED, "Connections closed."},
    {"rabbitmq_channels_opened_total", COUNT_CHANNEL_CREATED, "Channels opened."},
    {"rabbitmq_channels_closed_total", COUNT_CHANNEL_CLOSED, "Channels closed."},
    {"rabbitmq_queues_declared_total", COUNT_QUEUE_DECLARED, "Declarations of queues."},
    {"rabbitmq_queues_created_total", COUNT_QUEUE_CREATED, "Queues created."},
    {"rabbitmq_queues_deleted_total", COUNT_QUEUE_DELETED, "Queues deleted."},
};

void expose_identity(struct request *r, const char *endpoint)
{
    struct cluster_name id = cluster_name(r->cluster);
    json_t *name = json_of_cluster_name(r->cluster);
    expose(r, "rabbitmq_identity_info",
           LABELS(LABEL("rabbitmq_node", r->ctx->settings->name),
                  {"rabbitmq_cluster", bytes_of_json(name)},
                  LABEL("rabbitmq_cluster_permanent_id", id.text),
                  LABEL("rabbitmq_endpoint", endpoint)),
           1, "The node and its cluster.");
    json_decref(name);
    expose(r, "rabbitmq_build_info",
           LABELS(LABEL("rabbitmq_version", RABBITMQ_VERSION),
                  LABEL("tercet_version", TERCET_VERSION)),
           1, "The release, and the one of RabbitMQ that it stands in for.");
}

static void expose_clients(struct request *r)
{
    const uint64_t *totals = r->ctx->meter->totals;
    const struct vitals *vitals = &r->ctx->vitals;
    const struct label *protocol = LABELS(LABEL("protocol", "amqp091"));
    for (const struct counter *c = COUNTERS; c < COUNTERS + ARRAY_LEN(COUNTERS); c++)
        expose(r, c->name, strstr(c->name, "_global_") ? protocol : nullptr, totals[c->count],
               c->help);
    expose(r, GLOBAL("delivered"), protocol,
           totals[COUNT_DELIVER] + totals[COUNT_DELIVER_NO_ACK] + totals[COUNT_GET] +
               totals[COUNT_GET_NO_ACK],
           "Deliveries and gets.");
    expose_histogram(r, "rabbitmq_message_size_bytes", &vitals->message_bytes, MESSAGE_SCALE_BYTES,
                     1, "The bodies that are published.");
    expose(r, "rabbitmq_global_publishers", protocol, vitals->publishers,
           "Open channels that have published.");
    expose(r, "rabbitmq_global_consumers", protocol, vitals->consumers, "Consumers.");
    expose(r, "rabbitmq_consumers", nullptr, vitals->consumers, "Consumers.");
    expose(r, "rabbitmq_connections", nullptr,
           totals[COUNT_CONNECTION_CREATED] - totals[COUNT_CONNECTION_CLOSED], "Open connections.");
    expose(r, "rabbitmq_channels", nullptr,
           totals[COUNT_CHANNEL_CREATED] - totals[COUNT_CHANNEL_CLOSED], "Open channels.");
}

static void expose_resources(struct request *r, uint64_t open_files)
{
    const struct settings *settings = r->ctx->settings;
    const struct vitals *vitals = &r->ctx->vitals;
    uint64_t free_bytes = data_dir_free_bytes(settings->data_dir);
    expose(r, "rabbitmq_erlang_uptime_seconds", nullptr,
           (r->ctx->now_ms - vitals->started_ms) / 1000, "Time since the node started.");
    expose(r, "rabbitmq_process_resident_memory_bytes", nullptr, vitals->memory_bytes,
           "Memory in use.");
    expose(r, "rabbitmq_resident_memory_limit_bytes", nullptr, vitals->max_memory_bytes,
           "The setting max-memory.");
    expose(r, "rabbitmq_alarms_memory_used_watermark", nullptr,
           vitals->memory_bytes >= vitals->max_memory_bytes,
           "1 while the node blocks publishers for want of memory.");
    expose(r, "rabbitmq_disk_space_available_bytes", nullptr, free_bytes,
           "Free space for the data directory.");
    expose(r, "rabbitmq_disk_space_available_limit_bytes", nullptr, settings->min_free_disk_bytes,
           "The setting min-free-disk.");
    expose(r, "rabbitmq_alarms_free_disk_space_watermark", nullptr,
           free_bytes < settings->min_free_disk_bytes,
           "1 while this node's disk blocks the publishers of all.");
    expose(r, "rabbitmq_process_open_fds", nullptr, open_files, "Open files and sockets.");
    expose(r, "rabbitmq_process_max_fds", nullptr, (uint64_t)sysconf(_SC_OPEN_MAX),
           "The limit on open files.");
}

static void expose_lags(struct request *r, const struct replica_lag *lags, bool in_bytes)
{
    const char *name = in_bytes ? "tercet_replica_lag_bytes" : "tercet_replica_lag_entries";
    expose_family(r, name, "What a follower's log lacks of this leader's.");
    ARRAY_FOREACH (lag, lags) {
        char group[16];
        snprintf(group, sizeof group, "%u", lag->group);
        expose_sample(r, name, LABELS(LABEL("group", group), LABEL("member", lag->member)),
                      in_bytes ? lag->bytes : lag->entries);
    }
}

static void expose_replication(struct request *r)
{
    const struct vitals *vitals = &r->ctx->vitals;
    expose(r, "tercet_elections_won_total", nullptr, vitals->elections_won,
           "Times that the node has become a group's leader.");
    expose_histogram(r, "tercet_commit_duration_seconds", &vitals->commit_ms, COMMIT_SCALE_MS, 1e3,
                     "From proposing an entry to applying it, on its leader.");
    expose_histogram(r, "tercet_log_sync_duration_seconds", log_syncs_us(r->ctx->log),
                     SYNC_SCALE_US, 1e6, "Writes of the log, each with its sync.");
    expose(r, "tercet_log_written_bytes_total", nullptr, log_bytes_written(r->ctx->log),
           "Bytes written to the log.");
    expose(r, "tercet_snapshots_installed_total", nullptr, vitals->snapshots_installed,
           "Replicas filled or repaired with a copy from another node.");
    expose(r, "tercet_pages_mended_total", nullptr, vitals->pages_mended,
           "Damaged pages of messages fetched again from another node.");
    struct replica_lag *lags = vitals_lags(r->cluster);
    expose_lags(r, lags, false);
    expose_lags(r, lags, true);
    arrfree(lags);
}

static void expose_members(struct request *r)
{
    static const char STATUS[] = "tercet_member_status";
    struct member_report *members = report_members(r->cluster);
    uint32_t behind = 0;
    expose_family(r, STATUS, "1 for the status that this node sees a member in.");
    ARRAY_FOREACH (m, members) {
        for (enum member_status status = STATUS_ALIVE; status <= STATUS_DRAINING; status++)
            expose_sample(
                r, STATUS,
                LABELS(LABEL("member", m->name), LABEL("status", member_status_name(status))),
                m->status == status);
        if (strcmp(m->name, r->ctx->settings->name) == 0)
            behind = m->behind;
    }
    expose(r, "tercet_replicas_behind", nullptr, behind,
           "Replicas of this node that are catching up.");
    arrfree(members);
}

static void expose_groups(struct request *r)
{
    struct group_report *groups = report_groups(r->cluster);
    uint32_t used = 0, led = 0, leaderless = 0, moving = 0;
    ARRAY_FOREACH (g, groups) {
        used += g->matters;
        led += g->matters && g->leader && strcmp(g->leader, r->ctx->settings->name) == 0;
        leaderless += g->matters && !g->leader;
        moving += g->moving;
    }
    expose(r, "tercet_groups", nullptr, used, "Raft groups in use in the cluster.");
    expose(r, "tercet_groups_led", nullptr, led, "Those that this node leads.");
    expose(r, "tercet_groups_leaderless", nullptr, leaderless, "Those that it knows no leader of.");
    expose(r, "tercet_groups_moving", nullptr, moving, "Groups whose replicas are on the move.");
    report_free_groups(groups);
}

void expose_node(struct request *r, uint64_t open_files)
{
    expose_clients(r);
    expose_resources(r, open_files);
    expose_replication(r);
    expose(r, "tercet_node_serving", nullptr,
           cluster_takes_clients(r->cluster) && cluster_can_route(r->cluster),
           "1 while the node takes clients and reaches a majority.");
    if (report_membership(r->cluster) != MEMBERSHIP_HELD)
        return;
    expose_members(r);
    expose_groups(r);
}
