/* The life of a link's channel. The link ends after it, so a detach says that acks have committed.
 */
#include "broker/amqp10/driver.h"

struct attachment *attachment_new(struct amqp10 *t, enum purpose purpose, pn_link_t *link)
{
    size_t index = 0;
    while (index < arrlenu(t->attachments) && t->attachments[index])
        index++;
    if (index == CHANNEL_MAX) {
        struct amqp_error err;
        amqp_error_set(&err, AMQP_RESOURCE_ERROR,
                       "a connection may have %d links and open transactions", CHANNEL_MAX);
        connection_fail(t->connection, &err, 0);
        return nullptr;
    }
    if (index == arrlenu(t->attachments))
        arrput(t->attachments, nullptr);
    struct attachment *a = t->attachments[index] = NEW(struct attachment);
    a->owner = t;
    a->number = (uint16_t)(index + 1);
    a->serial = ++t->serials;
    a->purpose = purpose;
    a->link = link;
    if (link)
        pn_link_set_context(link, a);
    struct writer w = {};
    store_be8(method_extend(&w, a->number, CHANNEL_OPEN, 1), 0);
    driver_tell(t, &w);
    return a;
}

void attachment_free(struct attachment *a)
{
    a->owner->attachments[a->number - 1] = nullptr;
    deliveries_drop_backlog(a);
    ledger_free(&a->unconfirmed);
    arrfree(a->enlisted);
    if (a->browser)
        browser_free(a->browser);
    free(a);
}

void attachment_call(struct attachment *a, const struct agent_call *call)
{
    struct writer w = {};
    agent_write_call(&w, a->number, call);
    driver_tell(a->owner, &w);
}

void attachment_tell(struct attachment *a, enum method_id id)
{
    struct writer w = {};
    method_write_empty(&w, a->number, id);
    driver_tell(a->owner, &w);
}

static bool is_closed_by_client(const struct attachment *a)
{
    return a->link && (pn_link_state(a->link) & PN_REMOTE_CLOSED);
}

/* A durable subscription ends only with a close, and a dynamic node with its link. */
static bool takes_queue_along(const struct attachment *a)
{
    return a->deletes_queue && a->queue.len > 0 &&
           (a->address.exchange.len == 0 ||
            (a->state == ATTACHMENT_RUNNING && is_closed_by_client(a)));
}

static void delete_queue(struct attachment *a)
{
    struct writer w = {};
    uint8_t *to = method_extend(&w, a->number, BASIC_CANCEL, 1 + a->queue.len + 1);
    store_be8(store_short_string(to, name_bytes(&a->queue)), 0);
    driver_tell(a->owner, &w);
    attachment_call(
        a, &(struct agent_call){QUEUE_DELETE,
                                {name_bytes(&a->queue)},
                                .bits = a->address.exchange.len ? QUEUE_BIT_IF_UNUSED : 0});
}

void attachment_close(struct attachment *a, const struct amqp_error *err)
{
    if (err && !a->error.code)
        a->error = *err;
    if (a->state >= ATTACHMENT_CLOSING)
        return;
    if (takes_queue_along(a))
        delete_queue(a);
    a->state = ATTACHMENT_CLOSING;
    deliveries_drop_backlog(a);
    if (a->purpose == FOR_COORDINATOR)
        coordinator_abandon(a);
    struct channel *ch = attachment_channel(a);
    if (ch)
        ch->link_credit = 0;
    struct writer w = {};
    method_write_close(&w, a->number, &(struct amqp_error){.code = AMQP_REPLY_SUCCESS}, 0);
    driver_tell(a->owner, &w);
}

static void free_with_link(struct attachment *a)
{
    if (a->link) {
        deliveries_abandon(a);
        pn_link_set_context(a->link, nullptr);
        pn_link_free(a->link);
    }
    attachment_free(a);
}

static void on_channel_closed(struct attachment *a)
{
    a->state = ATTACHMENT_CLOSED;
    if (a->link) {
        transfers_abandon(a);
        if (pn_link_state(a->link) & PN_LOCAL_UNINIT)
            terminus_refuse(a);
        if (a->error.code)
            condition_set(pn_link_condition(a->link), &a->error);
        (a->is_detached && !is_closed_by_client(a) ? pn_link_detach : pn_link_close)(a->link);
    }
    if (!a->link || a->is_detached)
        free_with_link(a);
}

void attachment_on_detach(struct attachment *a)
{
    a->is_detached = true;
    if (a->state == ATTACHMENT_CLOSED)
        free_with_link(a);
    else
        attachment_close(a, nullptr);
}

void attachment_on_session_end(struct attachment *a)
{
    attachment_close(a, nullptr);
    deliveries_abandon(a);
    pn_link_set_context(a->link, nullptr);
    a->link = nullptr;
    ledger_free(&a->unconfirmed);
    if (a->state == ATTACHMENT_CLOSED)
        attachment_free(a);
}

void attachment_on_reply(struct attachment *a, enum method_id id, struct reader arguments)
{
    struct amqp_error err;
    if (id == BASIC_ACK || id == BASIC_NACK) {
        transfers_on_confirm(a, read_u64(&arguments), id == BASIC_ACK);
    } else if (id == CHANNEL_CLOSE_OK) {
        on_channel_closed(a);
    } else if (a->purpose == FOR_TRANSACTION) {
        coordinator_on_reply(a, id, arguments);
    } else if (id == CHANNEL_CLOSE) {
        err = error_of_close(arguments);
        attachment_close(a, &err);
    } else if (id == BASIC_CANCEL) {
        amqp_error_set(&err, AMQP_NO_CONSUMERS,
                       "queue '%.*s' is deleted, or a delivery was unsettled for longer than its "
                       "consumer timeout",
                       BYTES_FORMAT(name_bytes(&a->queue)));
        attachment_close(a, &err);
    } else if (a->state == ATTACHMENT_STARTING && attachment_channel(a)) {
        terminus_on_reply(a, id, arguments);
    }
}
