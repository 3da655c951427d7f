/* A node's answer, and the sum, have for each vhost its packed `meters` and its `depths`. */
#include "broker/admin/vhost_figures.h"

#include "broker/admin/stats.h"
#include "broker/admin/survey.h"
#include "broker/admin/topology.h"
#include "broker/cluster/vitals.h"

enum { QUEUES_PER_ANSWER = 2048 };

static const char *const DEPTHS[] = {"messages", "messages_ready", "messages_unacknowledged"};

static json_t *entry_for(json_t *vhosts, const char *name, size_t len)
{
    if (!json_object_getn(vhosts, name, len))
        json_object_setn_new(vhosts, name, len,
                             json_pack("{s:[], s:[i, i, i]}", "meters", "depths", 0, 0, 0));
    return json_object_getn(vhosts, name, len);
}

static json_t *depth_of(const json_t *entry, size_t which)
{
    return json_array_get(json_object_get(entry, "depths"), which);
}

static void add_depth(json_t *entry, size_t which, json_int_t more)
{
    json_integer_set(depth_of(entry, which), json_integer_value(depth_of(entry, which)) + more);
}

/* Each node answers for its own clients, and for the queues that it leads. */
static json_t *answer_figures(const struct respondent *node, const json_t *question)
{
    const struct catalog *catalog = cluster_catalog(node->cluster);
    uint64_t from = (uint64_t)json_integer_value(json_object_get(question, "from"));
    json_t *vhosts = json_object();
    for (struct vhost *v = catalog_vhosts(catalog); v && from == 0; v = v->hh.next) {
        struct stats stats = {};
        stats_add_meter(&stats, v->entity.meter, node->ctx->now_ms);
        if (stats_are_used(&stats))
            json_array_append_new(
                json_object_get(entry_for(vhosts, (const char *)v->name.ptr, v->name.len),
                                "meters"),
                stats_pack(&stats, CHANNEL_COUNTS));
    }
    const struct queue_info *q = catalog_queue_from(catalog, from);
    for (size_t i = 0; q && i < QUEUES_PER_ANSWER; i++, q = catalog_next_queue(catalog, q)) {
        struct queue_counts counts;
        if (q->delays_for || !vitals_count_queue(node->cluster, q, &counts))
            continue;
        struct bytes name = q->destination.vhost->name;
        json_t *entry = entry_for(vhosts, (const char *)name.ptr, name.len);
        const uint64_t depths[] = {counts.ready + counts.waiting + counts.unacked, counts.ready,
                                   counts.unacked};
        for (size_t which = 0; which < ARRAY_LEN(DEPTHS); which++)
            add_depth(entry, which, (json_int_t)depths[which]);
    }
    return json_pack("{s:o, s:o*}", "vhosts", vhosts, "next",
                     q ? json_integer((json_int_t)q->settings.id) : nullptr);
}

const struct topic VHOSTS_TOPIC = {"vhosts", answer_figures};

struct figures {
    json_t *vhosts;
    handler_fn *then;
};

static void free_figures(void *state)
{
    json_decref(((struct figures *)state)->vhosts);
    free(state);
}

static void await_figures(struct request *r)
{
    struct figures *f = r->state;
    for (const json_t *answer; (answer = survey_next(r));) {
        json_t *vhosts = json_object_get(answer, "vhosts"), *part;
        const char *name;
        json_object_foreach(vhosts, name, part)
        {
            json_t *sum = entry_for(f->vhosts, name, strlen(name));
            json_array_extend(json_object_get(sum, "meters"), json_object_get(part, "meters"));
            for (size_t which = 0; which < ARRAY_LEN(DEPTHS); which++)
                add_depth(sum, which, json_integer_value(depth_of(part, which)));
        }
    }
    if (survey_is_over(r))
        request_proceed(r, f->then);
}

void vhost_figures_fetch(struct request *r, handler_fn *then)
{
    struct figures *f = request_keep(r, NEW(struct figures), free_figures);
    *f = (struct figures){json_object(), then};
    survey_begin(r, &VHOSTS_TOPIC, json_object());
    request_proceed(r, await_figures);
}

void vhost_figures_show(const struct request *r, struct bytes vhost, json_t *description)
{
    const struct figures *f = r->state;
    const json_t *entry = json_object_getn(f->vhosts, (const char *)vhost.ptr, vhost.len);
    const json_t *meters = json_object_get(entry, "meters");
    struct stats stats = {};
    for (size_t which = 0; which < ARRAY_LEN(DEPTHS); which++)
        json_object_set_new(description, DEPTHS[which],
                            json_integer(json_integer_value(depth_of(entry, which))));
    for (size_t i = 0; i < json_array_size(meters); i++)
        stats_add_packed(&stats, json_array_get(meters, i));
    if (stats_are_used(&stats))
        json_object_set_new(description, "message_stats",
                            json_of_message_stats(&stats, CHANNEL_COUNTS));
}
