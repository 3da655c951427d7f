#include "broker/replica/link.h"

#include "broker/logger.h"
#include "broker/replica/subscription.h"
#include "broker/replica/window.h"

enum {
    /* What publishers may still send to a congested leader. */
    FLOOR_BYTES = 2 * MIB,
    FLOOR_PERIOD_MS = 100,
    RESERVE_BYTES = MIB,
    RESEND_MS = 1000,
    MAX_UNACKNOWLEDGED_EVENTS = 256,
    /* An epoch grows with the node's boots, and with the members that have had its id. */
    EPOCH_BOOT_SHIFT = 24,
    EPOCH_MEMBER_SHIFT = 44,
};

/* Consecutive tags of one endpoint, for consecutive publishes of one batch. */
struct receipt_run {
    uint64_t batch;
    uint32_t first_publish, publishes; /* No publishes: one tag, from link_await. */
    struct receipt first;
};

struct link {
    struct context *ctx;
    uint32_t group;
    struct replica *local;

    uint64_t epoch;
    uint64_t
        epoch_start; /* Batches are counted across epochs; this one's are numbered from here. */
    uint64_t lease_until_ms;
    uint32_t leader;
    uint64_t leader_term;
    bool congested, local_is_current;

    struct writer open; /* Empty, or room for a header followed by operations. */
    size_t size_hint;
    uint64_t open_batch, newest_queue;
    uint32_t open_publishes;
    struct op last_settle; /* Can still be extended, if it ends where `open` does. */
    size_t last_settle_end;

    struct span *unanswered; /* The batches after `answered`. */
    size_t unanswered_bytes;
    struct window window;
    uint64_t period, period_bytes; /* Sent in the present FLOOR_PERIOD_MS. */
    uint64_t answered, progress_ms;
    struct receipt_run *receipts;
    uint64_t next_event, acknowledged_event;

    uint32_t feeder; /* The node whose replica feeds us. */
    uint64_t feeder_incarnation;
    bool must_subscribe;
    uint64_t subscribe_serial;
    uint64_t *wanted, *paused, *windows;
    struct subscriber subscriber; /* When that is this node. */
    struct feed_target target;
};

/* Where operations go. */
static inline struct writer *open_batch(struct link *link)
{
    if (link->open.len == 0) {
        writer_reserve(&link->open, link->size_hint);
        writer_extend(&link->open, COMMAND_HEADER_SIZE);
    }
    return &link->open;
}

static void drop_batches(struct link *link, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        link->unanswered_bytes -= link->unanswered[i].bytes.len;
        buffer_unref(link->unanswered[i].buffer);
    }
    if (count > 0)
        arrdeln(link->unanswered, 0, count);
}

/* The first batch of an epoch closes the node's earlier link, so it is sent even if empty. */
static void begin_epoch(struct link *link, uint64_t epoch)
{
    drop_batches(link, arrlenu(link->unanswered));
    ARRAY_CLEAR(link->receipts);
    writer_free(&link->open);
    link->epoch = epoch;
    link->answered = link->epoch_start = link->open_batch++;
    link->open_publishes = 0;
    link->last_settle_end = 0;
    link->next_event = link->acknowledged_event = 0;
    link->lease_until_ms = link->ctx->now_ms + link->ctx->settings->link_timeout_ms;
    link->must_subscribe = true;
    open_batch(link);
}

void link_lose(struct link *link, const char *why)
{
    if (link_is_open(link))
        log_warn("closing the link to group %u: %s", link->group, why);
    for (struct endpoint *e = link->ctx->endpoints; e; e = e->hh.next)
        if (e->ops->link_lost)
            e->ops->link_lost(e, link);
    begin_epoch(link, link->epoch + 1);
}

static enum sink_result take_delivery(struct sink *sink, const struct delivery *delivery)
{
    struct link *link = CONTAINER_OF(sink, struct link, target.sink);
    struct endpoint *e = endpoint_find(link->ctx, delivery->consumer);
    return e && e->ops->deliver && e->ops->deliver(e, delivery) ? SINK_TAKEN : SINK_PAUSED;
}

static void take_refusal(struct link *link, uint64_t batch, uint64_t publish)
{
    size_t low = 0, high = arrlenu(link->receipts);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct receipt_run *run = &link->receipts[middle];
        if (run->batch < batch || (run->batch == batch && run->first_publish <= publish))
            low = middle + 1;
        else
            high = middle;
    }
    const struct receipt_run *run = low > 0 ? &link->receipts[low - 1] : nullptr;
    if (!run || run->batch != batch || publish - run->first_publish >= run->publishes)
        return;
    struct endpoint *e = endpoint_find(link->ctx, run->first.endpoint);
    if (e && e->ops->refused)
        e->ops->refused(e, run->first.tag + publish - run->first_publish);
}

static void take_event(struct link *link, const Pb__Event *event)
{
    if (event->kind == PB__EVENT_KIND__NACK) {
        take_refusal(link, link->epoch_start + event->subject, event->first);
        return;
    }
    struct endpoint *e = endpoint_find(link->ctx, event->subject);
    if (e && e->ops->event)
        e->ops->event(e, event);
}

static void take_progress(struct link *link, uint64_t answered)
{
    INVARIANT(answered < link->open_batch);
    size_t before = link->unanswered_bytes;
    drop_batches(link, answered - link->answered);
    window_note_answered(&link->window, answered, before - link->unanswered_bytes,
                         link->ctx->now_ms);
    link->answered = answered;
    link->progress_ms = link->ctx->now_ms;
    size_t count = 0;
    for (; count < arrlenu(link->receipts) && link->receipts[count].batch <= answered; count++) {
        struct receipt_run run = link->receipts[count];
        struct endpoint *e = endpoint_find(link->ctx, run.first.endpoint);
        if (e)
            e->ops->applied(e, run.first.tag, MAX(run.publishes, 1));
    }
    if (count > 0)
        arrdeln(link->receipts, 0, count);
}

static void take_answer(struct feed_target *target, const Pb__Feed *feed)
{
    struct link *link = CONTAINER_OF(target, struct link, target);
    if (feed->closed) {
        link_lose(link, "its leader had not heard from this node for too long");
        return;
    }
    /* After a gap we would confirm a publish without having seen that it was refused. */
    if (feed->first_event > link->next_event) {
        link->must_subscribe = true;
        return;
    }
    for (size_t i = link->next_event - feed->first_event; i < feed->n_events; i++) {
        link->next_event++;
        take_event(link, feed->events[i]);
    }
    if (link->epoch_start + feed->applied > link->answered)
        take_progress(link, link->epoch_start + feed->applied);
}

void link_receive_feed(struct link *link, const Pb__Feed *feed, struct bytes deliveries)
{
    if (feed->epoch != link->epoch)
        return;
    link->must_subscribe |= feed->interrupted;
    for (struct reader r = {.rest = deliveries}; r.rest.len > 0;) {
        struct delivery delivery = delivery_read(&r);
        if (!r.failed && take_delivery(&link->target.sink, &delivery) == SINK_PAUSED &&
            (!arrlenu(link->paused) || arrlast(link->paused) != delivery.consumer))
            arrput(link->paused, delivery.consumer);
    }
    take_answer(&link->target, feed);
}

struct link *link_new(struct context *ctx, uint32_t group)
{
    struct link *link = NEW(struct link);
    link->ctx = ctx;
    link->group = group;

    link->subscriber.node = ctx->node;

    link->target = (struct feed_target){{take_delivery}, take_answer};
    begin_epoch(link, ((uint64_t)seat_serial(ctx->member_id) << EPOCH_MEMBER_SHIFT) +
                          (ctx->boot << EPOCH_BOOT_SHIFT));
    return link;
}

void link_free(struct link *link)
{
    drop_batches(link, arrlenu(link->unanswered));
    writer_free(&link->open);
    arrfree(link->unanswered);
    arrfree(link->receipts);
    arrfree(link->wanted);
    arrfree(link->paused);
    arrfree(link->windows);
    free(link);
}

uint32_t link_group(const struct link *link)
{
    return link->group;
}

void link_send(struct link *link, const struct op *op)
{
    if (op_names_a_queue(op))
        link->newest_queue = MAX(link->newest_queue, op->first);
    op_write(open_batch(link), op);
}

void link_send_command(struct link *link, const ProtobufCMessage *command)
{
    write_u32(open_batch(link), (uint32_t)protobuf_c_message_get_packed_size(command));
    write_protobuf(&link->open, command);
}

void link_settle(struct link *link, uint64_t consumer, uint64_t number, enum settlement how)
{
    struct writer *batch = open_batch(link);
    struct op *last = &link->last_settle;
    if (batch->len == link->last_settle_end && last->subject == consumer && last->flags == how &&
        last->second + 1 == number) {
        last->second = number;
        op_store(batch->data + batch->len - OP_SIZE, last);
        return;
    }
    *last = (struct op){OP_SETTLE, how, consumer, .first = number, .second = number};
    op_write(batch, last);
    link->last_settle_end = batch->len;
}

void link_store_position(struct link *link, uint64_t queue, uint64_t position, uint64_t offset)
{
    struct writer *batch = open_batch(link);
    struct op *last = &link->last_settle;
    if (batch->len == link->last_settle_end && last->type == OP_POSITION && last->first == queue &&
        last->second == position && last->third <= offset)
        batch->len -= OP_SIZE;
    *last = (struct op){OP_POSITION, .first = queue, .second = position, .third = offset};
    op_write(batch, last);
    link->last_settle_end = batch->len;
}

void link_publish(struct link *link, const struct publish_traits *traits,
                  const struct message *message, const uint64_t *queues, size_t queue_count,
                  struct receipt receipt)
{
    if (message->body.len >= MIN_SPARE_BYTES)
        spares_reserve(link->ctx->spares, open_batch(link), publish_max_size(message, queue_count));
    uint8_t *targets = publish_write(open_batch(link), traits, message, queue_count);
    for (size_t i = 0; i < queue_count; i++) {
        targets = store_be64(targets, queues[i]);
        link->newest_queue = MAX(link->newest_queue, queues[i]);
    }
    uint32_t publish = link->open_publishes++;
    if (receipt.endpoint == 0)
        return;
    struct receipt_run *last = arrlenu(link->receipts) ? &arrlast(link->receipts) : nullptr;
    if (last && last->batch == link->open_batch && last->first.endpoint == receipt.endpoint &&
        last->publishes > 0 && last->first_publish + last->publishes == publish &&
        last->first.tag + last->publishes == receipt.tag)
        last->publishes++;
    else
        arrput(link->receipts, ((struct receipt_run){link->open_batch, publish, 1, receipt}));
}

void link_await(struct link *link, struct receipt receipt)
{
    open_batch(link);
    arrput(link->receipts,
           ((struct receipt_run){link->open_batch, link->open_publishes, 0, receipt}));
}

uint64_t link_mark(const struct link *link)
{
    return link->open.len > 0 ? link->open_batch : link->open_batch - 1;
}

bool link_has_applied(const struct link *link, uint64_t mark)
{
    return link->answered >= mark;
}

bool link_is_open(const struct link *link)
{
    return link->answered > link->epoch_start;
}

bool link_has_room(const struct link *link)
{
    size_t window = window_bytes(&link->window);
    /* One batch never fills it, so that the next large message comes in while the last commits. */
    size_t oldest = arrlenu(link->unanswered) > 0 ? link->unanswered[0].bytes.len : 0;
    size_t counted = link->unanswered_bytes - oldest + MIN(oldest, window / 2);
    return counted + link->open.len < window &&
           (!link->congested || link->period_bytes + link->open.len < FLOOR_BYTES);
}

bool link_has_reserve(const struct link *link)
{
    return link->unanswered_bytes + link->open.len < MAX_WINDOW_BYTES + RESERVE_BYTES &&
           (!link->congested || link->period_bytes + link->open.len < FLOOR_BYTES + RESERVE_BYTES);
}

bool link_is_fed_locally(const struct link *link)
{
    return link->feeder == link->ctx->node;
}

void link_want(struct link *link, uint64_t consumer, uint64_t from)
{
    arrput(link->wanted, consumer);
    arrput(link->wanted, from);
}

void link_read(struct link *link, const struct stream_window *window)
{
    arrput(link->windows, window->consumer);
    arrput(link->windows, window->number);
    arrput(link->windows, window->offset);
    arrput(link->windows, window->credit);
}

static void send_batch(struct link *link, struct span batch, bool is_awaited)
{
    if (link->leader == link->ctx->node)
        replica_submit(link->local, batch, is_awaited);
    else if (link->leader != RAFT_NOBODY)
        context_send(link->ctx, link->leader, PEER_BULK,
                     ENVELOPE(link->group, BATCH, batch, is_awaited), &batch, 1);
}

static void resend(struct link *link)
{
    link->progress_ms = link->ctx->now_ms;
    ARRAY_FOREACH (batch, link->unanswered)
        send_batch(link, *batch, true);
}

void link_set_local(struct link *link, struct replica *local)
{
    if (link_is_fed_locally(link))
        link->feeder = RAFT_NOBODY;
    link->local = local;
    link->local_is_current = false;
}

void link_set_leader(struct link *link, uint32_t leader, uint64_t term)
{
    if (leader == link->leader && term == link->leader_term)
        return;
    link->leader = leader;
    link->leader_term = term;
    resend(link);
}

void link_set_congested(struct link *link, bool congested)
{
    link->congested = congested;
}

void link_set_local_is_current(struct link *link, bool current)
{
    link->local_is_current = current;
}

void link_renew(struct link *link, uint64_t heard_ms)
{
    link->lease_until_ms =
        MAX(link->lease_until_ms, heard_ms + link->ctx->settings->link_timeout_ms);
}

void link_peer_connected(struct link *link, uint32_t node)
{
    if (node == link->leader)
        resend(link);
    link->must_subscribe |= node == link->feeder;
}

void link_check_lease(struct link *link)
{
    if (link->ctx->now_ms > link->lease_until_ms)
        link_lose(link, "no answer from a majority within link-timeout");
}

static void send_subscribe(struct link *link, Pb__Subscribe *request)
{
    request->epoch = link->epoch;
    request->serial = ++link->subscribe_serial;
    if (link_is_fed_locally(link))
        subscriber_update(&link->subscriber, replica_machine(link->local), request);
    else if (link->feeder != RAFT_NOBODY)
        context_send(link->ctx, link->feeder, PEER_BULK,
                     ENVELOPE(link->group, SUBSCRIBE, subscribe, request), nullptr, 0);
}

static void choose_feeder(struct link *link)
{
    uint32_t feeder = link->local_is_current ? link->ctx->node : link->leader;
    /* A replica forgets its subscribers' places when it restarts or loads a snapshot. */
    uint64_t incarnation =
        feeder == link->ctx->node ? replica_reloads(link->local) : link->leader_term;
    if (feeder == link->feeder && incarnation == link->feeder_incarnation)
        return;
    Pb__Subscribe leave = PB__SUBSCRIBE__INIT;
    leave.restart = leave.leave = true;
    send_subscribe(link, &leave);
    link->feeder = feeder;
    link->feeder_incarnation = incarnation;
    link->must_subscribe = true;
}

static void update_subscription(struct link *link)
{
    choose_feeder(link);
    if (!link->must_subscribe && !arrlenu(link->wanted) && !arrlenu(link->paused) &&
        !arrlenu(link->windows))
        return;
    Pb__Subscribe request = PB__SUBSCRIBE__INIT;

    request.restart = link->must_subscribe;
    request.next_event = link->next_event;
    for (struct endpoint *e = link->ctx->endpoints; request.restart && e; e = e->hh.next)
        if (e->ops->refeed)
            e->ops->refeed(e, link);
    PB_SET_ARRAY(request, wanted, link->wanted);
    PB_SET_ARRAY(request, paused, link->paused);
    PB_SET_ARRAY(request, windows, link->windows);
    send_subscribe(link, &request);
    link->must_subscribe = false;
    ARRAY_CLEAR(link->wanted);
    ARRAY_CLEAR(link->paused);
    ARRAY_CLEAR(link->windows);
}

void link_poll(struct link *link)
{
    if (link->period != link->ctx->now_ms / FLOOR_PERIOD_MS) {
        link->period = link->ctx->now_ms / FLOOR_PERIOD_MS;
        link->period_bytes = 0;
    }
    update_subscription(link);
    if (link_is_fed_locally(link))
        subscriber_feed(&link->subscriber, replica_machine(link->local), &link->target);
}

void link_flush(struct link *link)
{
    struct context *ctx = link->ctx;
    if (!arrlenu(link->unanswered)) {
        link->progress_ms = ctx->now_ms;
    } else if (ctx->now_ms > link->progress_ms + RESEND_MS && link->leader != RAFT_NOBODY) {
        /* What is still queued for the leader has not been lost. */
        if (link->leader == ctx->node || context_backlog(ctx, link->leader) == 0)
            resend(link);
    }
    if (link->next_event - link->acknowledged_event > MAX_UNACKNOWLEDGED_EVENTS)
        open_batch(link);
    if (arrlenu(link->wanted) > 0 || arrlenu(link->windows) > 0 || link->must_subscribe)
        context_stay_awake(ctx);
    if (link->open.len == 0)
        return;

    struct command_header header = {.kind = COMMAND_BATCH,
                                    .node = ctx->node,
                                    .epoch = link->epoch,
                                    .number = link->open_batch++ - link->epoch_start,
                                    .next_event = link->next_event,
                                    .newest_queue = link->newest_queue};
    command_header_store(link->open.data, &header);
    link->size_hint = MIN(link->open.len + link->open.len / 2, MAX_WINDOW_BYTES);
    link->acknowledged_event = link->next_event;
    link->open_publishes = 0;
    link->last_settle_end = 0;
    struct span batch = spares_span_of_writer(ctx->spares, &link->open);
    arrput(link->unanswered, batch);
    window_note_sent(&link->window, link->open_batch - 1, batch.bytes.len, link->unanswered_bytes,
                     ctx->now_ms);
    link->unanswered_bytes += batch.bytes.len;
    link->period_bytes += batch.bytes.len;
    send_batch(link, batch,
               arrlenu(link->receipts) > 0 && arrlast(link->receipts).batch == link_mark(link));
}
