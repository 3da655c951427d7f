#include "broker/admin/queue_figures.h"

#include "broker/admin/survey.h"

enum { QUEUES_PER_ANSWER = 4096 };

static uint64_t number_in(const json_t *question, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(question, name));
}

static uint64_t figure_of(struct meter *meter, struct figure figure, uint64_t now_ms)
{
    struct stats stats = {};
    stats_add_meter(&stats, meter, now_ms);
    uint64_t value = 0;
    for (size_t i = figure.from; i < MIN(figure.to, QUEUE_COUNTS); i++)
        value += figure.is_rate ? stats.rates[i] : stats.totals[i];
    return value;
}

static json_t *answer_figures(const struct respondent *node, const json_t *question)
{
    const struct catalog *catalog = cluster_catalog(node->cluster);
    struct figure figure = {number_in(question, "from_count"), number_in(question, "to_count"),
                            number_in(question, "is_rate")};
    uint64_t last = number_in(question, "last");
    const struct queue_info *q =
        catalog_queue_from(catalog, MAX(number_in(question, "first"), number_in(question, "from")));
    json_t *values = json_array();
    for (size_t i = 0; q && q->settings.id <= last && i < QUEUES_PER_ANSWER;
         i++, q = catalog_next_queue(catalog, q)) {
        struct meter *meter = q->destination.entity.meter;
        uint64_t value = meter ? figure_of(meter, figure, node->ctx->now_ms) : 0;
        if (value == 0)
            continue;
        json_array_append_new(values, json_integer((json_int_t)q->settings.id));
        json_array_append_new(values, json_integer((json_int_t)value));
    }
    return json_pack("{s:o, s:o*}", "values", values, "next",
                     q && q->settings.id <= last ? json_integer((json_int_t)q->settings.id)
                                                 : nullptr);
}

const struct topic QUEUE_FIGURES_TOPIC = {"queue-figures", answer_figures};

void queue_figures_fetch(struct request *r, struct figure figure, const struct list_item *items,
                         size_t count, struct queue_figure **out)
{
    ARRAY_CLEAR(*out);
    for (size_t i = 0; i < count; i++)
        arrput(*out, ((struct queue_figure){items[i].id, 0}));
    survey_begin(r, &QUEUE_FIGURES_TOPIC,
                 json_pack("{s:I, s:I, s:i, s:i, s:i}", "first", (json_int_t)items[0].id, "last",
                           (json_int_t)items[count - 1].id, "from_count", (int)figure.from,
                           "to_count", (int)figure.to, "is_rate", figure.is_rate));
}

static int compare_id(const void *id, const void *figure)
{
    uint64_t left = *(const uint64_t *)id, right = ((const struct queue_figure *)figure)->id;
    return (left > right) - (left < right);
}

bool queue_figures_have_come(struct request *r, struct queue_figure *out)
{
    for (const json_t *answer; (answer = survey_next(r));) {
        const json_t *values = json_object_get(answer, "values");
        for (size_t i = 0; i < json_array_size(values); i += 2) {
            uint64_t id = (uint64_t)json_integer_value(json_array_get(values, i));
            struct queue_figure *found = bsearch(&id, out, arrlenu(out), sizeof *out, compare_id);
            if (found)
                found->value += (uint64_t)json_integer_value(json_array_get(values, i + 1));
        }
    }
    return survey_is_over(r);
}
