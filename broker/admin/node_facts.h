/* broker/admin/node_facts.h: what a node says about itself. */
#pragma once
#include "broker/admin/survey.h"

/* The answer is the node as /api/nodes shows it. */
extern const struct topic NODE_TOPIC;

/* An array of objects with node, protocol, ip_address, port and tls. */
json_t *json_of_listeners(const struct settings *settings);
