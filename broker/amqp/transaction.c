/* Transactions. Publishes and acks wait in the channel. The commit sends them all in one turn, so
 * each shard gets its part in one entry, and applies all of it or none. */
#include "broker/amqp/channel.h"

enum { MAX_TRANSACTION_BYTES = 256 * MIB };

enum status on_tx_select(struct channel *ch, struct amqp_error *err)
{
    if (ch->mode == MODE_CONFIRM)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "cannot switch from confirm to tx mode");
    ch->mode = MODE_TRANSACTION;
    return channel_reply(ch, TX_SELECT_OK, false);
}

enum status transaction_add(struct channel *ch, const struct message *message, bool mandatory,
                            struct amqp_error *err)
{
    struct writer *w = &ch->transaction.publishes;
    size_t size = message_size(message);
    if (w->len > 0 && w->len + size > MAX_TRANSACTION_BYTES)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "the transaction is larger than %d MiB; commit more often",
                           MAX_TRANSACTION_BYTES / MIB);
    write_u8(w, mandatory);
    write_u32(w, (uint32_t)size);
    message_store(writer_extend(w, size), message);
    return ST_OK;
}

static enum status require_transaction(const struct channel *ch, struct amqp_error *err)
{
    if (ch->mode == MODE_TRANSACTION)
        return ST_OK;
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "channel is not transactional");
}

static void reset(struct transaction *tx)
{
    writer_free(&tx->publishes);
    arrfree(tx->settled);
    tx->settled_up_to = 0;
    tx->refused = false;
}

static enum status committed(struct channel *ch, struct amqp_error *err)
{
    if (ch->transaction.refused)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "partial tx completion: a full queue refused a message");
    return channel_reply(ch, TX_COMMIT_OK, false);
}

enum status on_tx_commit(struct channel *ch, struct amqp_error *err)
{
    struct transaction *tx = &ch->transaction;
    struct dispatch *d = &channel_server(ch)->dispatch;
    if (require_transaction(ch, err) != ST_OK)
        return ST_REFUSED;
    for (struct reader r = {.rest = writer_bytes(&tx->publishes)}; r.rest.len > 0;) {
        bool mandatory = read_u8(&r);
        d->message = message_load(read_long_string(&r));
        INVARIANT(dispatch_read(d, true, err) == ST_OK);
        publish_send(ch, catalog_exchange(channel_catalog(ch), d->message.exchange), mandatory);
    }
    ARRAY_FOREACH (tag, tx->settled) {
        struct ledger_item *item = ledger_seek(&ch->unacked, *tag);
        settle_item(ch, item, (enum settlement)(item->extra - 1));
    }
    reset(tx);
    channel_await_sent(ch, ch);
    return channel_then(ch, committed);
}

enum status on_tx_rollback(struct channel *ch, struct amqp_error *err)
{
    if (require_transaction(ch, err) != ST_OK)
        return ST_REFUSED;
    ARRAY_FOREACH (tag, ch->transaction.settled)
        ledger_seek(&ch->unacked, *tag)->extra = 0;
    reset(&ch->transaction);
    return channel_reply(ch, TX_ROLLBACK_OK, false);
}
