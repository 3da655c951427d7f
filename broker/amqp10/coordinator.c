/* Local transactions. Each has a transactional channel, which holds its messages from all links.
 * Its outcomes are applied in the turn of the commit, so a shard gets the whole in one entry. */
#include "broker/amqp10/driver.h"

#include <proton/disposition.h>

#define ROLLED_BACK "amqp:transaction:rollback"

/* An id is eight bytes, of which the last two are the number of the channel. */
static struct attachment *find_transaction(const struct amqp10 *t, const struct value *id)
{
    uint64_t number = id->data.len == sizeof number ? load_be64(id->data.ptr) : 0;
    struct attachment *a = attachment_numbered(t, (uint16_t)number);
    return a && a->transaction_id == number && !a->discharge ? a : nullptr;
}

static void reject_unknown(pn_delivery_t *delivery)
{
    struct amqp_error err;
    amqp_error_set(&err, AMQP_NOT_FOUND, "this connection has no such transaction");
    transfer_reject(delivery, &err, "amqp:transaction:unknown-id");
}

/* With `declared`, or with the transactional state of an accepted message. */
static void settle_with_id(const struct attachment *transaction, pn_delivery_t *delivery,
                           enum descriptor state)
{
    uint8_t id[sizeof transaction->transaction_id];
    store_be64(id, transaction->transaction_id);
    struct writer w = {};
    size_t start = value_begin(&w, VALUE_LIST);
    value_write_bytes(&w, VALUE_BINARY, (struct bytes){id, sizeof id});
    if (state == TXN_STATE) {
        value_write_descriptor(&w, OUTCOME_ACCEPTED);
        value_end(&w, value_begin(&w, VALUE_LIST), 0);
    }
    value_end(&w, start, state == TXN_STATE ? 2 : 1);
    data_set(pn_disposition_data(pn_delivery_local(delivery)), &w);
    pn_delivery_update(delivery, state);
    pn_delivery_settle(delivery);
}

void coordinator_accept_transfer(const struct attachment *transaction, pn_delivery_t *delivery)
{
    settle_with_id(transaction, delivery, TXN_STATE);
}

/* The outcome in it borrows from `room`. */
static struct attachment *read_state(const struct amqp10 *t, pn_delivery_t *delivery,
                                     struct writer *room, struct value *outcome)
{
    struct value state = data_get(pn_disposition_data(pn_delivery_remote(delivery)), room);
    struct items items = items_of(&state);
    struct value id = items_next(&items);
    *outcome = items_next(&items);
    return find_transaction(t, &id);
}

struct attachment *coordinator_take_transfer(struct amqp10 *t, pn_delivery_t *delivery)
{
    struct writer room = {};
    struct attachment *transaction = read_state(t, delivery, &room, &(struct value){});
    writer_free(&room);
    if (!transaction)
        reject_unknown(delivery);
    return transaction;
}

void coordinator_take_outcome(struct attachment *consumer, pn_delivery_t *delivery)
{
    struct writer room = {};
    struct value outcome;
    struct attachment *transaction = read_state(consumer->owner, delivery, &room, &outcome);
    struct items items = items_of(&outcome);
    bool has_failed = items_next(&items).number, is_undeliverable = items_next(&items).number;
    enum settlement how = settlement_of(outcome.descriptor, has_failed, is_undeliverable);
    writer_free(&room);
    if (transaction && outcome.descriptor) {
        delivery_item(consumer, delivery)->extra = true;
        arrput(transaction->enlisted,
               ((struct enlisted){consumer->number, consumer->serial, delivery, how}));
    } else if (pn_delivery_settled(delivery)) {
        delivery_settle(consumer, delivery, SETTLE_RETURNED);
    }
}

/* nullptr if it has ended, so that its deliveries have gone back to their queue. */
static struct attachment *consumer_of(const struct amqp10 *t, const struct enlisted *enlisted)
{
    struct attachment *a = attachment_numbered(t, enlisted->number);
    if (!a || a->serial != enlisted->serial || a->state != ATTACHMENT_RUNNING)
        return nullptr;
    const struct ledger_item *item = delivery_item(a, enlisted->delivery);
    return item && ((const struct subscription *)item->owner)->in_shard ? a : nullptr;
}

enum status amqp10_commit(struct channel *ch, struct amqp_error *err)
{
    struct attachment *transaction = attachment_of(ch);
    bool is_whole = transaction->state < ATTACHMENT_CLOSING;
    ARRAY_FOREACH (each, transaction->enlisted)
        is_whole &= consumer_of(transaction->owner, each) != nullptr;
    if (!is_whole)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "a link of the transaction ended before the commit");
    ARRAY_FOREACH (each, transaction->enlisted) {
        struct attachment *consumer = consumer_of(transaction->owner, each);
        struct link *link =
            ((struct subscription *)delivery_item(consumer, each->delivery)->owner)->link;
        delivery_settle(consumer, each->delivery, each->how);
        channel_used(ch, link);
    }
    arrfree(transaction->enlisted);
    transaction->is_committing = true;
    return ST_OK;
}

/* What the client has not settled stays with it, and what it has settled goes back. */
static void roll_back_outcomes(struct attachment *transaction)
{
    ARRAY_FOREACH (each, transaction->enlisted) {
        struct attachment *consumer = consumer_of(transaction->owner, each);
        if (consumer && pn_delivery_settled(each->delivery))
            delivery_settle(consumer, each->delivery, SETTLE_FAILED);
        else if (consumer)
            delivery_item(consumer, each->delivery)->extra = false;
    }
    arrfree(transaction->enlisted);
    context_stay_awake(connection_context(transaction->owner->connection));
}

static void finish(struct attachment *transaction, bool has_succeeded)
{
    if (has_succeeded) {
        pn_delivery_update(transaction->discharge, PN_ACCEPTED);
        pn_delivery_settle(transaction->discharge);
    } else if (transaction->discharge) {
        /* A full queue refuses only its own part of a commit. */
        transfer_reject(transaction->discharge, &transaction->error,
                        transaction->is_committing ? nullptr : ROLLED_BACK);
    }
    transaction->is_committing = false;
    transaction->discharge = nullptr;
    transaction->transaction_id = 0;
    roll_back_outcomes(transaction);
    if (transaction->error.code) {
        transaction->coordinator = nullptr;
        attachment_close(transaction, nullptr);
    }
}

void coordinator_on_reply(struct attachment *transaction, enum method_id id,
                          struct reader arguments)
{
    /* After a refused message it stays, so that the discharge can be told why. */
    if (id == CHANNEL_CLOSE)
        transaction->error = error_of_close(arguments);
    if (transaction->discharge &&
        (id == CHANNEL_CLOSE || id == TX_COMMIT_OK || id == TX_ROLLBACK_OK))
        finish(transaction, id != CHANNEL_CLOSE || transaction->is_rolling_back);
}

void coordinator_abandon(struct attachment *a)
{
    ARRAY_FOREACH (each, a->owner->attachments) {
        struct attachment *transaction = *each;
        if (!transaction || transaction->coordinator != a)
            continue;
        /* A commit that is under way may yet happen, so it gets no outcome. */
        transaction->discharge = nullptr;
        amqp_error_set(&transaction->error, AMQP_NO_CONSUMERS, "its coordinator has gone");
        finish(transaction, false);
    }
}

static void declare(struct attachment *a, pn_delivery_t *delivery)
{
    struct attachment *transaction = nullptr;
    ARRAY_FOREACH (each, a->owner->attachments)
        if (*each && (*each)->coordinator == a && (*each)->transaction_id == 0)
            transaction = *each;
    if (!transaction) {
        if (!(transaction = attachment_new(a->owner, FOR_TRANSACTION, nullptr)))
            return;
        transaction->coordinator = a;
        attachment_tell(transaction, TX_SELECT);
    }
    transaction->transaction_id = ++a->owner->serials << 16 | transaction->number;
    settle_with_id(transaction, delivery, TXN_DECLARED);
}

static void discharge(struct attachment *a, pn_delivery_t *delivery, struct items fields)
{
    struct value id = items_next(&fields);
    struct attachment *transaction = find_transaction(a->owner, &id);
    if (!transaction || transaction->coordinator != a) {
        reject_unknown(delivery);
        return;
    }
    transaction->discharge = delivery;
    transaction->is_rolling_back = items_next(&fields).number;
    if (transaction->is_rolling_back)
        roll_back_outcomes(transaction);
    if (transaction->error.code)
        finish(transaction, transaction->is_rolling_back);
    else
        attachment_tell(transaction, transaction->is_rolling_back ? TX_ROLLBACK : TX_COMMIT);
}

void coordinator_on_message(struct attachment *a, pn_delivery_t *delivery, struct bytes message)
{
    enum { DESCRIBED_SIZE = 1 };
    struct reader r = {.rest = message};
    struct value body;
    do
        body = value_read(&r);
    while (body.descriptor != SECTION_VALUE && r.rest.len > 0 && !r.failed);
    /* The value has a descriptor of its own, after that of its section. */
    r = (struct reader){.rest = body.raw};
    read_bytes(&r, DESCRIBED_SIZE);
    value_read(&r);
    struct value request = value_read(&r);
    struct items fields = items_of(&request);
    struct amqp_error err;
    if (request.descriptor == TXN_DISCHARGE) {
        discharge(a, delivery, fields);
    } else if (request.descriptor == TXN_DECLARE && items_next(&fields).type == VALUE_NULL) {
        declare(a, delivery);
    } else {
        amqp_error_set(&err, AMQP_NOT_IMPLEMENTED,
                       "a coordinator only declares and discharges local transactions");
        transfer_reject(delivery, &err, nullptr);
    }
}
