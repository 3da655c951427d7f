/* What time does to a connection: heartbeats, deadlines, and giving memory back. One that is quiet
 * is not visited until its next heartbeat, so idle connections cost next to nothing. */
#include "broker/amqp/channel.h"

enum { TRIM_PERIOD_MS = 1000, KEPT_BUFFER_BYTES = KIB };

static uint64_t heartbeat_due_ms(const struct connection *c)
{
    return c->sent_ms + UINT64_C(500) * c->heartbeat_s;
}

static uint64_t silence_limit_ms(const struct connection *c)
{
    return c->received_ms + UINT64_C(2500) * c->heartbeat_s;
}

static void keep_heartbeats(struct connection *c, uint64_t now_ms)
{
    /* Its heartbeats are in the socket that we are not reading, or no longer due. */
    if (!connection_wants_input(c) || c->state == CONNECTION_DRAINING)
        c->received_ms = now_ms;
    if (now_ms > silence_limit_ms(c)) {
        struct amqp_error err;
        amqp_error_set(&err, AMQP_CONNECTION_FORCED, "missed heartbeats from client, timeout: %us",
                       c->heartbeat_s);
        connection_fail(c, &err, 0);
        connection_set_closed(c, CONNECTION_CLOSED);
    } else if (now_ms >= heartbeat_due_ms(c) && connection_unsent(c) == 0) {
        frame_write_heartbeat(connection_writer(c));
    }
}

static void miss_deadline(struct connection *c)
{
    if (c->state >= AWAITING_CLOSE_OK) {
        c->overdue = true;
        connection_mark_changed(c);
        return;
    }
    struct amqp_error err;
    if (c->state == CONNECTION_DRAINING)
        amqp_error_set(&err, AMQP_CONNECTION_FORCED, "it has gone, and its last methods are stuck");
    else if (channel_is_idle(c->control) || c->login)
        amqp_error_set(&err, AMQP_CONNECTION_FORCED, "the handshake took more than %d s",
                       HANDSHAKE_TIMEOUT_MS / 1000);
    else
        amqp_error_set(&err, AMQP_CONNECTION_FORCED, "this node has yet to join its cluster");
    connection_fail(c, &err, 0);
}

static void shrink_if_empty(struct writer *w)
{
    if (w->len == 0 && w->capacity > KEPT_BUFFER_BYTES)
        writer_free(w);
}

static void trim(struct connection *c)
{
    shrink_if_empty(&c->partial);
    shrink_if_empty(&c->out);
    shrink_if_empty(&c->replies);
    for (struct channel *ch = c->channels; ch; ch = ch->hh.next) {
        if (channel_is_idle(ch))
            ch->request.len = 0;
        shrink_if_empty(&ch->request);
        shrink_if_empty(&ch->stash);
        shrink_if_empty(&ch->incoming.bytes);
        shrink_if_empty(&ch->incoming.sections);
        if (ch->unacked.count == 0)
            ledger_free(&ch->unacked);
        if (arrlenu(ch->confirms.waiting) == 0)
            arrfree(ch->confirms.waiting);
    }
}

static void schedule(struct connection *c, uint64_t due_ms)
{
    c->upkeep.key[0] = due_ms;
    heap_update(&c->server->upkeep, &c->upkeep);
}

void connection_wake(struct connection *c)
{
    c->was_active = true;
    if (!c->is_awake)
        schedule(c, connection_context(c)->now_ms + 1);
    c->is_awake = true;
}

/* Returns whether any is waiting for something. */
static bool tick_channels(struct connection *c)
{
    bool waiting = false;
    for (struct channel *ch = c->channels; ch; ch = ch->hh.next) {
        channel_tick(ch);
        waiting |= !channel_is_idle(ch);
    }
    return waiting;
}

static void tick(struct connection *c, uint64_t now_ms)
{
    if (c->deadline_ms && now_ms >= c->deadline_ms)
        miss_deadline(c);
    if (!c->socket && c->state >= AWAITING_CLOSE_OK) {
        connection_free(c);
        return;
    }
    bool has_heartbeats = c->heartbeat_s && c->state < AWAITING_CLOSE_OK;
    if (has_heartbeats)
        keep_heartbeats(c, now_ms);
    publish_announce_unblocked(c);
    connection_check_stall(c);
    connection_resume_output(c);
    if (c->stashed_bytes >= SMALL_BUFFER_BYTES)
        connection_mark_changed(c); /* How much it may stash depends on the others. */

    bool busy = tick_channels(c) || c->deadline_ms || c->told_blocked || c->has_paused ||
                c->unfinished_bytes > 0 || connection_unsent(c) > 0;
    if (c->was_active && !c->trim_ms)
        c->trim_ms = now_ms + TRIM_PERIOD_MS;
    c->was_active = false;
    if (c->trim_ms && now_ms >= c->trim_ms) {
        trim(c);
        c->trim_ms = 0;
    }

    uint64_t due_ms = c->trim_ms ? c->trim_ms : UINT64_MAX;
    if (has_heartbeats)
        due_ms = MIN(due_ms, MIN(heartbeat_due_ms(c), silence_limit_ms(c)));
    uint64_t idle_ms = c->amqp10 ? amqp10_tick(c) : UINT64_MAX;
    due_ms = MIN(due_ms, idle_ms);
    c->is_awake = busy;
    schedule(c, busy ? now_ms + 1 : MAX(due_ms, now_ms + 1));
}

void server_tick(struct server *s)
{
    server_shed_memory(s);
    for (struct heap_node *due; (due = heap_first(&s->upkeep)) && due->key[0] <= s->ctx->now_ms;)
        tick(CONTAINER_OF(due, struct connection, upkeep), s->ctx->now_ms);
}
