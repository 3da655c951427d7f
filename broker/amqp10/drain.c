/* A client that drains wants what its queue has for it now, and then the rest of its credit back.
 */
#include "broker/amqp10/driver.h"

/* A stream's replica does not say when a reader has reached the end. */
enum { STREAM_QUIET_MS = 100 };

static bool has_all_of_stream(struct attachment *a, const struct subscription *s)
{
    struct context *ctx = channel_context(s->channel);
    if (!a->has_probed || s->paused_ms)
        a->quiet_ms = ctx->now_ms;
    a->has_probed = true;
    context_wake_by(ctx, a->quiet_ms + STREAM_QUIET_MS);
    return ctx->now_ms >= a->quiet_ms + STREAM_QUIET_MS;
}

static bool has_all_of_queue(struct attachment *a, struct subscription *s)
{
    if (s->recalling)
        a->has_probed = false;
    if (s->recalling || s->is_probing)
        return false;
    if (a->has_probed)
        return s->received >= s->probed_end;
    a->has_probed = true;
    credit_advance(s->channel);
    subscription_probe(s);
    return false;
}

void drain_finish(struct attachment *a, struct channel *ch)
{
    pn_link_drained(a->link);
    ch->link_credit = 0;
    connection_mark_changed(ch->connection);
}

enum status drain_advance(struct channel *ch, struct amqp_error *)
{
    struct attachment *a = attachment_of(ch);
    struct subscription *s = TAILQ_FIRST(&ch->subscriptions);
    if (ch->link_credit == 0 || !pn_link_get_drain(a->link) || !s ||
        s->state != SUBSCRIPTION_ACTIVE || ch->connection->state != CONNECTION_RUNNING)
        return ST_OK;
    if (!(s->stream ? has_all_of_stream(a, s) : has_all_of_queue(a, s)))
        return ST_AGAIN;
    drain_finish(a, ch);
    return ST_OK;
}
