/* The routes that Prometheus scrapes, and the series of the queues. A node reports the queues that
 * it leads. They are first counted and then written, both over as many turns as it takes. */
#include "broker/admin/metrics.h"

#include "broker/admin/topology.h"
#include "broker/catalog/pattern.h"
#include "broker/cluster/vitals.h"

#include <dirent.h>

enum measure { READY, UNACKED, MESSAGES, CONSUMERS, INFO, MEASURES };

/* `families` are those of RabbitMQ's /metrics/detailed that include the series. */
static const struct series {
    const char *name, *help, *families[3];
} SERIES[] = {
    [READY] = {"queue_messages_ready",
               "Messages that wait for a consumer.",
               {"queue_coarse_metrics"}},
    [UNACKED] = {"queue_messages_unacked",
                 "Messages that consumers hold.",
                 {"queue_coarse_metrics"}},
    [MESSAGES] = {"queue_messages",
                  "Messages that are ready, held or waiting for a retry.",
                  {"queue_coarse_metrics"}},
    [CONSUMERS] = {"queue_consumers",
                   "Consumers that are subscribed.",
                   {"queue_consumer_count", "queue_metrics"}},
    [INFO] = {"queue_info",
              "Always 1, on the node that leads the queue.",
              {"queue_coarse_metrics", "queue_consumer_count", "queue_metrics"}},
};

enum detail { AGGREGATED, PER_OBJECT, DETAILED };

struct row {
    uint64_t queue, values[MEASURES];
};

struct scrape {
    enum detail detail;
    struct pattern *names; /* nullptr for all. */
    DIR *files;
    uint64_t open_files, next_queue;
    struct row total, *rows;
    enum measure measure; /* Being written, */
    size_t written;       /* and how far. */
};

static void free_scrape(void *state)
{
    struct scrape *s = state;
    if (s->files)
        closedir(s->files);
    pattern_free(s->names);
    arrfree(s->rows);
    free(s);
}

/* A key may be given many times. */
static bool query_lists(const struct request *r, const char *key, struct bytes value)
{
    const struct evkeyval *part;
    TAILQ_FOREACH (part, &r->query, next)
        if (strcmp(part->key, key) == 0 && bytes_is(value, part->value))
            return true;
    return false;
}

static bool wants_series(const struct request *r, const struct series *series)
{
    bool wanted = ((const struct scrape *)r->state)->detail != DETAILED;
    for (size_t i = 0; i < ARRAY_LEN(series->families) && series->families[i]; i++)
        wanted |= query_lists(r, "family", bytes_of_string(series->families[i]));
    return wanted;
}

static bool wants_queue(const struct request *r, const struct queue_info *q)
{
    const struct scrape *s = r->state;
    if (q->delays_for || s->detail != DETAILED)
        return !q->delays_for;
    return (!request_query(r, "vhost") || query_lists(r, "vhost", q->destination.vhost->name)) &&
           (!s->names || pattern_matches(s->names, q->destination.name));
}

static void write_row(struct request *r, const char *name, const struct row *row, enum measure m)
{
    const struct queue_info *q = catalog_queue_by_id(cluster_catalog(r->cluster), row->queue);
    if (!q)
        return;
    const char *type = q->settings.is_stream ? "rabbit_stream_queue" : "rabbit_quorum_queue";
    struct label labels[] = {{"vhost", q->destination.vhost->name},
                             {"queue", q->destination.name},
                             LABEL(m == INFO ? "queue_type" : nullptr, type),
                             LABEL("membership", "leader"),
                             {}};
    expose_sample(r, name, labels, row->values[m]);
}

static void write_queues(struct request *r)
{
    struct scrape *s = r->state;
    for (; s->measure < MEASURES; s->measure++, s->written = 0) {
        const struct series *series = &SERIES[s->measure];
        if (!wants_series(r, series) || (s->detail == AGGREGATED && s->measure == INFO))
            continue;
        char name[64];
        snprintf(name, sizeof name, "rabbitmq_%s%s", s->detail == DETAILED ? "detailed_" : "",
                 series->name);
        if (s->written == 0)
            expose_family(r, name, series->help);
        if (s->detail == AGGREGATED)
            expose_sample(r, name, nullptr, s->total.values[s->measure]);
        while (s->written < arrlenu(s->rows)) {
            write_row(r, name, &s->rows[s->written++], s->measure);
            if (!reply_has_room(r))
                return;
        }
    }
    reply_written(r, HTTP_OK);
}

static void write_node(struct request *r)
{
    static const char *const ENDPOINTS[] = {"aggregated", "per-object", "detailed"};
    const struct scrape *s = r->state;
    evhttp_add_header(evhttp_request_get_output_headers(r->http), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    expose_identity(r, ENDPOINTS[s->detail]);
    if (s->detail == DETAILED)
        return;
    expose_node(r, s->open_files);
    expose(r, "rabbitmq_queues", nullptr, s->total.values[INFO], "Queues that this node leads.");
}

static void count_queues(struct request *r)
{
    struct scrape *s = r->state;
    const struct catalog *catalog = cluster_catalog(r->cluster);
    for (const struct queue_info *q = catalog_queue_from(catalog, s->next_queue); q;
         q = catalog_next_queue(catalog, q)) {
        s->next_queue = q->settings.id;
        if (!request_has_time(r))
            return;
        struct queue_counts n;
        if (!wants_queue(r, q) || !vitals_count_queue(r->cluster, q, &n))
            continue;
        struct row row = {q->settings.id,
                          {n.ready, n.unacked, n.ready + n.unacked + n.waiting, n.consumers, 1}};
        for (size_t i = 0; i < MEASURES; i++)
            s->total.values[i] += row.values[i];
        if (s->detail != AGGREGATED)
            arrput(s->rows, row);
    }
    write_node(r);
    r->handler = write_queues;
    context_stay_awake(r->ctx);
}

static void count_files(struct request *r)
{
    struct scrape *s = r->state;
    for (const struct dirent *entry; s->files && (entry = readdir(s->files));) {
        s->open_files += entry->d_name[0] != '.';
        if (!request_has_time(r))
            return;
    }
    r->handler = count_queues;
    count_queues(r);
}

static struct scrape *begin(struct request *r, enum detail detail)
{
    struct scrape *s = request_keep(r, NEW(struct scrape), free_scrape);
    s->detail = detail;
    s->files = detail == DETAILED ? nullptr : opendir("/proc/self/fd");
    r->handler = count_files;
    context_stay_awake(r->ctx);
    return s;
}

static void get_aggregated(struct request *r)
{
    begin(r, AGGREGATED);
}

static void get_per_object(struct request *r)
{
    begin(r, PER_OBJECT);
}

static void get_detailed(struct request *r)
{
    struct scrape *s = begin(r, DETAILED);
    const char *names = request_query(r, "queue");
    struct amqp_error err;
    if (names && !(s->names = pattern_new(bytes_of_string(names), &err)))
        reply_refusal(r, &err);
}

const struct route METRICS_ROUTES[] = {
    {EVHTTP_REQ_GET, "/metrics", get_aggregated, .access = ACCESS_MONITORING,
     .needs = NEEDS_NOTHING, .public_on_loopback = true},
    {EVHTTP_REQ_GET, "/metrics/per-object", get_per_object, .access = ACCESS_MONITORING,
     .needs = NEEDS_NOTHING},
    {EVHTTP_REQ_GET, "/metrics/detailed", get_detailed, .access = ACCESS_MONITORING,
     .needs = NEEDS_NOTHING},
    {},
};
