#include "broker/cluster/courier.h"

#include "broker/cluster/death.h"
#include "broker/cluster/dispatch.h"

struct courier {
    struct endpoint endpoint;
    struct cluster *cluster;
    struct group *group;
    bool must_restart;

    /* Letter numbers: done <= next_to_send <= next_to_route. */
    uint64_t done, next_to_send, next_to_route;
    uint8_t unconfirmed[MAX_LETTERS]; /* Shards, for each letter sent, by number. */
    struct link *full;

    struct dispatch dispatch;
    struct death_buffers buffers;
    struct writer targets;
};

static void on_applied(struct endpoint *e, uint64_t first_tag, uint64_t count)
{
    struct courier *courier = CONTAINER_OF(e, struct courier, endpoint);
    for (uint64_t number = first_tag; number < first_tag + count; number++)
        courier->unconfirmed[number % MAX_LETTERS]--;
    context_stay_awake(courier->cluster->ctx);
}

static void on_link_lost(struct endpoint *e, struct link *)
{
    courier_restart(CONTAINER_OF(e, struct courier, endpoint));
}

static const struct endpoint_ops COURIER_OPS = {.applied = on_applied, .link_lost = on_link_lost};

struct courier *courier_new(struct cluster *c, struct group *g)
{
    struct courier *courier = NEW(struct courier);
    courier->cluster = c;
    courier->group = g;
    endpoint_add(c->ctx, &courier->endpoint, &COURIER_OPS);
    return courier;
}

void courier_free(struct courier *courier)
{
    endpoint_remove(courier->cluster->ctx, &courier->endpoint);
    dispatch_free(&courier->dispatch);
    writer_free(&courier->buffers.headers);
    writer_free(&courier->buffers.properties);
    writer_free(&courier->targets);
    free(courier);
}

void courier_restart(struct courier *courier)
{
    courier->must_restart = true;
}

/* Puts the letter, as it will arrive, in courier->dispatch, and finds the exchange that routes it,
 * if there is one. ST_REFUSED if it was delayed by an exchange that has been deleted. */
static enum status open_letter(struct courier *courier, const struct letter *letter,
                               struct exchange **exchange)
{
    struct dispatch *d = &courier->dispatch;
    struct bytes stored;
    struct amqp_error err;
    const struct catalog *catalog = courier->cluster->catalog;
    const Pb__QueueSettings *source = shard_letter_source(courier->group->shard, letter);
    bool delayed = source->delays;
    const struct queue_info *holder = delayed ? catalog_queue_by_id(catalog, source->id) : nullptr;
    if (delayed && !holder)
        return ST_REFUSED;
    if (!shard_letter_message(courier->group->shard, letter, &stored))
        return ST_AGAIN;
    const struct vhost *vhost = catalog_vhost_by_id(catalog, source->vhost);
    *exchange = delayed ? holder->delays_for
                : vhost ? catalog_exchange(vhost, bytes_of_pb(source->dead_letter_exchange))
                        : nullptr;

    struct message original = d->message = message_load(stored);
    if (delayed) {
        INVARIANT(dispatch_read(d, false, &err) == ST_OK);
        d->message = death_end_delay(&original, d->traits.delay_ms, &courier->buffers);
    } else {
        d->message = death_rewrite(&original, source, letter, &courier->buffers);
    }
    INVARIANT(dispatch_read(d, d->message.has_copies, &err) == ST_OK);
    /* A retry loop brings the same message back on purpose. */
    if (!delayed)
        d->traits.flags &= ~PUBLISH_DEDUP;
    return ST_OK;
}

static void find_targets(struct courier *courier, struct exchange *exchange)
{
    struct dispatch *d = &courier->dispatch;
    dispatch_route(d, courier->cluster->catalog, exchange);
    ARRAY_FOREACH (queue, d->routing.queues)
        if (!death_is_cycle(&d->message, d->properties.headers, (*queue)->destination.name))
            write_u64(&courier->targets, (*queue)->settings.id);
}

static void route_letters(struct courier *courier)
{
    const struct letter *letter;
    for (; (letter = shard_letter(courier->group->shard, courier->next_to_route));
         courier->next_to_route++) {
        if (letter->routed)
            continue;
        struct exchange *exchange;
        enum status status = open_letter(courier, letter, &exchange);
        if (status == ST_AGAIN)
            return;
        courier->targets.len = 0;
        if (status == ST_OK && exchange)
            find_targets(courier, exchange);
        link_send(courier->group->link, &(struct op){.type = OP_ROUTE_LETTER,
                                                     .first = courier->next_to_route,
                                                     .targets = writer_bytes(&courier->targets)});
    }
}

/* False if it has to wait. */
static bool send_letter(struct courier *courier, const struct letter *letter, uint64_t number)
{
    struct dispatch *d = &courier->dispatch;
    const struct catalog *catalog = courier->cluster->catalog;
    struct exchange *exchange;
    enum status status = letter->targets ? open_letter(courier, letter, &exchange) : ST_REFUSED;
    courier->unconfirmed[number % MAX_LETTERS] = 0;
    if (status != ST_OK)
        return status == ST_REFUSED;

    ARRAY_CLEAR(d->routing.queues);
    ARRAY_FOREACH (id, letter->targets) {
        if (*id > catalog_version(catalog))
            return false;
        struct queue_info *target = catalog_queue_by_id(catalog, *id);
        if (target)
            arrput(d->routing.queues, target);
    }
    d->traits.flags |= PUBLISH_LETTER;
    d->traits.letter_shard = courier->group->id;
    d->traits.letter_number = number;
    courier->unconfirmed[number % MAX_LETTERS] = (uint8_t)dispatch_send(
        d, courier->cluster, (struct receipt){courier->endpoint.id, number}, nullptr, nullptr);
    courier->full = d->full;
    return true;
}

static void send_letters(struct courier *courier)
{
    const struct letter *letter;
    while ((!courier->full || link_has_room(courier->full)) &&
           (letter = shard_letter(courier->group->shard, courier->next_to_send)) &&
           letter->routed && send_letter(courier, letter, courier->next_to_send))
        courier->next_to_send++;
}

void courier_poll(struct courier *courier)
{
    struct cluster *c = courier->cluster;
    const struct shard *shard = courier->group->shard;
    uint64_t first = shard_first_letter(shard);
    /* If another courier has got ahead of us, our receipts would land on later letters. */
    if (courier->must_restart || first > courier->done) {
        endpoint_remove(c->ctx, &courier->endpoint);
        endpoint_add(c->ctx, &courier->endpoint, &COURIER_OPS);
        courier->done = courier->next_to_send = courier->next_to_route = first;
        courier->must_restart = false;
    }
    if (!shard_letter(shard, first) || !cluster_can_route(c) ||
        catalog_version(c->catalog) < shard_newest_queue(shard))
        return;

    route_letters(courier);
    send_letters(courier);
    uint64_t done = courier->done;
    while (done < courier->next_to_send && courier->unconfirmed[done % MAX_LETTERS] == 0)
        done++;
    if (done > courier->done)
        link_send(courier->group->link, &(struct op){.type = OP_LETTERS_DONE, .first = done});
    courier->done = done;
}
