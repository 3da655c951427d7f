/* Transactions. Publishes and acks wait in the channel. The commit sends them all in one turn, so
 * each shard gets its part in one entry, and applies all of it or none. */
#include "broker/amqp/channel.h"

enum status on_tx_select(struct channel *ch, struct amqp_error *err)
{
    if (ch->mode == MODE_CONFIRM)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "cannot switch from confirm to tx mode");
    ch->mode = MODE_TRANSACTION;
    return channel_reply(ch, TX_SELECT_OK, false);
}

static void note_link(struct transaction *tx, struct link *link)
{
    ARRAY_FOREACH (known, tx->links)
        if (*known == link)
            return;
    arrput(tx->links, link);
}

enum status transaction_add(struct channel *ch, const struct dispatch *d, bool mandatory,
                            struct amqp_error *err)
{
    struct writer *w = &ch->transaction.publishes;
    size_t size = message_size(&d->message), queues = arrlenu(d->routing.queues);
    if (w->len > 0 && w->len + size + 8 * queues > MAX_TRANSACTION_BYTES)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "the transaction is larger than %d MiB; commit more often",
                           MAX_TRANSACTION_BYTES / MIB);
    write_u8(w, mandatory);
    write_u32(w, (uint32_t)size);
    message_store(writer_extend(w, size), &d->message);
    write_u32(w, (uint32_t)queues);
    ARRAY_FOREACH (queue, d->routing.queues) {
        write_u64(w, (*queue)->settings.id);
        note_link(&ch->transaction, cluster_link(channel_cluster(ch), (*queue)->shard));
    }
    return ST_OK;
}

static enum status require_transaction(const struct channel *ch, struct amqp_error *err)
{
    if (ch->mode == MODE_TRANSACTION)
        return ST_OK;
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "channel is not transactional");
}

static void reset(struct channel *ch)
{
    struct transaction *tx = &ch->transaction;
    writer_free(&tx->publishes);
    channel_count_unfinished(ch);
    arrfree(tx->links);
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
    ARRAY_FOREACH (link, tx->links)
        if (!link_has_room(*link))
            return ST_AGAIN;
    if (ch->connection->amqp10 && amqp10_commit(ch, err) != ST_OK)
        return ST_REFUSED;
    for (struct reader r = {.rest = writer_bytes(&tx->publishes)}; r.rest.len > 0;) {
        bool mandatory = read_u8(&r);
        d->message = message_load(read_long_string(&r));
        INVARIANT(dispatch_read(d, true, err) == ST_OK);
        ARRAY_CLEAR(d->routing.queues);
        for (uint32_t count = read_u32(&r); count > 0; count--) {
            struct queue_info *queue = catalog_queue_by_id(channel_catalog(ch), read_u64(&r));
            if (queue)
                arrput(d->routing.queues, queue);
        }
        publish_send(ch, mandatory);
    }
    ARRAY_FOREACH (tag, tx->settled) {
        struct ledger_item *item = ledger_seek(&ch->unacked, *tag);
        settle_item(ch, item, (enum settlement)(item->extra - 1));
    }
    reset(ch);
    channel_await_sent(ch, ch);
    return channel_then(ch, committed);
}

enum status on_tx_rollback(struct channel *ch, struct amqp_error *err)
{
    if (require_transaction(ch, err) != ST_OK)
        return ST_REFUSED;
    ARRAY_FOREACH (tag, ch->transaction.settled)
        ledger_seek(&ch->unacked, *tag)->extra = 0;
    reset(ch);
    return channel_reply(ch, TX_ROLLBACK_OK, false);
}
