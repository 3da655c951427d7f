/* What a link reads: a queue, a copy of one, or a subscription to an exchange. */
#include "broker/amqp10/driver.h"

#include <proton/terminus.h>

#define SUBSCRIPTION_PREFIX "subscription:"
/* The argument in which a named subscription's queue remembers what it is bound to. */
#define ADDRESS_ARGUMENT "subscription-address"

static const struct option {
    const char *name, *argument;
} FILTERS[] = {
    {"rabbitmq:stream-offset-spec", "x-stream-offset"},
    {"rabbitmq:stream-filter", "x-stream-filter"},
    {"rabbitmq:stream-match-unfiltered", "x-stream-match-unfiltered"},
    {"tercet:stream-consumer", "x-stream-consumer"},
};

/* A filter is known by its descriptor. Its key is the client's to choose, and often the same. */
static bool is_filter(const struct value *key, const struct value *filter, const char *name)
{
    struct reader descriptor = {.rest = bytes_from(filter->raw, 1)};
    return bytes_is(key->data, name) ||
           (filter->descriptor && bytes_is(value_read(&descriptor).data, name));
}

/* To ignore one would give the client messages that it has ruled out. */
static enum status write_filter(struct writer *w, const struct value *key,
                                const struct value *filter, struct amqp_error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(FILTERS); i++) {
        struct bytes argument = bytes_of_string(FILTERS[i].argument);
        if (is_filter(key, filter, FILTERS[i].name)) {
            inbound_write_field(w, &argument, filter);
            return ST_OK;
        }
    }
    return amqp_refuse(err, AMQP_NOT_IMPLEMENTED,
                       "the filter '%.*s' is not supported; select messages with an exchange",
                       BYTES_FORMAT(key->data));
}

/* Those of basic.consume. */
static enum status write_arguments(struct writer *w, pn_link_t *link, struct amqp_error *err)
{
    struct writer room = {};
    enum status status = ST_OK;
    struct value map = data_get(pn_terminus_filter(pn_link_remote_source(link)), &room);
    for (struct items items = items_of(&map); items.left > 0 && status == ST_OK;) {
        struct value key = items_next(&items), filter = items_next(&items);
        if (filter.type != VALUE_NULL || filter.descriptor)
            status = write_filter(w, &key, &filter, err);
    }
    pn_data_t *properties = pn_link_remote_properties(link);
    map = properties ? data_get(properties, &room) : (struct value){};
    for (struct items items = items_of(&map); items.left > 0;) {
        struct value key = items_next(&items), value = items_next(&items);
        if (bytes_is(key.data, "rabbitmq:priority"))
            inbound_write_field(w, &BYTES_LITERAL("x-priority"), &value);
    }
    writer_free(&room);
    if (status == ST_OK && w->len > PIECE_BYTES)
        return amqp_refuse(err, AMQP_INVALID_PATH, "the filters are larger than %d KiB",
                           PIECE_BYTES / KIB);
    return status;
}

void source_consume(struct attachment *a)
{
    enum { EXCLUSIVE = 4 };
    struct writer arguments = {};
    struct bytes queue = name_bytes(&a->queue);
    write_arguments(&arguments, a->link, &(struct amqp_error){}); /* source_prepare has tried. */
    attachment_channel(a)->prefetch = MAX_UNSETTLED;
    attachment_call(a, &(struct agent_call){BASIC_CONSUME,
                                            {queue, queue},
                                            a->is_exclusive ? EXCLUSIVE : 0,
                                            writer_bytes(&arguments)});
    writer_free(&arguments);
}

static enum status read_queue(struct attachment *a, struct channel *ch, struct amqp_error *err)
{
    struct bytes name = name_bytes(&a->address.key);
    a->queue = a->address.key;
    if (!catalog_queue(channel_vhost(ch), name) &&
        (name.len == 0 || a->address.is_made_on_demand)) {
        terminus_declare(a, name.len ? QUEUE_BIT_DURABLE : QUEUE_BIT_EXCLUSIVE, (struct bytes){});
        return ST_OK;
    }
    struct queue_info *queue;
    if (channel_find_queue(ch, RIGHT_READ, &name, &queue, err) != ST_OK)
        return ST_REFUSED;
    if (pn_terminus_get_distribution_mode(pn_link_remote_source(a->link)) != PN_DIST_MODE_COPY ||
        queue->settings.is_stream) {
        source_consume(a);
        return ST_OK;
    }
    a->purpose = FOR_BROWSER;
    a->browser = browser_new(channel_cluster(ch));
    a->browsing = (struct browsing){queue->shard, queue->settings.id, PB__BOOKMARK__INIT,
                                    .body_bytes = UINT32_MAX};
    terminus_accept(a);
    return ST_OK;
}

/* As in the JMS mapping: the link's name up to any '|', within the container unless global. */
static enum status name_subscription(struct attachment *a, bool is_durable, struct amqp_error *err)
{
    const char *container = pn_connection_remote_container(a->owner->driver.connection);
    const char *link = pn_link_name(a->link);
    bool is_global =
        strstr(link, "|global") ||
        data_has_symbol(pn_terminus_capabilities(pn_link_remote_source(a->link)), "global");
    char name[UINT8_MAX + 2];
    snprintf(name, sizeof name, SUBSCRIPTION_PREFIX "%s%s|%.*s", is_durable ? "" : "volatile|",
             is_global || !container ? "" : container, (int)strcspn(link, "|"), link);
    if (name_set(&a->queue, bytes_of_string(name)))
        return ST_OK;
    return amqp_refuse(err, AMQP_INVALID_PATH,
                       "the container id and the link's name are too long for a queue's name");
}

/* Empty if there is no such subscription. */
static struct bytes subscribed_address(const struct attachment *a, const struct channel *ch)
{
    const struct queue_info *queue = catalog_queue(channel_vhost(ch), name_bytes(&a->queue));
    struct field field;
    struct bytes address = {};
    if (queue && table_find(bytes_of_pb(queue->destination.entity.definition->queue->arguments),
                            ADDRESS_ARGUMENT, &field))
        field_string(&field, &address);
    return address;
}

/* One that was for another address is deleted first, and then this runs again. */
static void declare_subscription(struct attachment *a, const struct channel *ch, uint8_t flags)
{
    struct writer address = {}, arguments = {};
    address_write(&address, name_bytes(&a->address.exchange), name_bytes(&a->address.key));
    table_write_string(&arguments, ADDRESS_ARGUMENT, writer_bytes(&address));
    struct bytes earlier = subscribed_address(a, ch);
    if (earlier.len > 0 && !bytes_equal(earlier, writer_bytes(&address)))
        attachment_call(a, &(struct agent_call){
                               QUEUE_DELETE, {name_bytes(&a->queue)}, .bits = QUEUE_BIT_IF_UNUSED});
    else
        terminus_declare(a, flags, writer_bytes(&arguments));
    writer_free(&address);
    writer_free(&arguments);
}

static enum status subscribe(struct attachment *a, struct channel *ch, struct amqp_error *err)
{
    pn_terminus_t *source = pn_link_remote_source(a->link);
    struct bytes exchange = name_bytes(&a->address.exchange);
    bool is_durable = pn_terminus_get_durability(source) != PN_NONDURABLE;
    bool is_shared = data_has_symbol(pn_terminus_capabilities(source), "shared");
    /* First, so that a refusal leaves no queue behind. */
    if (rights_exchange(channel_rights(ch), RIGHT_READ, exchange, err) ||
        catalog_require_exchange(channel_vhost(ch), exchange, &(struct exchange *){}, err))
        return ST_REFUSED;
    if (!is_durable && !is_shared) {
        terminus_declare(a, QUEUE_BIT_EXCLUSIVE | QUEUE_BIT_AUTO_DELETE, (struct bytes){});
        return ST_OK;
    }
    if (name_subscription(a, is_durable, err) != ST_OK)
        return ST_REFUSED;
    a->is_exclusive = !is_shared;
    a->deletes_queue = is_durable;
    declare_subscription(a, ch, is_durable ? QUEUE_BIT_DURABLE : QUEUE_BIT_AUTO_DELETE);
    return ST_OK;
}

/* A link without a source asks for the durable subscription of its name, mostly to close it. */
static enum status resume_subscription(struct attachment *a, struct channel *ch,
                                       struct amqp_error *err)
{
    if (name_subscription(a, true, err) ||
        rights_queue(channel_rights(ch), RIGHT_READ, name_bytes(&a->queue), err))
        return ST_REFUSED;
    if (address_parse(subscribed_address(a, ch), false, &a->address, err) != ST_OK)
        return amqp_refuse(err, AMQP_NOT_FOUND,
                           "the source has no address, and '%.*s' is not a durable subscription",
                           BYTES_FORMAT(name_bytes(&a->queue)));
    pn_terminus_t *source = pn_link_source(a->link);
    pn_terminus_set_type(source, PN_SOURCE);
    pn_terminus_set_durability(source, PN_DELIVERIES);
    pn_terminus_set_expiry_policy(source, PN_EXPIRE_NEVER);
    terminus_name_node(a);
    a->deletes_queue = true;
    source_consume(a);
    return ST_OK;
}

enum status source_prepare(struct attachment *a, struct channel *ch, struct amqp_error *err)
{
    struct writer arguments = {};
    enum status status = write_arguments(&arguments, a->link, err);
    writer_free(&arguments);
    if (status != ST_OK)
        return status;
    if (a->is_anonymous)
        return resume_subscription(a, ch, err);
    return a->address.exchange.len ? subscribe(a, ch, err) : read_queue(a, ch, err);
}
