/* Messages from the client. One is accepted when its channel confirms it. */
#include "broker/amqp10/driver.h"

#include <proton/condition.h>
#include <proton/disposition.h>

enum {
    /* What a link may send beyond its last confirmed message. Bytes are bounded by the channel. */
    WINDOW = 4096,
    MAX_KEPT_BYTES = 64 * KIB,
};

void transfers_grant_credit(struct attachment *a)
{
    if (a->state != ATTACHMENT_RUNNING)
        return;
    int64_t spare = WINDOW - pn_link_credit(a->link) - (int64_t)(a->published - a->confirmed);
    if (spare >= WINDOW / 4)
        pn_link_flow(a->link, (int)spare);
}

static void settle_as(pn_delivery_t *delivery, uint64_t outcome)
{
    pn_delivery_update(delivery, outcome);
    pn_delivery_settle(delivery);
}

void transfer_reject(pn_delivery_t *delivery, const struct amqp_error *err, const char *condition)
{
    pn_condition_t *reason = pn_disposition_condition(pn_delivery_local(delivery));
    condition_set(reason, err);
    if (condition)
        pn_condition_set_name(reason, condition);
    settle_as(delivery, PN_REJECTED);
}

void transfers_on_confirm(struct attachment *a, uint64_t last_tag, bool is_stored)
{
    struct amqp_error err;
    if (!is_stored)
        amqp_error_set(&err, AMQP_RESOURCE_ERROR, "a full queue has refused the message");
    LEDGER_FOREACH (item, &a->unconfirmed, 0) {
        if (item->key > last_tag)
            break;
        if (is_stored)
            settle_as(item->owner, item->value);
        else
            transfer_reject(item->owner, &err, nullptr);
        ledger_remove(&a->unconfirmed, item);
    }
    a->confirmed = last_tag;
    transfers_grant_credit(a);
}

void transfers_abandon(struct attachment *a)
{
    LEDGER_FOREACH (item, &a->unconfirmed, 0)
        transfer_reject(item->owner, &a->error, nullptr);
    ledger_free(&a->unconfirmed);
}

void amqp10_return(struct channel *ch)
{
    uint64_t tag = confirms_next_tag(&ch->confirms);
    struct ledger_item *item = ledger_seek(&attachment_of(ch)->unconfirmed, tag);
    if (item && item->key == tag)
        item->value = PN_RELEASED;
}

static void publish(struct channel *ch, const struct destination_name *to, bool is_mandatory,
                    const struct inbound *message)
{
    uint8_t method[METHOD_ID_SIZE + 2 + sizeof *to + 1];
    uint8_t *end = store_be16(store_be32(method, BASIC_PUBLISH), 0);
    end = store_short_string(store_short_string(end, name_bytes(&to->exchange)),
                             name_bytes(&to->key));
    end = store_be8(end, is_mandatory);
    channel_receive(ch,
                    &(struct frame){FRAME_METHOD, ch->number, {method, (size_t)(end - method)}});
    channel_receive(ch, &(struct frame){FRAME_HEADER, ch->number, message->content_header});
    if (message->body.len > 0)
        channel_receive(ch, &(struct frame){FRAME_BODY, ch->number, message->body});
}

/* A missing exchange would close the channel, and the link has other addresses to serve. */
static enum status read_address(const struct channel *ch, const struct inbound *message,
                                struct destination_name *to, struct amqp_error *err)
{
    if (!value_is_text(&message->to))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "the link has no target address, so each message needs a 'to'");
    if (address_parse(message->to.data, message->is_for_topic, to, err) != ST_OK)
        return ST_REFUSED;
    if (to->exchange.len == 0 || !cluster_can_route(channel_cluster(ch)))
        return ST_OK;
    return catalog_require_exchange(channel_vhost(ch), name_bytes(&to->exchange),
                                    &(struct exchange *){}, err);
}

static void take_message(struct attachment *a, struct channel *ch, pn_delivery_t *delivery,
                         struct bytes encoded)
{
    struct inbound message;
    struct destination_name own;
    struct amqp_error err;
    if (inbound_convert(&channel_server(ch)->conversion, encoded, &message, &err) ||
        (a->is_anonymous && read_address(ch, &message, &own, &err))) {
        /* A client that has settled it would not hear of a rejection. */
        if (pn_delivery_settled(delivery))
            attachment_close(a, &err);
        transfer_reject(delivery, &err, nullptr);
        return;
    }
    const struct destination_name *to = a->is_anonymous ? &own : &a->address;
    if (pn_delivery_remote_state(delivery) == TXN_STATE) {
        struct attachment *transaction = coordinator_take_transfer(a->owner, delivery);
        struct channel *shared = transaction ? attachment_channel(transaction) : nullptr;
        if (shared)
            publish(shared, to, false, &message);
        if (transaction)
            coordinator_accept_transfer(transaction, delivery);
        return;
    }
    /* A topic may well have no subscribers, and JMS would take `released` for a failure. */
    bool is_mandatory = !a->is_topic && !message.is_for_topic && !pn_delivery_settled(delivery);
    a->published++;
    if (pn_delivery_settled(delivery))
        pn_delivery_settle(delivery);
    else
        ledger_append(&a->unconfirmed,
                      (struct ledger_item){a->published, delivery, PN_ACCEPTED, 0});
    publish(ch, to, is_mandatory, &message);
}

static enum status gather(struct channel *ch, pn_delivery_t *delivery, struct amqp_error *err)
{
    struct writer *gathered = &ch->incoming.sections;
    size_t len = pn_delivery_pending(delivery);
    uint64_t max_bytes = channel_context(ch)->settings->max_message_bytes;
    if (gathered->len + len > max_bytes)
        return amqp_refuse(err, AMQP_CONTENT_TOO_LARGE,
                           "the message is larger than the configured max size %" PRIu64,
                           max_bytes);
    pn_link_recv(pn_delivery_link(delivery), (char *)writer_extend(gathered, len), len);
    return pn_delivery_partial(delivery) ? channel_admit_unfinished(ch, err) : ST_OK;
}

/* What comes for a link that has ended must not pile up in Proton. */
static void discard(pn_link_t *link, pn_delivery_t *delivery, const struct amqp_error *err)
{
    char unused[KIB];
    while (pn_link_recv(link, unused, sizeof unused) > 0)
        continue;
    if (!pn_delivery_partial(delivery))
        transfer_reject(delivery, err, nullptr);
}

void transfers_on_delivery(struct attachment *a, pn_delivery_t *delivery)
{
    if (delivery != pn_link_current(a->link))
        return;
    struct channel *ch = attachment_channel(a);
    struct amqp_error err;
    if (a->state == ATTACHMENT_STARTING || pn_link_credit(a->link) <= 0) {
        amqp_error_set(&err, AMQP_RESOURCE_ERROR, "a transfer came without link credit");
        attachment_close(a, &err);
    } else if (ch && a->state == ATTACHMENT_RUNNING && gather(ch, delivery, &err) != ST_OK) {
        attachment_close(a, &err);
    }
    if (!ch || a->state != ATTACHMENT_RUNNING) {
        amqp_error_set(&err, AMQP_NO_CONSUMERS, "the link has been closed");
        discard(a->link, delivery, a->error.code ? &a->error : &err);
        return;
    }
    if (pn_delivery_partial(delivery) && !pn_delivery_aborted(delivery))
        return;

    /* The channel frees what it holds if it fails, and it counts the message anew. */
    struct writer whole = ch->incoming.sections;
    ch->incoming.sections = (struct writer){};
    if (ch->unfinished_bytes > 0)
        channel_count_unfinished(ch);
    pn_link_advance(a->link);
    if (pn_delivery_aborted(delivery))
        pn_delivery_settle(delivery);
    else if (a->purpose == FOR_COORDINATOR)
        coordinator_on_message(a, delivery, writer_bytes(&whole));
    else
        take_message(a, ch, delivery, writer_bytes(&whole));
    if (whole.capacity > MAX_KEPT_BYTES) {
        writer_free(&whole);
        conversion_free(&channel_server(ch)->conversion);
    }
    whole.len = 0;
    ch->incoming.sections = whole;
    transfers_grant_credit(a);
}
