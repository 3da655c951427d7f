/* broker/admin/vhost_figures.h: how many messages each vhost holds and passes, over all nodes. */
#pragma once
#include "broker/admin/request.h"

/* Gathers them in r->state, and proceeds to `then`. */
void vhost_figures_fetch(struct request *r, handler_fn *then);
/* Afterwards: adds those of a vhost to its description. */
void vhost_figures_show(const struct request *r, struct bytes vhost, json_t *description);
