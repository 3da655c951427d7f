/* broker/replica/endpoint.h: anything on this node that links answer: a channel, a consumer, a
 * connection, a courier. Links and state machines know it only by id, so it can go at any time. */
#pragma once
#include "broker/context.h"

struct link;

/* Where a direct reply goes, and the id of the vhost that it comes from. */
struct reply_address {
    uint64_t endpoint, token, vhost;
};

/* Any of these may be nullptr. They may add to links. Only `event`, `deliver` and `applied` may
 * remove an endpoint, and then their own or one that they own. */
struct endpoint_ops {
    void (*event)(struct endpoint *e, const Pb__Event *event);
    /* False asks for no more deliveries, until link_want. */
    bool (*deliver)(struct endpoint *e, const struct delivery *delivery);
    /* A queue has refused the publish with this tag. `applied` follows all the same. */
    void (*refused)(struct endpoint *e, uint64_t tag);
    /* What was sent with these tags is synced on a majority, and applied. */
    void (*applied)(struct endpoint *e, uint64_t first_tag, uint64_t count);
    /* A direct reply, or with no message the question whether it would be taken. */
    bool (*reply)(struct endpoint *e, struct reply_address address, const struct bytes *message);
    /* The answer to cluster_ask_tally. */
    void (*tally)(struct endpoint *e, const Pb__Tally *tally);
    /* A replica's answer to a browser. */
    void (*browsed)(struct endpoint *e, const Pb__Browse *answer, struct span sightings);
    /* Sent to every endpoint. The link has a new feed: a consumer on it must call link_want. */
    void (*refeed)(struct endpoint *e, struct link *link);
    /* Sent to every endpoint. The link has closed, with its consumers, and what it had not
     * answered may or may not have happened. */
    void (*link_lost)(struct endpoint *e, struct link *link);
};

struct endpoint {
    uint64_t id; /* Unique among the running nodes of the cluster. */
    const struct endpoint_ops *ops;
    UT_hash_handle hh;
};

void endpoint_add(struct context *ctx, struct endpoint *e, const struct endpoint_ops *ops);
void endpoint_remove(struct context *ctx, struct endpoint *e);
struct endpoint *endpoint_find(const struct context *ctx, uint64_t id);
/* The node that an endpoint is on. */
uint32_t endpoint_node(uint64_t id);
