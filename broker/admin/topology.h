/* broker/admin/topology.h: finding what a path names. nullptr if it is not there, or no longer. */
#pragma once
#include "broker/admin/request.h"
#include "broker/catalog/tenants.h"

/* A path cannot well have an empty segment. */
static inline struct bytes exchange_named(struct bytes segment)
{
    return bytes_is(segment, "amq.default") ? BYTES_LITERAL("") : segment;
}

static inline struct queue_info *find_queue(const struct cluster *cluster, struct bytes vhost_name,
                                            struct bytes name)
{
    const struct vhost *vhost = catalog_vhost(cluster_catalog(cluster), vhost_name);
    return vhost ? catalog_queue(vhost, name) : nullptr;
}

static inline struct exchange *find_exchange(const struct cluster *cluster, struct bytes vhost_name,
                                             struct bytes name)
{
    const struct vhost *vhost = catalog_vhost(cluster_catalog(cluster), vhost_name);
    return vhost ? catalog_exchange(vhost, exchange_named(name)) : nullptr;
}
