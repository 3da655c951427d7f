/* broker/admin/tenant_json.h: vhosts, users, permissions and limits in RabbitMQ's JSON.
 * Any thread may call these. */
#pragma once
#include "broker/catalog/tenants.h"

#include <jansson.h>

/* The object has the fields of an exported definition; a limit has `name`, `value`, and `user` or
 * `vhost`. A user's `password` is hashed, which is slow. Refuses with 406. Free the result with
 * protobuf_free. */
enum status tenant_of_json(Pb__Definition__KindCase kind, const json_t *object,
                           Pb__Definition **out, struct amqp_error *err);
/* Not for a limit. */
json_t *json_of_tenant(const Pb__Definition *definition);
/* The limits among the rules of a user or a vhost, as an object. Only the loop may call these. */
json_t *json_of_user_limits(const struct catalog *catalog, const struct user *user);
json_t *json_of_vhost_limits(const struct catalog *catalog, const struct vhost *vhost);
