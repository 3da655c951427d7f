/* Keeps open connections within the rights that the catalog gives them now. */
#include "broker/amqp/channel.h"

enum status connection_open_rights(struct connection *c, struct amqp_error *err)
{
    const struct catalog *catalog = cluster_catalog(c->server->cluster);
    struct user *user = catalog_user(catalog, c->user_name);
    struct vhost *vhost = catalog_vhost_by_id(catalog, c->vhost_id);
    if (!user || user->entity.id != c->user_id)
        return amqp_refuse(err, AMQP_CONNECTION_FORCED, "user '%.*s' is deleted",
                           BYTES_FORMAT(c->user_name));
    if (!vhost)
        return amqp_refuse(err, AMQP_CONNECTION_FORCED, "vhost '%.*s' is deleted",
                           BYTES_FORMAT(c->vhost_name));
    return rights_open(catalog, user, vhost, &c->rights, err);
}

static enum status review_consumers(const struct channel *ch, struct amqp_error *err)
{
    const struct subscription *s;
    TAILQ_FOREACH (s, &ch->subscriptions, entry) {
        const struct queue_info *queue = catalog_queue_by_id(channel_catalog(ch), s->queue_id);
        if (queue && s->state != SUBSCRIPTION_OVER &&
            rights_queue(channel_rights(ch), RIGHT_READ, queue->destination.name, err) != ST_OK)
            return ST_REFUSED;
    }
    return ST_OK;
}

static void review(struct connection *c)
{
    struct amqp_error err;
    uint64_t edition = c->rights.edition;
    if (connection_open_rights(c, &err) != ST_OK) {
        connection_fail(c, &err, 0);
        return;
    }
    if (c->rights.edition == edition)
        return;
    for (struct channel *ch = c->channels; ch; ch = ch->hh.next)
        if (ch->state == CHANNEL_RUNNING && review_consumers(ch, &err) != ST_OK)
            channel_fail(ch, &err, BASIC_CONSUME);
}

void server_review_rights(struct server *s)
{
    uint64_t epoch = catalog_access_epoch(cluster_catalog(s->cluster));
    if (epoch == s->access_epoch)
        return;
    s->access_epoch = epoch;
    struct connection *c;
    TAILQ_FOREACH (c, &s->connections, entry)
        if (c->rights.vhost && c->state < AWAITING_CLOSE_OK)
            review(c);
}
