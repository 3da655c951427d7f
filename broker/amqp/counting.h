/* broker/amqp/counting.h: what goes on the meters of channels, queues, exchanges, vhosts and the
 * node. Things are counted where the client is, so a total is the sum over all nodes. */
#pragma once
#include "broker/amqp/channel.h"

static inline void server_count(const struct server *s, enum count count, uint64_t amount)
{
    meter_add(s->ctx->meter, count, amount, s->ctx->now_ms);
}

static inline void channel_count(struct channel *ch, enum count count, uint64_t amount)
{
    const struct context *ctx = channel_context(ch);
    meter_add(meter_at(&ch->meter, CHANNEL_COUNTS), count, amount, ctx->now_ms);
    meter_add(ch->vhost_meter, count, amount, ctx->now_ms);
    meter_add(ctx->meter, count, amount, ctx->now_ms);
}

static inline struct meter *queue_meter(struct queue_info *queue)
{
    return meter_at(&queue->destination.entity.meter, QUEUE_COUNTS);
}

static inline void subscription_count(struct subscription *s, enum count count)
{
    meter_add(s->queue_meter, count, 1, channel_context(s->channel)->now_ms);
    channel_count(s->channel, count, 1);
}

static inline void count_routing(struct channel *ch, struct exchange *exchange, size_t queues)
{
    uint64_t now_ms = channel_context(ch)->now_ms;
    struct meter *meter = meter_at(&exchange->destination.entity.meter, EXCHANGE_COUNTS);
    meter_add(meter, COUNT_PUBLISH, 1, now_ms);
    meter_add(meter, COUNT_ROUTED, queues, now_ms);
}

static inline void count_publish(struct channel *ch, struct queue_info **queues, size_t body_bytes)
{
    ARRAY_FOREACH (queue, queues)
        meter_add(queue_meter(*queue), COUNT_PUBLISH, 1, channel_context(ch)->now_ms);
    channel_count(ch, COUNT_PUBLISH, 1);
    struct vitals *vitals = &channel_context(ch)->vitals;
    vitals->publishers += ch->meter->totals[COUNT_PUBLISH] == 1;
    histogram_add(&vitals->message_bytes, MESSAGE_SCALE_BYTES, body_bytes);
    server_count(channel_server(ch), COUNT_ROUTED, arrlenu(queues));
}
