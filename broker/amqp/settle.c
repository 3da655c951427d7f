/* Acks, nacks, rejects and recovery. In a transaction a delivery stays in the ledger until the
 * commit, with its settlement plus one in `extra`. */
#include "broker/amqp/counting.h"

void settle_item(struct channel *ch, struct ledger_item *item, enum settlement how)
{
    struct subscription *s = item->owner;
    if (how == SETTLE_ACK)
        subscription_count(s, COUNT_ACK);
    if (s->in_shard && s->stream) {
        subscription_need_credit(s);
        stream_cursor_settle(s->stream, item->value, how);
        channel_used(ch, s->link);
    } else if (s->in_shard) {
        credit_settling(s, how);
        link_settle(s->link, s->endpoint.id, item->value, how);
        channel_used(ch, s->link);
    }
    ch->room_grew |= ch->unacked.count == MAX_UNACKED;
    ledger_remove(&ch->unacked, item);
    s->unacked--;
    if (!s->is_get && s->in_shard) {
        ch->shared_unacked--;
        ch->room_grew |= ch->shared_prefetch != 0;
    }
    subscription_reap(s);
}

static void settle_or_defer(struct channel *ch, struct ledger_item *item, enum settlement how)
{
    if (ch->mode != MODE_TRANSACTION) {
        settle_item(ch, item, how);
    } else if (!item->extra) {
        item->extra = how + 1;
        arrput(ch->transaction.settled, item->key);
    }
}

enum status settle_method(struct channel *ch, const struct method *method, struct amqp_error *err)
{
    const struct method_settle *m = &method->settle;
    enum settlement how = method->id == BASIC_ACK    ? SETTLE_ACK
                          : !m->requeue              ? SETTLE_DISCARD
                          : method->id == BASIC_NACK ? SETTLE_RETURNED
                                                     : SETTLE_FAILED;
    bool everything = m->multiple && m->delivery_tag == 0;
    struct ledger_item *named = ledger_seek(&ch->unacked, m->delivery_tag);
    if (!everything && (!named || named->key != m->delivery_tag || named->extra))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "unknown delivery tag %" PRIu64,
                           m->delivery_tag);
    if (!m->multiple) {
        settle_or_defer(ch, named, how);
        return ST_OK;
    }
    uint64_t last = everything ? ch->next_delivery_tag - 1 : m->delivery_tag;
    LEDGER_FOREACH (item, &ch->unacked, ch->transaction.settled_up_to) {
        if (item->key > last)
            break;
        settle_or_defer(ch, item, how);
    }
    if (ch->mode == MODE_TRANSACTION)
        ch->transaction.settled_up_to = last;
    return ST_OK;
}

enum status on_recover(struct channel *ch, struct amqp_error *err)
{
    if (!ch->method.recover.requeue)
        return amqp_refuse(err, AMQP_NOT_IMPLEMENTED, "requeue=false; recover with requeue=true");
    LEDGER_FOREACH (item, &ch->unacked, 0)
        if (!item->extra)
            settle_item(ch, item, SETTLE_RETURNED);
    return channel_reply(ch, BASIC_RECOVER_OK, ch->method.id == BASIC_RECOVER_ASYNC);
}
