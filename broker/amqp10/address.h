/* broker/amqp10/address.h: what the address of a link or of a message means. */
#pragma once
#include "proto/error.h"

#define QUEUES_PREFIX "/queues/"
#define TOPIC_EXCHANGE "amq.topic"

struct name {
    uint8_t len, text[UINT8_MAX];
};

static inline struct bytes name_bytes(const struct name *name)
{
    return (struct bytes){name->text, name->len};
}

/* False if it is too long. */
bool name_set(struct name *name, struct bytes text);
/* Also false if an escape is broken, or the result is not one line of UTF-8. */
bool name_unescape(struct name *name, struct bytes escaped);

/* A queue is the default exchange, with the queue's name as the key. */
struct destination_name {
    struct name exchange, key;
    bool is_made_on_demand;
};

/* A bare name is a queue's, or else with `is_topic` a key of amq.topic. Refuses with 402. */
enum status address_parse(struct bytes text, bool is_topic, struct destination_name *out,
                          struct amqp_error *err);
/* Appends it in the form that starts with /queues/ or /exchanges/. */
void address_write(struct writer *w, struct bytes exchange, struct bytes key);
