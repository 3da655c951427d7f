#include "broker/admin/stats.h"

#include "broker/admin/survey.h"
#include "broker/admin/topology.h"

#include <math.h>

static const char *const NAMES[NODE_COUNTS] = {
    [COUNT_PUBLISH] = "publish",
    [COUNT_DELIVER] = "deliver",
    [COUNT_DELIVER_NO_ACK] = "deliver_no_ack",
    [COUNT_GET] = "get",
    [COUNT_GET_NO_ACK] = "get_no_ack",
    [COUNT_GET_EMPTY] = "get_empty",
    [COUNT_REDELIVER] = "redeliver",
    [COUNT_ACK] = "ack",
    [COUNT_CONFIRM] = "confirm",
    [COUNT_RETURN_UNROUTABLE] = "return_unroutable",
    [COUNT_DROP_UNROUTABLE] = "drop_unroutable",
    [COUNT_CONNECTION_CREATED] = "connection_created",
    [COUNT_CONNECTION_CLOSED] = "connection_closed",
    [COUNT_CHANNEL_CREATED] = "channel_created",
    [COUNT_CHANNEL_CLOSED] = "channel_closed",
    [COUNT_QUEUE_DECLARED] = "queue_declared",
    [COUNT_QUEUE_CREATED] = "queue_created",
    [COUNT_QUEUE_DELETED] = "queue_deleted",
};

void stats_add_meter(struct stats *sum, struct meter *meter, uint64_t now_ms)
{
    for (uint32_t i = 0; meter && i < meter->width; i++) {
        sum->totals[i] += meter->totals[i];
        sum->rates[i] += (uint64_t)lround(10 * meter_rate(meter, i, now_ms));
    }
}

json_t *stats_pack(const struct stats *stats, size_t width)
{
    json_t *packed = json_array();
    for (size_t i = 0; i < width; i++) {
        json_array_append_new(packed, json_integer((json_int_t)stats->totals[i]));
        json_array_append_new(packed, json_integer((json_int_t)stats->rates[i]));
    }
    return packed;
}

void stats_add_packed(struct stats *sum, const json_t *packed)
{
    for (size_t i = 0; i < NODE_COUNTS && 2 * i < json_array_size(packed); i++) {
        sum->totals[i] += (uint64_t)json_integer_value(json_array_get(packed, 2 * i));
        sum->rates[i] += (uint64_t)json_integer_value(json_array_get(packed, 2 * i + 1));
    }
}

bool stats_are_used(const struct stats *stats)
{
    return memcmp(stats, &(struct stats){}, sizeof *stats) != 0;
}

static void show(struct description d, const char *name, uint64_t total, uint64_t rate)
{
    char details_name[64];
    stpcpy(stpcpy(details_name, name), "_details");
    describe_count(d, name, total);
    struct description details = describe_part(d, details_name);
    describe_real(details, "rate", (double)rate / 10);
    description_end(details);
}

void stats_show(json_t *object, const char *name, const struct stats *stats, size_t count)
{
    show((struct description){.object = object}, name, stats->totals[count], stats->rates[count]);
}

static void show_counts(struct description d, const struct stats *stats, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++)
        if (NAMES[i])
            show(d, NAMES[i], stats->totals[i], stats->rates[i]);
}

void describe_message_stats(struct description d, const struct stats *stats, size_t width)
{
    show_counts(d, stats, 0, width);
    uint64_t total = 0, rate = 0;
    for (size_t i = COUNT_DELIVER; i <= COUNT_GET_NO_ACK; i++) {
        total += stats->totals[i];
        rate += stats->rates[i];
    }
    show(d, "deliver_get", total, rate);
}

json_t *json_of_message_stats(const struct stats *stats, size_t width)
{
    struct description d = {.object = json_object()};
    describe_message_stats(d, stats, width);
    return d.object;
}

static bool names_figure(const char *path, const char *name, struct figure *figure)
{
    char rate[64];
    size_t total_len = (size_t)snprintf(rate, sizeof rate, "message_stats.%s_details.rate", name) -
                       strlen("_details.rate");
    figure->is_rate = strcmp(path, rate) == 0;
    return figure->is_rate || (strlen(path) == total_len && memcmp(path, rate, total_len) == 0);
}

bool stats_find_figure(const char *path, struct figure *out)
{
    for (size_t i = 0; i < QUEUE_COUNTS; i++) {
        *out = (struct figure){i, .to = i + 1};
        if (NAMES[i] && names_figure(path, NAMES[i], out))
            return true;
    }
    *out = (struct figure){COUNT_DELIVER, .to = COUNT_GET_NO_ACK + 1};
    return names_figure(path, "deliver_get", out);
}

json_t *json_of_churn(const struct stats *stats)
{
    struct description d = {.object = json_object()};
    show_counts(d, stats, CHANNEL_COUNTS, NODE_COUNTS);
    return d.object;
}

/* A queue is named by its id, and an exchange by its vhost and its name. */
static const struct destination *find_named(const struct cluster *cluster, const json_t *name)
{
    if (json_is_integer(name))
        return (struct destination *)catalog_queue_by_id(cluster_catalog(cluster),
                                                         (uint64_t)json_integer_value(name));
    return (struct destination *)find_exchange(cluster, bytes_of_json(json_array_get(name, 0)),
                                               bytes_of_json(json_array_get(name, 1)));
}

/* The question has "names". Only what has been used is answered. */
static json_t *answer_meters(const struct respondent *node, const json_t *question)
{
    const json_t *names = json_object_get(question, "names");
    json_t *used = json_array();
    for (size_t i = 0; i < json_array_size(names); i++) {
        const struct destination *found = find_named(node->cluster, json_array_get(names, i));
        if (!found || !found->entity.meter)
            continue;
        struct stats stats = {};
        stats_add_meter(&stats, found->entity.meter, node->ctx->now_ms);
        json_array_append_new(used, json_integer((json_int_t)i));
        json_array_append_new(used, stats_pack(&stats, found->entity.meter->width));
    }
    return json_pack("{s:o}", "used", used);
}

const struct topic METERS_TOPIC = {"meters", answer_meters};

void stats_fetch(struct request *r, bool of_exchanges, const struct list_item *items, size_t count,
                 struct stats **out)
{
    json_t *names = json_array();
    ARRAY_CLEAR(*out);
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(names, of_exchanges
                                         ? json_pack("[o, o]", json_of_bytes(items[i].vhost),
                                                     json_of_bytes(items[i].name))
                                         : json_integer((json_int_t)items[i].id));
        arrput(*out, (struct stats){});
    }
    survey_begin(r, &METERS_TOPIC, json_pack("{s:o}", "names", names));
}

bool stats_have_come(struct request *r, struct stats *out)
{
    for (const json_t *answer; (answer = survey_next(r));) {
        const json_t *used = json_object_get(answer, "used");
        for (size_t i = 0; i < json_array_size(used); i += 2) {
            size_t index = (size_t)json_integer_value(json_array_get(used, i));
            if (index < arrlenu(out))
                stats_add_packed(&out[index], json_array_get(used, i + 1));
        }
    }
    return survey_is_over(r);
}
