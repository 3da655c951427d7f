/* proto/message.h: a message as batches, pages and feeds carry it. Queues never look inside. */
#pragma once
#include "proto/bytes.h"

struct message {
    struct bytes exchange, routing_key;
    struct bytes properties; /* As in an AMQP content header: the flags, then the fields. */
    struct bytes body;
    bool has_copies; /* Its CC and BCC headers hold further routing keys. BCC is never delivered. */
    uint8_t deaths;  /* How many entries of its x-death header are ours, since it was published. */
};

static inline size_t message_size(const struct message *m)
{
    return 2 + 1 + m->exchange.len + 1 + m->routing_key.len + 4 + m->properties.len + m->body.len;
}

static inline void message_store(uint8_t *to, const struct message *m)
{
    to = store_be8(store_be8(to, m->has_copies), m->deaths);
    to = store_short_string(store_short_string(to, m->exchange), m->routing_key);
    to = bytes_store(store_be32(to, (uint32_t)m->properties.len), m->properties);
    bytes_store(to, m->body);
}

/* Its body is all the rest. */
static inline struct message message_read(struct reader *r)
{
    struct message m;
    m.has_copies = read_u8(r);
    m.deaths = read_u8(r);
    m.exchange = read_short_string(r);
    m.routing_key = read_short_string(r);
    m.properties = read_long_string(r);
    m.body = r->rest;
    return m;
}

static inline struct message message_load(struct bytes stored)
{
    return message_read(&(struct reader){.rest = stored});
}
