/* From a client's attach to ours: targets, and what all links have in common. */
#include "broker/amqp10/driver.h"

#include <proton/terminus.h>

static pn_terminus_t *asked_node(const struct attachment *a)
{
    return (pn_link_is_sender(a->link) ? pn_link_remote_source : pn_link_remote_target)(a->link);
}

static pn_terminus_t *our_node(const struct attachment *a)
{
    return (pn_link_is_sender(a->link) ? pn_link_source : pn_link_target)(a->link);
}

void terminus_on_attach(struct amqp10 *t, pn_link_t *link)
{
    enum purpose purpose = pn_link_is_sender(link) ? FOR_CONSUMER
                           : pn_terminus_get_type(pn_link_remote_target(link)) == PN_COORDINATOR
                               ? FOR_COORDINATOR
                               : FOR_PUBLISHER;
    if (pn_link_get_context(link)) {
        struct amqp_error err;
        amqp_error_set(&err, AMQP_NOT_ALLOWED, "link '%.*s' is still attached",
                       BYTES_FORMAT(bytes_of_name(pn_link_name(link))));
        connection_fail(t->connection, &err, 0);
        return;
    }
    pn_terminus_copy(pn_link_source(link), pn_link_remote_source(link));
    pn_terminus_copy(pn_link_target(link), pn_link_remote_target(link));
    attachment_new(t, purpose, link);
}

void terminus_refuse(struct attachment *a)
{
    pn_terminus_set_type(our_node(a), PN_UNSPECIFIED);
    pn_link_open(a->link);
}

void terminus_name_node(struct attachment *a)
{
    struct writer w = {};
    address_write(&w, name_bytes(&a->address.exchange), name_bytes(&a->address.key));
    write_u8(&w, '\0');
    pn_terminus_set_address(our_node(a), (const char *)w.data);
    writer_free(&w);
}

void terminus_accept(struct attachment *a)
{
    struct connection *c = a->owner->connection;
    if (pn_terminus_is_dynamic(asked_node(a)))
        terminus_name_node(a);
    pn_link_set_snd_settle_mode(a->link, pn_link_remote_snd_settle_mode(a->link));
    if (pn_link_is_sender(a->link))
        pn_link_set_rcv_settle_mode(a->link, pn_link_remote_rcv_settle_mode(a->link));
    else
        pn_link_set_max_message_size(a->link, connection_context(c)->settings->max_message_bytes);
    pn_link_open(a->link);
    a->state = ATTACHMENT_RUNNING;
    (pn_link_is_sender(a->link) ? deliveries_on_flow : transfers_grant_credit)(a);
    connection_mark_changed(c);
}

void terminus_declare(struct attachment *a, uint8_t flags, struct bytes arguments)
{
    attachment_call(a,
                    &(struct agent_call){QUEUE_DECLARE, {name_bytes(&a->queue)}, flags, arguments});
}

/* Ends with terminus_accept, now or once the queue has been declared. */
static enum status prepare_target(struct attachment *a, struct channel *ch, struct amqp_error *err)
{
    struct bytes exchange = name_bytes(&a->address.exchange), key = name_bytes(&a->address.key);
    ch->mode = MODE_CONFIRM;
    if (!a->is_anonymous &&
        rights_exchange(channel_rights(ch), RIGHT_WRITE, exchange, err) != ST_OK)
        return ST_REFUSED;
    if (exchange.len > 0) {
        if (catalog_require_exchange(channel_vhost(ch), exchange, &(struct exchange *){}, err))
            return ST_REFUSED;
    } else if (!a->is_anonymous && !catalog_queue(channel_vhost(ch), key) &&
               !direct_reply_is_address(key)) {
        if (!a->deletes_queue && !a->address.is_made_on_demand)
            return catalog_require_queue(channel_vhost(ch), key, 0, &(struct queue_info *){}, err);
        a->queue = a->address.key;
        terminus_declare(a, a->deletes_queue ? QUEUE_BIT_EXCLUSIVE : QUEUE_BIT_DURABLE,
                         (struct bytes){});
        return ST_OK;
    }
    terminus_accept(a);
    return ST_OK;
}

static enum status read_node(struct attachment *a, struct amqp_error *err)
{
    pn_terminus_t *node = asked_node(a);
    pn_data_t *capabilities = pn_terminus_capabilities(node);
    struct bytes address = bytes_of_name(pn_terminus_get_address(node));
    a->is_topic =
        data_has_symbol(capabilities, "topic") || data_has_symbol(capabilities, "temporary-topic");
    if (!pn_terminus_is_dynamic(node)) {
        a->is_anonymous = address.len == 0;
        return a->is_anonymous ? ST_OK : address_parse(address, a->is_topic, &a->address, err);
    }
    /* A temporary topic is only a key that nobody else knows. */
    if (a->is_topic) {
        struct unique_name key = server_unique_name(a->owner->connection->server, "temporary-");
        return address_parse(bytes_of_string(key.text), true, &a->address, err);
    }
    a->deletes_queue = true;
    return ST_OK;
}

static enum status prepare(struct channel *ch, struct amqp_error *err)
{
    struct attachment *a = attachment_of(ch);
    if (a->state != ATTACHMENT_STARTING)
        return ST_OK;
    if (!cluster_can_route(channel_cluster(ch)))
        return ST_AGAIN;
    if (read_node(a, err) != ST_OK)
        return ST_REFUSED;
    return a->purpose == FOR_PUBLISHER ? prepare_target(a, ch, err) : source_prepare(a, ch, err);
}

/* These refusals end only the link, even those that would close a connection of 0-9-1. */
static enum status prepare_or_refuse(struct channel *ch, struct amqp_error *err)
{
    enum status status = prepare(ch, err);
    if (status != ST_REFUSED)
        return status;
    attachment_close(attachment_of(ch), err);
    return ST_OK;
}

static void prepare_next(struct attachment *a)
{
    channel_then(attachment_channel(a), prepare_or_refuse);
    context_stay_awake(connection_context(a->owner->connection));
}

static void on_declared(struct attachment *a, struct bytes queue)
{
    name_set(&a->queue, queue);
    if (a->address.exchange.len == 0)
        a->address.key = a->queue;
    if (a->purpose == FOR_PUBLISHER)
        terminus_accept(a);
    else if (a->address.exchange.len == 0)
        prepare_next(a);
    else
        attachment_call(
            a, &(struct agent_call){QUEUE_BIND, .names = {queue, name_bytes(&a->address.exchange),
                                                          name_bytes(&a->address.key)}});
}

void terminus_on_reply(struct attachment *a, enum method_id id, struct reader arguments)
{
    if (id == CHANNEL_OPEN_OK && a->purpose == FOR_COORDINATOR) {
        data_set_symbols(pn_terminus_capabilities(our_node(a)),
                         (const char *[]){"amqp:local-transactions", "amqp:multi-txns-per-ssn",
                                          "amqp:multi-ssns-per-txn", nullptr});
        terminus_accept(a);
    } else if (id == CHANNEL_OPEN_OK || id == QUEUE_DELETE_OK) {
        prepare_next(a);
    } else if (id == QUEUE_DECLARE_OK) {
        on_declared(a, read_short_string(&arguments));
    } else if (id == QUEUE_BIND_OK) {
        source_consume(a);
    } else if (id == BASIC_CONSUME_OK) {
        terminus_accept(a);
    }
}
