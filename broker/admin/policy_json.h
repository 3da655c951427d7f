/* broker/admin/policy_json.h: policies as RabbitMQ's API writes them. */
#pragma once
#include "broker/admin/description.h"
#include "broker/catalog/policy.h"

#include <jansson.h>

/* Reads `pattern`, `definition`, `priority` and `apply-to`, and checks them. Any thread may call
 * it. Free the result with protobuf_free. Refuses with 406. */
enum status policy_of_json(const json_t *object, struct bytes vhost, struct bytes name,
                           bool is_operators, Pb__Definition **out, struct amqp_error *err);
/* Those four fields. */
json_t *json_of_policy(const Pb__PolicyDefinition *policy);

/* These add what a listing says about policies. */
void policy_add_queue_fields(struct description d, struct queue_info *queue);
void policy_add_exchange_fields(json_t *object, struct exchange *exchange);
