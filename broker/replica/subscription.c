#include "broker/replica/subscription.h"

enum { MAX_FEED_BACKLOG_BYTES = 2 * MIB };

void subscriber_update(struct subscriber *s, struct machine *m, const Pb__Subscribe *request)
{
    if (request->epoch < s->epoch || (request->epoch == s->epoch && request->serial < s->serial))
        return;
    if (request->restart)
        *s = (struct subscriber){s->node, request->epoch, !request->leave,
                                 .next_event = request->next_event};
    s->serial = request->serial;
    if (!m->ops->feed)
        return;
    /* A consumer can be in both lists. Feeding one that is paused only makes it say so again. */
    for (size_t i = 0; i < request->n_paused; i++)
        m->ops->pause(m, request->paused[i]);
    for (size_t i = 0; i + 1 < request->n_wanted; i += 2)
        m->ops->want(m, request->wanted[i], request->wanted[i + 1]);
    for (size_t i = 0; i + 3 < request->n_windows; i += 4) {
        const uint64_t *words = &request->windows[i];
        m->ops->read(m, &(struct stream_window){words[0], words[1], words[2], words[3]});
    }
}

static void feed_deliveries(const struct subscriber *s, struct machine *m, struct sink *sink)
{
    if (m->ops->feed)
        m->ops->feed(m, s->node, s->next_event, sink);
}

void subscriber_feed(struct subscriber *s, struct machine *m, struct feed_target *target)
{
    const struct session *session = &m->sessions[s->node];
    if (!s->active || session->epoch != s->epoch)
        return;
    /* Deliveries go before the answers that followed them, and after those that start them. */
    feed_deliveries(s, m, &target->sink);
    uint64_t end = session_next_event(session);
    if (end <= s->next_event && session->applied == s->applied && session->closed == s->closed)
        return;

    Pb__Feed feed = PB__FEED__INIT;
    Pb__Event **events = nullptr;
    feed.epoch = s->epoch;
    feed.first_event = MAX(s->next_event, session->first_event);
    for (uint64_t number = feed.first_event; number < end; number++)
        arrput(events, &session->events[number - session->first_event]);
    PB_SET_ARRAY(feed, events, events);
    feed.applied = s->applied = session->applied;
    feed.closed = s->closed = session->closed;
    bool announces = end > s->next_event;
    s->next_event = MAX(s->next_event, end);
    target->answer(target, &feed);
    arrfree(events);
    if (announces && !session->closed)
        feed_deliveries(s, m, &target->sink);
}

void subscribers_update(struct subscriber **all, struct machine *m, uint32_t node,
                        const Pb__Subscribe *request)
{
    size_t at = 0;
    while (at < arrlenu(*all) && (*all)[at].node != node)
        at++;
    if (at == arrlenu(*all))
        arrput(*all, (struct subscriber){.node = node});
    subscriber_update(&(*all)[at], m, request);
}

void subscribers_interrupt(const struct subscriber *all, struct context *ctx, uint32_t group,
                           uint32_t node)
{
    ARRAY_FOREACH (s, all) {
        Pb__Feed feed = PB__FEED__INIT;
        feed.epoch = s->epoch;
        feed.interrupted = true;
        if (s->node == node && s->active)
            context_send(ctx, node, PEER_BULK, ENVELOPE(group, FEED, feed, &feed), nullptr, 0);
    }
}

struct remote_target {
    struct feed_target target;
    struct context *ctx;
    uint32_t node, group;
    size_t room;
    struct writer deliveries;
};

static enum sink_result gather_delivery(struct sink *sink, const struct delivery *delivery)
{
    struct remote_target *t = CONTAINER_OF(sink, struct remote_target, target.sink);
    if (t->room == 0)
        return SINK_FULL;
    size_t before = t->deliveries.len;
    delivery_write(&t->deliveries, delivery);
    t->room -= MIN(t->room, t->deliveries.len - before);
    /* If the socket takes it all at once, nothing else will bring us back for the rest. */
    if (t->room == 0)
        context_stay_awake(t->ctx);
    return SINK_TAKEN;
}

static void send_feed(struct feed_target *target, const Pb__Feed *feed)
{
    struct remote_target *t = CONTAINER_OF(target, struct remote_target, target);
    struct span payload = span_of_writer(&t->deliveries);
    context_send(t->ctx, t->node, PEER_BULK, ENVELOPE(t->group, FEED, feed, (Pb__Feed *)feed),
                 &payload, 1);
    buffer_unref(payload.buffer);
}

void subscribers_feed(struct subscriber *all, struct context *ctx, struct machine *m)
{
    ARRAY_FOREACH (s, all) {
        size_t backlog = context_backlog(ctx, s->node);
        if (backlog == SIZE_MAX)
            continue; /* The link subscribes afresh when it is connected again. */
        struct remote_target t = {.target = {{gather_delivery}, send_feed},
                                  .ctx = ctx,
                                  .node = s->node,
                                  .group = m->space.group,
                                  .room = MAX_FEED_BACKLOG_BYTES -
                                          MIN(backlog, MAX_FEED_BACKLOG_BYTES)};
        subscriber_feed(s, m, &t.target);
        if (t.deliveries.len > 0) {
            Pb__Feed feed = PB__FEED__INIT;
            feed.epoch = s->epoch;
            send_feed(&t.target, &feed);
        }
    }
}
