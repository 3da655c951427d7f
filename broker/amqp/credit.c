/* Prefetch, and the credit that a channel grants its consumers in their shards.
 *
 * Credit can be for more than the client may have: consumers that share the channel's prefetch
 * each get all of it, and a fast one gets some in advance, so that it does not wait for a commit
 * after every window. The excess is turned down here and stays with its consumer in the shard. It
 * is asked for again when there is room, or given back to the queue if that takes long. */
#include "broker/amqp/channel.h"
#include "broker/catalog/policy.h"

enum {
    UNLIMITED_WINDOW = 4096,
    /* A leader on another node has sent more by the time that it hears of a pause. */
    REMOTE_OUTPUT_FULL_BYTES = 8 * MIB,
    HOLD_BACK_MS = 20,
    /* Credit in advance is what the consumer acks in ADVANCE_MS, if that is worth the bother. */
    PACE_PERIOD_MS = 50,
    ADVANCE_MS = 10,
    MIN_ADVANCE = 16,
    MAX_ADVANCE = 8192,
};

enum status on_qos(struct channel *ch, struct amqp_error *err)
{
    const struct method_qos *m = &ch->method.qos;
    if (m->prefetch_size != 0)
        return amqp_refuse(err, AMQP_NOT_IMPLEMENTED, "prefetch_size!=0 (%" PRIu32 ")",
                           m->prefetch_size);
    bool shared = m->global || ch->connection->qos_is_channel_wide;
    /* As in RabbitMQ, a limit for each consumer lifts an earlier one for the channel. */
    ch->shared_prefetch = shared ? m->prefetch_count : 0;
    if (!shared)
        ch->prefetch = m->prefetch_count;
    ch->room_grew = true;
    channel_attend(ch);
    return channel_reply(ch, BASIC_QOS_OK, false);
}

/* How many more deliveries the client may have for this consumer; UINT32_MAX for any number. */
static inline uint32_t prefetch_room(const struct subscription *s)
{
    const struct channel *ch = s->channel;
    uint32_t room = s->no_ack || s->prefetch == 0 ? UINT32_MAX : s->prefetch - s->unacked;
    if (ch->connection->amqp10)
        return MIN(room, ch->link_credit);
    if (ch->shared_prefetch == 0 || s->no_ack || s->is_get)
        return room;
    return MIN(room, ch->shared_prefetch - MIN(ch->shared_prefetch, ch->shared_unacked));
}

static inline bool output_is_full(const struct subscription *s, size_t next_size)
{
    const struct connection *c = s->channel->connection;
    const struct memory *memory = &c->server->memory;
    size_t unsent = connection_unsent(c);
    if (memory->output_bytes >= memory->share_bytes && unsent + next_size > SMALL_BUFFER_BYTES)
        return true;
    if (s->is_get && !c->is_agent)
        return unsent >= OUTPUT_MAX_BYTES;
    return c->state != CONNECTION_RUNNING ||
           (unsent >= OUTPUT_FULL_BYTES &&
            (unsent >= REMOTE_OUTPUT_FULL_BYTES || link_is_fed_locally(s->link)));
}

bool credit_admit(struct subscription *s, size_t size)
{
    struct channel *ch = s->channel;
    if (s->paused_ms)
        return false;
    if (prefetch_room(s) > 0 && !output_is_full(s, size))
        return true;
    s->next_size = size;
    s->paused_ms = channel_context(ch)->now_ms;
    TAILQ_INSERT_TAIL(&ch->paused, s, paused_entry);
    channel_attend(ch);
    return false;
}

void subscription_need_credit(struct subscription *s)
{
    if (!s->needs_credit) {
        s->needs_credit = true;
        TAILQ_INSERT_TAIL(&s->channel->needing_credit, s, credit_entry);
        channel_attend(s->channel);
    }
}

static void unpause(struct subscription *s)
{
    if (s->paused_ms)
        TAILQ_REMOVE(&s->channel->paused, s, paused_entry);
    s->paused_ms = 0;
}

void subscription_unlist(struct subscription *s)
{
    unpause(s);
    if (s->needs_credit)
        TAILQ_REMOVE(&s->channel->needing_credit, s, credit_entry);
    s->needs_credit = false;
}

void subscription_want(struct subscription *s)
{
    if (s->stream)
        stream_cursor_resume(s->stream);
    else
        link_want(s->link, s->endpoint.id, s->received);
}

void subscription_recall(struct subscription *s)
{
    unpause(s);
    s->recalling = true;
    s->credit = 0;
    s->has_advance = false;
    s->earlier_acks = s->recent_acks = 0; /* Or its old pace would win it the same again. */
    channel_send(s->channel, s->link,
                 &(struct op){.type = OP_RECALL, .subject = s->endpoint.id, .first = s->received});
}

void subscription_probe(struct subscription *s)
{
    s->is_probing = true;
    s->credit = 0;
    channel_send(s->channel, s->link,
                 &(struct op){.type = OP_RECALL, .subject = s->endpoint.id, .first = UINT64_MAX});
}

static void update_pace(struct subscription *s)
{
    uint64_t period = channel_context(s->channel)->now_ms / PACE_PERIOD_MS;
    if (period == s->pace_period)
        return;
    s->earlier_acks = period == s->pace_period + 1 ? s->recent_acks : 0;
    s->recent_acks = 0;
    s->pace_period = period;
}

void subscription_follow_policies(struct subscription *s)
{
    const struct catalog *catalog = cluster_catalog(channel_cluster(s->channel));
    if (s->policy_version == catalog_policy_version(catalog))
        return;
    s->policy_version = catalog_policy_version(catalog);
    struct queue_info *queue = catalog_queue_by_id(catalog, s->queue_id);
    if (!queue)
        return;
    /* What is held in advance has left the queue, as far as its order and its limits go. */
    const Pb__QueueSettings *settings = &queue_follow_policies(queue)->settings;
    s->may_advance = settings->max_priority == 0 && settings->max_length < 0 &&
                     settings->max_bytes < 0 && settings->message_ttl_ms < 0;
    s->counts_deliveries = queue->counts_deliveries;
}

static uint32_t advance(struct subscription *s)
{
    update_pace(s);
    uint32_t count = s->earlier_acks / (PACE_PERIOD_MS / ADVANCE_MS);
    bool worthwhile = s->may_advance && !s->has_priority && count >= MIN_ADVANCE &&
                      s->channel->shared_prefetch == 0 && link_is_fed_locally(s->link);
    return worthwhile ? MIN(count, MAX_ADVANCE) : 0;
}

void credit_settling(struct subscription *s, enum settlement how)
{
    subscription_need_credit(s);
    if (how == SETTLE_ACK || how == SETTLE_DISCARD) {
        update_pace(s);
        s->recent_acks++;
        return;
    }
    /* A requeued message keeps its place, which is ahead of what we hold in advance. */
    s->earlier_acks = s->recent_acks = 0;
    if (s->has_advance && s->state == SUBSCRIPTION_ACTIVE)
        subscription_recall(s);
}

static void grant_credit(struct subscription *s)
{
    if (s->state > SUBSCRIPTION_ACTIVE || s->recalling || s->is_probing ||
        (s->channel->unacked.count >= MAX_UNACKED && !s->no_ack))
        return;
    uint32_t room = prefetch_room(s);
    if (s->stream) {
        if (s->state == SUBSCRIPTION_ACTIVE)
            stream_cursor_allow(s->stream, room);
        return;
    }
    subscription_follow_policies(s);
    bool unlimited = room == UINT32_MAX;
    uint64_t credit = s->received + (unlimited ? UNLIMITED_WINDOW : room);
    /* A wide window need not be topped up for every message. */
    if (credit <= s->credit + (unlimited ? UNLIMITED_WINDOW / 8 : 0))
        return;
    uint32_t extra = unlimited ? 0 : advance(s);
    s->credit = credit;
    s->has_advance |= extra > 0;
    link_send(s->link,
              &(struct op){OP_CREDIT, 0, s->endpoint.id, .first = credit, .second = extra});
}

/* Gives the excess back if it has waited long, or if the consumer has slowed down. */
static void hold_back(struct subscription *s)
{
    struct context *ctx = channel_context(s->channel);
    uint64_t until_ms = s->paused_ms + HOLD_BACK_MS;
    if (ctx->now_ms >= until_ms ||
        (s->has_advance && s->channel->shared_prefetch == 0 && advance(s) == 0)) {
        subscription_recall(s);
    } else {
        channel_attend(s->channel);
        context_wake_by(ctx, until_ms);
    }
}

static void resume_paused(struct channel *ch)
{
    /* The first to be fed takes all the room there is, so they take turns at being first. */
    struct subscription *s = TAILQ_FIRST(&ch->paused), *next;
    TAILQ_REMOVE(&ch->paused, s, paused_entry);
    TAILQ_INSERT_TAIL(&ch->paused, s, paused_entry);
    for (s = TAILQ_FIRST(&ch->paused); s; s = next) {
        next = TAILQ_NEXT(s, paused_entry);
        if (prefetch_room(s) == 0) {
            if (s->state == SUBSCRIPTION_ACTIVE && !s->stream)
                hold_back(s);
        } else if (output_is_full(s, s->next_size)) {
            ch->connection->has_paused = true;
            connection_wake(ch->connection);
        } else {
            unpause(s);
            subscription_want(s);
        }
    }
}

void credit_advance(struct channel *ch)
{
    struct subscription *s;
    if (!TAILQ_EMPTY(&ch->paused))
        resume_paused(ch);
    if (ch->room_grew && (s = TAILQ_FIRST(&ch->subscriptions))) {
        TAILQ_REMOVE(&ch->subscriptions, s, entry);
        TAILQ_INSERT_TAIL(&ch->subscriptions, s, entry);
        TAILQ_FOREACH (s, &ch->subscriptions, entry)
            grant_credit(s);
    }
    ch->room_grew = false;
    TAILQ_FOREACH (s, &ch->needing_credit, credit_entry) {
        s->needs_credit = false;
        grant_credit(s);
    }
    TAILQ_INIT(&ch->needing_credit);
}
