/* broker/admin/message_json.h: messages in the form of RabbitMQ's get and publish routes.
 * These touch nothing but their arguments, so that large ones can be done off the loop. */
#pragma once
#include "broker/admin/request.h"
#include "proto/message.h"

struct payload_format {
    bool always_base64; /* Otherwise only if it is not UTF-8. */
    size_t max_bytes;
};

/* exchange, routing_key, properties, payload, payload_encoding and payload_bytes. */
json_t *json_of_message(const struct message *message, struct payload_format format);

/* From routing_key, properties, payload and payload_encoding. The result borrows from `object`
 * and `storage`, and has no exchange. Refuses with 406. */
enum status message_of_json(const json_t *object, struct writer *storage, struct message *out,
                            struct amqp_error *err);
