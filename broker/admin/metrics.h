/* broker/admin/metrics.h: the parts of an answer for Prometheus. */
#pragma once
#include "broker/admin/exposition.h"

/* metrics_node.c */
/* Dashboards join every other series to these. `endpoint` says which route was scraped. */
void expose_identity(struct request *r, const char *endpoint);
/* All but the queues. */
void expose_node(struct request *r, uint64_t open_files);
