/* broker/admin/parameters.h: global parameters, which are named JSON values of the cluster. */
#pragma once
#include "broker/catalog/tenants.h"
#include "broker/cluster/cluster.h"

#include <jansson.h>

/* Starts the names of our own, which no client sees or sets. */
#define PRIVATE_PARAMETER "tercet."

/* Free the result of these two with protobuf_free. Any thread may call them. */
Pb__Definition *parameter_new(struct bytes name, struct bytes value);
/* Refuses with 406. */
enum status parameter_of_json(struct bytes name, const json_t *value, Pb__Definition **out,
                              struct amqp_error *err);
/* Its name and value; nullptr for anything but a parameter that clients may see. */
json_t *json_of_parameter(const Pb__Definition *d);
/* nullptr if there is none. */
Pb__Definition *parameter_find(const struct catalog *catalog, struct bytes name);
/* The name that an operator has given the cluster, or else the one that it was founded with. */
json_t *json_of_cluster_name(const struct cluster *cluster);
