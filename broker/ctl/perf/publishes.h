/* broker/ctl/perf/publishes.h: writes messages in AMQP 0-9-1. All that precedes a body is encoded
 * once for each queue. */
#pragma once
#include "broker/ctl/perf/connection.h"

struct publishes *publishes_new(const struct plan *plan);
void publishes_free(struct publishes *publishes);
void publishes_write(struct connection *c, const struct stamp *stamp);
