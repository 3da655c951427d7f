/* Keeps open connections within the rights that the catalog gives them now. */
#include "broker/amqp/channel.h"

static enum status review(struct connection *c, struct amqp_error *err)
{
    c->rights.vhost = catalog_vhost_by_id(cluster_catalog(c->server->cluster), c->vhost_id);
    if (!c->rights.vhost)
        return amqp_refuse(err, AMQP_CONNECTION_FORCED, "vhost '%.*s' is deleted",
                           BYTES_FORMAT(c->vhost_name));
    return ST_OK;
}

void server_review_rights(struct server *s)
{
    uint64_t epoch = catalog_access_epoch(cluster_catalog(s->cluster));
    if (epoch == s->access_epoch)
        return;
    s->access_epoch = epoch;
    struct connection *c;
    struct amqp_error err;
    TAILQ_FOREACH (c, &s->connections, entry)
        if (c->rights.vhost && review(c, &err) != ST_OK)
            connection_fail(c, &err, 0);
}
