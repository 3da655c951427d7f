/* A link in copy mode: it is shown the ready messages of its queue, once through. */
#include "broker/amqp10/driver.h"
#include "proto/sighting.h"

enum { MAX_BATCH = 1024 };

static void show(struct attachment *a, const struct browsed *got)
{
    for (struct reader r = {.rest = got->sightings.bytes}; r.rest.len > 0;) {
        struct sighting sighting = sighting_read(&r);
        if (sighting.state == SIGHTED_READY)
            deliveries_add(
                a, ++a->browsed,
                &(struct delivery){.returns = sighting.returns, .message = sighting.message},
                false);
    }
    a->browsing.from = got->next;
    a->browsing.count = 0;
    if (got->has_ended) {
        browser_free(a->browser);
        a->browser = nullptr;
    }
}

enum status browsing_advance(struct channel *ch, struct amqp_error *err)
{
    struct attachment *a = attachment_of(ch);
    if (ch->link_credit == 0 || ch->connection->state != CONNECTION_RUNNING)
        return ST_OK;
    if (!a->browser) {
        drain_finish(a, ch);
        return ST_OK;
    }
    if (rights_queue(channel_rights(ch), RIGHT_READ, name_bytes(&a->queue), err) != ST_OK)
        return ST_REFUSED;
    if (a->browsing.count == 0)
        a->browsing.count = MIN(ch->link_credit, MAX_BATCH);
    struct browsed got;
    if (connection_unsent(ch->connection) >= OUTPUT_FULL_BYTES) {
        ch->connection->has_paused = true;
        return ST_AGAIN;
    }
    if (!browser_read(a->browser, &a->browsing, &got))
        return ST_AGAIN;
    show(a, &got);
    ch->link_credit = deliveries_credit(a);
    context_stay_awake(channel_context(ch));
    return a->browser || pn_link_get_drain(a->link) ? ST_AGAIN : ST_OK;
}
