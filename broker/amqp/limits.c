/* The limits of users and vhosts on connections and channels. */
#include "broker/amqp/channel.h"

enum status connection_claim(struct connection *c, struct amqp_error *err)
{
    struct cluster *cluster = c->server->cluster;
    const struct rights *r = &c->rights;
    uint64_t limit = vhost_limit(r->catalog, r->vhost, LIMIT_CONNECTIONS);
    enum status status =
        quota_claim(cluster, &c->vhost_claim, QUOTA_CONNECTIONS, c->vhost_id, limit);
    if (status == ST_REFUSED)
        return amqp_refuse(
            err, AMQP_NOT_ALLOWED,
            "access to vhost '%.*s' refused for user '%.*s': connection limit (%" PRIu64
            ") is reached",
            BYTES_FORMAT(c->vhost_name), BYTES_FORMAT(c->user_name), limit);
    if (status == ST_AGAIN)
        return ST_AGAIN;
    limit = user_limit(r->catalog, r->user, LIMIT_CONNECTIONS);
    status = quota_claim(cluster, &c->user_claim, QUOTA_CONNECTIONS, c->user_id, limit);
    if (status == ST_REFUSED)
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "connection refused for user '%.*s': user connection limit (%" PRIu64
                           ") is reached",
                           BYTES_FORMAT(c->user_name), limit);
    return status;
}

enum status channel_claim(struct channel *ch, struct amqp_error *err)
{
    const struct connection *c = ch->connection;
    uint64_t limit = user_limit(c->rights.catalog, c->rights.user, LIMIT_CHANNELS);
    enum status status =
        quota_claim(channel_cluster(ch), &ch->claim, QUOTA_CHANNELS, c->user_id, limit);
    if (status == ST_REFUSED)
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "number of channels opened for user '%.*s' has reached the maximum "
                           "allowed user limit of (%" PRIu64 ")",
                           BYTES_FORMAT(c->user_name), limit);
    return status;
}
