/* broker/cluster/dispatch.h: from a message's properties to the links of its queues. Publishers
 * and couriers share this. */
#pragma once
#include "broker/catalog/routing.h"
#include "broker/cluster/cluster.h"

/* One message on its way. Reused for the next, so that nothing is allocated for it. */
struct dispatch {
    struct message message;
    struct properties properties;
    struct publish_traits traits;
    struct routing routing;

    uint64_t *ids;
    struct link *full; /* A link that the last dispatch_send left without room, or nullptr. */
};

void dispatch_free(struct dispatch *d);

/* Fills in the properties, traits and routing keys of d->message. CC and BCC count only
 * with `follow_copies`. Refuses bad properties with 501 or 406. */
enum status dispatch_read(struct dispatch *d, bool follow_copies, struct amqp_error *err);
/* Finds the queues. The message must not have moved since dispatch_read. */
void dispatch_route(struct dispatch *d, struct catalog *catalog, struct exchange *exchange);

typedef void link_used_fn(void *context, struct link *link);
/* Publishes to d->routing's queues, which it uses up, once per shard. Returns how many times the
 * receipt will come back. `used` may be nullptr. */
uint32_t dispatch_send(struct dispatch *d, const struct cluster *c, struct receipt receipt,
                       link_used_fn *used, void *context);
