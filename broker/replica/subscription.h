/* broker/replica/subscription.h: a replica's side of feeding a link: its deliveries, its events,
 * and how far its batches have been applied. The link drops what it has had before, so it can
 * change between replicas at any time. */
#pragma once
#include "broker/context.h"

struct subscriber {
    uint32_t node;
    uint64_t epoch;
    bool active;
    uint64_t next_event, applied; /* What it has been sent. */
    bool closed;
    uint64_t serial;
};

struct feed_target {
    struct sink sink;
    void (*answer)(struct feed_target *target, const Pb__Feed *feed);
};

void subscriber_update(struct subscriber *s, struct machine *m, const Pb__Subscribe *request);
void subscriber_feed(struct subscriber *s, struct machine *m, struct feed_target *target);

/* The same for an stb_ds array of subscribers on other nodes. */
void subscribers_update(struct subscriber **all, struct machine *m, uint32_t node,
                        const Pb__Subscribe *request);
/* The way to a node has changed, so what it was sent may not have arrived. */
void subscribers_interrupt(const struct subscriber *all, struct context *ctx, uint32_t group,
                           uint32_t node);
void subscribers_feed(struct subscriber *all, struct context *ctx, struct machine *m);
