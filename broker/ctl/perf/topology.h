/* broker/ctl/perf/topology.h: the queues and the exchange of a run: their names, how messages are
 * routed to them, and the requests that make and remove them. */
#pragma once
#include "broker/ctl/perf/plan.h"
#include "broker/ctl/text.h"

struct short_text topology_queue(const struct plan *plan, uint64_t queue);
/* Where that queue's dead letters go. */
struct short_text topology_morgue(const struct plan *plan, uint64_t queue);
/* Empty for the default exchange. */
const char *topology_exchange(const struct plan *plan);

struct short_text topology_routing_key(const struct plan *plan, uint64_t queue);
/* Appends the headers, if any, that take a message to that queue. */
void topology_write_routing_headers(struct writer *w, const struct plan *plan, uint64_t queue);

/* Each appends requests that are safe to repeat, and returns how many. */
unsigned topology_declare_exchange(struct writer *w, const struct plan *plan);
unsigned topology_delete_exchange(struct writer *w, const struct plan *plan);
unsigned topology_declare_queue(struct writer *w, const struct plan *plan, uint64_t queue);
unsigned topology_delete_queue(struct writer *w, const struct plan *plan, uint64_t queue);
