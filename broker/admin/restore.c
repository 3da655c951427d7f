/* Puts the parcels of a backup into their queues, past all routing, and answers once a majority has
 * them. */
#include "broker/admin/browsing.h"
#include "broker/admin/uploads.h"
#include "broker/catalog/tenants.h"
#include "broker/cluster/dispatch.h"
#include "broker/queue/shard.h"
#include "proto/backup.h"
#include "proto/sighting.h"

#include <event2/buffer.h>

/* The largest message that any node takes, and the rest of its page of the backup. */
enum { MAX_BODY_BYTES = 520 * MIB, MESSAGES_PER_STEP = 64 };

struct restoring {
    struct endpoint endpoint;
    struct context *ctx;
    struct reader parcels, sightings;
    bool is_sound, has_lost_link;
    uint64_t queue; /* That of `sightings`. */
    struct link *link;
    struct link **links; /* Those used, by shard. */
    uint64_t sent, applied, applied_before;
    struct dispatch dispatch;
};

static void on_applied(struct endpoint *e, uint64_t, uint64_t count)
{
    struct restoring *s = CONTAINER_OF(e, struct restoring, endpoint);
    s->applied += count;
    context_stay_awake(s->ctx);
}

static void on_link_lost(struct endpoint *e, struct link *link)
{
    struct restoring *s = CONTAINER_OF(e, struct restoring, endpoint);
    ARRAY_FOREACH (used, s->links)
        s->has_lost_link |= *used == link;
}

static const struct endpoint_ops RESTORING_OPS = {.applied = on_applied, .link_lost = on_link_lost};

static void free_restoring(void *state)
{
    struct restoring *s = state;
    endpoint_remove(s->ctx, &s->endpoint);
    dispatch_free(&s->dispatch);
    arrfree(s->links);
    free(s);
}

static void check_body(struct request *r)
{
    struct restoring *s = r->state;
    struct evbuffer *input = evhttp_request_get_input_buffer(r->http);
    s->parcels.rest = (struct bytes){evbuffer_pullup(input, -1), evbuffer_get_length(input)};
    s->is_sound = upload_has_sound_parcels(s->parcels.rest);
}

/* Answers if its queue is not there. */
static bool open_parcel(struct request *r, struct restoring *s)
{
    struct parcel parcel = parcel_read(&s->parcels);
    const struct vhost *vhost = catalog_vhost(cluster_catalog(r->cluster), parcel.vhost);
    const struct exchange *exchange =
        vhost && parcel.is_delayed ? catalog_exchange(vhost, parcel.name) : nullptr;
    const struct queue_info *q = exchange                      ? exchange->delay_queue
                                 : vhost && !parcel.is_delayed ? catalog_queue(vhost, parcel.name)
                                                               : nullptr;
    if (!q) {
        reply_error(r, HTTP_NOTFOUND, "no %s '%.*s' in vhost '%.*s'",
                    parcel.is_delayed ? "delayed exchange" : "queue", BYTES_FORMAT(parcel.name),
                    BYTES_FORMAT(parcel.vhost));
        return false;
    }
    s->sightings.rest = parcel.sightings;
    s->queue = q->settings.id;
    s->link = cluster_link(r->cluster, q->shard);
    while (arrlenu(s->links) <= q->shard)
        arrput(s->links, nullptr);
    s->links[q->shard] = s->link;
    return true;
}

static void send_message(struct restoring *s)
{
    struct dispatch *d = &s->dispatch;
    struct sighting sighting = sighting_read(&s->sightings);
    struct amqp_error err;
    d->message = message_load(sighting.message);
    if (sighting.state >= SIGHTED_START) {
        link_send(s->link,
                  &(struct op){OP_RESTORE_POSITION, .first = s->queue, .second = sighting.number,
                               .targets = d->message.routing_key});
        link_await(s->link, (struct receipt){s->endpoint.id, s->sent++});
        return;
    }
    INVARIANT(dispatch_read(d, d->message.has_copies, &err) == ST_OK);
    d->traits.flags |= PUBLISH_RESTORED;
    /* Its consumer may have acted on one that was unacked, so it comes back as redelivered. */
    d->traits.past = (struct message_past){.expires_ms = sighting.expires_ms,
                                           .due_ms = sighting.due_ms,
                                           .returns = MIN(sighting.returns, UINT32_MAX - 1) +
                                                      (sighting.state == SIGHTED_UNACKED),
                                           .death = sighting.death};
    link_publish(s->link, &d->traits, &d->message, &s->queue, 1,
                 (struct receipt){s->endpoint.id, s->sent++});
}

static bool has_more(const struct restoring *s)
{
    return s->sightings.rest.len > 0 || s->parcels.rest.len > 0;
}

static void go_on(struct request *r)
{
    struct restoring *s = r->state;
    while (has_more(s) && !s->has_lost_link && request_has_time(r)) {
        if (s->sightings.rest.len == 0 && !open_parcel(r, s))
            return;
        if (!link_has_room(s->link))
            break;
        for (size_t i = 0; i < MESSAGES_PER_STEP && s->sightings.rest.len > 0; i++)
            send_message(s);
    }
    if (s->applied > s->applied_before)
        request_renew_patience(r);
    s->applied_before = s->applied;
    if (!has_more(s) && s->applied == s->sent)
        reply_no_content(r);
    else if (s->has_lost_link || r->ctx->now_ms >= r->deadline_ms)
        reply_error(r, HTTP_SERVUNAVAIL, "a queue is out of reach, and may have some of these");
}

static void on_checked(struct request *r)
{
    const struct restoring *s = r->state;
    request_renew_patience(r);
    if (!s->is_sound)
        reply_error(r, HTTP_BADREQUEST, "the body must be whole messages, from GET /api/backup");
    else if (cluster_has_alarm(r->cluster))
        reply_error(r, HTTP_CONFLICT, "a node is low on disk space");
    else
        request_proceed(r, go_on);
}

static void post_restore(struct request *r)
{
    struct restoring *s = request_keep(r, NEW(struct restoring), free_restoring);
    s->ctx = r->ctx;
    endpoint_add(r->ctx, &s->endpoint, &RESTORING_OPS);
    request_work(r, evbuffer_get_length(evhttp_request_get_input_buffer(r->http)), check_body,
                 on_checked);
}

const struct route RESTORE_ROUTES[] = {
    {EVHTTP_REQ_POST, "/api/restore", post_restore, .access = ACCESS_ADMINISTRATOR,
     .max_body_bytes = MAX_BODY_BYTES, .raw_body = true},
    {},
};
