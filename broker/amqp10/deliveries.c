/* Messages to the client, and their outcomes. A delivery's tag is the one that its channel gave. */
#include "broker/amqp10/driver.h"

#include <proton/disposition.h>

/* Proton gathers its frames in a buffer that never shrinks, so that is emptied this often. */
enum { WRITE_EVERY_BYTES = 32 * KIB };
/* Each unsettled delivery holds the memory of a piece, so many of them get smaller ones. */
enum { MANY_UNSETTLED = 1024, SMALL_PIECE_BYTES = 2 * KIB };

enum { MAX_STRANDED = 1024 };

static uint64_t tag_of(pn_delivery_t *delivery)
{
    return load_be64((const uint8_t *)pn_delivery_tag(delivery).start);
}

static struct ledger_item *item_tagged(const struct attachment *a, uint64_t tag)
{
    struct channel *ch = attachment_channel(a);
    struct ledger_item *item = ch ? ledger_seek(&ch->unacked, tag) : nullptr;
    return item && item->key == tag ? item : nullptr;
}

struct ledger_item *delivery_item(const struct attachment *a, pn_delivery_t *delivery)
{
    return item_tagged(a, tag_of(delivery));
}

void delivery_settle(struct attachment *a, pn_delivery_t *delivery, enum settlement how)
{
    struct ledger_item *item = delivery_item(a, delivery);
    if (item)
        settle_item(attachment_channel(a), item, how);
    pn_delivery_settle(delivery);
}

enum settlement settlement_of(uint64_t outcome, bool has_failed, bool is_undeliverable)
{
    if (outcome == OUTCOME_ACCEPTED)
        return SETTLE_ACK;
    if (outcome == OUTCOME_REJECTED || (outcome == OUTCOME_MODIFIED && is_undeliverable))
        return SETTLE_DISCARD;
    return outcome == OUTCOME_MODIFIED && has_failed ? SETTLE_FAILED : SETTLE_RETURNED;
}

void deliveries_on_update(struct attachment *a, pn_delivery_t *delivery)
{
    /* Proton takes a transfer on any link, and would send this one back as if it were ours. */
    if (!pn_delivery_get_context(delivery)) {
        struct amqp_error err;
        amqp_error_set(&err, AMQP_NOT_ALLOWED, "a transfer came from the receiver of a link");
        connection_fail(a->owner->connection, &err, 0);
        return;
    }
    uint64_t state = pn_delivery_remote_state(delivery);
    bool is_outcome = state >= OUTCOME_ACCEPTED && state <= OUTCOME_MODIFIED;
    /* A client can answer one that is still being sent. */
    if (a->state != ATTACHMENT_RUNNING || delivery == pn_link_current(a->link))
        return;
    const struct ledger_item *item = delivery_item(a, delivery);
    if (item && item->extra)
        return; /* It is up to its transaction. */
    if (item && state == TXN_STATE) {
        coordinator_take_outcome(a, delivery);
    } else if (is_outcome || pn_delivery_settled(delivery)) {
        pn_disposition_t *remote = pn_delivery_remote(delivery);
        if (is_outcome && !pn_delivery_settled(delivery))
            pn_delivery_update(delivery, state);
        delivery_settle(a, delivery,
                        settlement_of(state, pn_disposition_is_failed(remote),
                                      pn_disposition_is_undeliverable(remote)));
        if (a->browser)
            deliveries_on_flow(a);
    }
}

static void count_backlog(struct attachment *a, size_t taken_bytes)
{
    a->backlog_head += taken_bytes;
    a->owner->backlog_bytes -= taken_bytes;
}

void deliveries_drop_backlog(struct attachment *a)
{
    count_backlog(a, a->backlog.len - a->backlog_head);
    writer_free(&a->backlog);
    a->backlog_head = a->unsent_bytes = 0;
}

/* A session's context is the size of its stranded deliveries. */
size_t deliveries_queued_bytes(pn_session_t *session)
{
    return pn_session_outgoing_bytes(session) - (uintptr_t)pn_session_get_context(session);
}

static bool has_unsent(const struct attachment *a)
{
    return a->unsent && pn_link_queued(a->link) > 0;
}

void deliveries_abandon(struct attachment *a)
{
    if (!pn_link_is_sender(a->link))
        return;
    for (pn_delivery_t *each = pn_unsettled_head(a->link), *next; each; each = next) {
        next = pn_unsettled_next(each);
        if (pn_delivery_pending(each) > 0)
            pn_delivery_abort(each);
    }
    if (has_unsent(a))
        driver_write(a->owner);
    if (!has_unsent(a))
        return;
    /* A settled one cannot be aborted, and stays with Proton until the connection ends. */
    pn_session_t *session = pn_link_session(a->link);
    uintptr_t stranded_bytes =
        (uintptr_t)pn_session_get_context(session) + pn_delivery_pending(a->unsent);
    pn_session_set_context(session, (void *)stranded_bytes); /* NOLINT(performance-no-int-to-ptr) */
    if (++a->owner->stranded <= MAX_STRANDED)
        return;
    struct amqp_error err;
    amqp_error_set(
        &err, AMQP_RESOURCE_ERROR,
        "more than %d links have ended with a settled delivery behind a full session window",
        MAX_STRANDED);
    connection_fail(a->owner->connection, &err, 0);
}

/* False while a delivery that is settled in advance waits for the session's window. */
static bool ack_once_sent(struct attachment *a)
{
    if (has_unsent(a))
        return false;
    struct ledger_item *item = a->unsent ? item_tagged(a, a->unsent_tag) : nullptr;
    if (item)
        settle_item(attachment_channel(a), item, SETTLE_ACK);
    a->unsent = nullptr;
    return true;
}

static void finish_delivery(struct attachment *a, pn_delivery_t *delivery)
{
    pn_link_advance(a->link);
    if (pn_link_snd_settle_mode(a->link) == PN_SND_SETTLED) {
        a->unsent = delivery;
        a->unsent_tag = tag_of(delivery);
        pn_delivery_settle(delivery);
        driver_write(a->owner);
    } else if (pn_delivery_updated(delivery)) {
        deliveries_on_update(a, delivery);
    }
}

/* False if the session's window is full. */
static bool send_piece(struct attachment *a)
{
    if (a->unsent_bytes == 0) {
        const uint8_t *head = a->backlog.data + a->backlog_head;
        pn_delivery_set_context(pn_delivery(a->link, pn_dtag((const char *)head, sizeof(uint64_t))),
                                a);
        a->unsent_bytes = load_be32(head + sizeof(uint64_t));
        count_backlog(a, sizeof(uint64_t) + sizeof(uint32_t));
    }
    pn_delivery_t *delivery = pn_link_current(a->link);
    if (pn_delivery_pending(delivery) > 0)
        driver_write(a->owner);
    if (pn_delivery_pending(delivery) > 0)
        return false;
    bool is_crowded = pn_link_unsettled(a->link) > MANY_UNSETTLED;
    size_t len = MIN(a->unsent_bytes, is_crowded ? SMALL_PIECE_BYTES : PIECE_BYTES);
    pn_link_send(a->link, (const char *)a->backlog.data + a->backlog_head, len);
    count_backlog(a, len);
    a->unsent_bytes -= len;
    if (a->unsent_bytes == 0)
        finish_delivery(a, delivery);
    return true;
}

static void send_backlog(struct attachment *a)
{
    while (ack_once_sent(a) && a->backlog_head < a->backlog.len && send_piece(a))
        continue;
    if (a->backlog_head < a->backlog.len)
        return;
    a->backlog.len = a->backlog_head = 0;
    if (a->backlog.capacity > WRITE_EVERY_BYTES)
        writer_free(&a->backlog);
}

uint32_t deliveries_credit(const struct attachment *a)
{
    int credit = a->backlog.len > 0 ? 0 : pn_link_credit(a->link);
    /* A consumer has its channel's prefetch for this. */
    if (a->browser)
        credit = MIN(credit, MAX_UNSETTLED - pn_link_unsettled(a->link));
    return (uint32_t)MAX(credit, 0);
}

void deliveries_add(struct attachment *a, uint64_t tag, const struct delivery *delivery,
                    bool is_from_stream)
{
    struct connection *c = a->owner->connection;
    struct writer *w = &a->backlog;
    struct message message = message_load(delivery->message);
    size_t before = w->len, queued_bytes = c->queued_bytes;
    write_u64(w, tag);
    size_t start = table_begin(w);
    outbound_write(w, &message, delivery->returns, is_from_stream ? &delivery->offset : nullptr);
    table_end(w, start);
    a->owner->backlog_bytes += w->len - before;
    c->queued_bytes += w->len - before;
    bool is_due = c->queued_bytes / WRITE_EVERY_BYTES > queued_bytes / WRITE_EVERY_BYTES;
    send_backlog(a);
    if (is_due)
        driver_write(a->owner);
    connection_count_output(c);
    connection_mark_changed(c);
}

void amqp10_deliver(struct channel *ch, uint64_t tag, const struct delivery *delivery,
                    bool is_from_stream)
{
    struct attachment *a = attachment_of(ch);
    deliveries_add(a, tag, delivery, is_from_stream);
    ch->link_credit = deliveries_credit(a);
    a->quiet_ms = channel_context(ch)->now_ms;
}

void deliveries_on_flow(struct attachment *a)
{
    struct channel *ch = a->state == ATTACHMENT_RUNNING ? attachment_channel(a) : nullptr;
    if (!ch)
        return;
    send_backlog(a);
    uint32_t credit = deliveries_credit(a);
    bool has_grown = credit > ch->link_credit;
    ch->link_credit = credit;
    bool has_work = credit > 0 && channel_is_idle(ch) && (a->browser || pn_link_get_drain(a->link));
    if (has_work)
        channel_then(ch, a->purpose == FOR_BROWSER ? browsing_advance : drain_advance);
    if (has_work || has_grown) {
        a->has_probed = false;
        ch->room_grew = true;
        channel_attend(ch);
        context_stay_awake(channel_context(ch));
    }
}
