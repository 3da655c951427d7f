/* broker/admin/stats.h: the readings of meters, summed over nodes, as RabbitMQ shows them. */
#pragma once
#include "broker/admin/list.h"
#include "broker/meter.h"

struct stats {
    uint64_t totals[NODE_COUNTS];
    uint64_t rates[NODE_COUNTS]; /* In tenths, per second. */
};

/* Takes nullptr too. */
void stats_add_meter(struct stats *sum, struct meter *meter, uint64_t now_ms);
/* The form in which they go to another node. */
json_t *stats_pack(const struct stats *stats, size_t width);
void stats_add_packed(struct stats *sum, const json_t *packed);

bool stats_are_used(const struct stats *stats);

/* Sets `name` and `name_details`. */
void stats_show(json_t *object, const char *name, const struct stats *stats, size_t count);
/* `message_stats`, with the counts that a meter of this width has. */
void describe_message_stats(struct description d, const struct stats *stats, size_t width);
json_t *json_of_message_stats(const struct stats *stats, size_t width);
json_t *json_of_churn(const struct stats *stats);

/* A number in a queue's `message_stats`: the sum of some counts, or of their rates. */
struct figure {
    size_t from, to;
    bool is_rate;
};

/* False unless the path is one such as `message_stats.ack` or `message_stats.ack_details.rate`. */
bool stats_find_figure(const char *path, struct figure *out);

/* Surveys the meters of a slice of queues or of exchanges, to fill as many of `out`. */
void stats_fetch(struct request *r, bool of_exchanges, const struct list_item *items, size_t count,
                 struct stats **out);
bool stats_have_come(struct request *r, struct stats *out);
