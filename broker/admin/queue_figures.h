/* broker/admin/queue_figures.h: one figure of many queues' meters, to sort by. The nodes go by id,
 * and name only the queues for which it is not zero. */
#pragma once
#include "broker/admin/stats.h"

struct queue_figure {
    uint64_t id, value;
};

/* Fills as many of `out`, for items that are in the order of their ids. */
void queue_figures_fetch(struct request *r, struct figure figure, const struct list_item *items,
                         size_t count, struct queue_figure **out);
bool queue_figures_have_come(struct request *r, struct queue_figure *out);
