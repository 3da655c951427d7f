/* What connections may hold of the node's memory, and what happens when it is short.
 *
 * Output waits for room, so it is bounded by itself. Input cannot wait once a message or a
 * transaction has begun, since only its end frees it. So the alarm holds back only new ones, and a
 * client that sits on its part while others wait for memory is closed. */
#include "broker/amqp/channel.h"
#include "broker/logger.h"

enum { STALL_MS = 5000, MIN_WORTH_FREEING_BYTES = 4 * MIB };

void server_note_memory(struct server *s, uint64_t used_bytes, uint64_t max_bytes)
{
    struct memory *m = &s->memory;
    bool alarm = used_bytes >= max_bytes;
    if (alarm && !m->alarm)
        log_warn("memory use of %" PRIu64 " MiB has reached max-memory; blocking publishers",
                 used_bytes / MIB);
    if (!alarm && m->alarm)
        log_info("there is enough memory again");
    s->ctx->vitals.memory_bytes = used_bytes;
    s->ctx->vitals.max_memory_bytes = max_bytes;
    m->alarm = alarm;
    m->max_bytes = max_bytes;
    m->share_bytes = MAX(max_bytes / 4, s->ctx->settings->max_message_bytes + MIB);
}

void channel_count_unfinished(struct channel *ch)
{
    struct connection *c = ch->connection;
    size_t bytes =
        ch->incoming.bytes.len + ch->incoming.sections.len + ch->transaction.publishes.len;
    c->unfinished_bytes += bytes - ch->unfinished_bytes;
    c->server->memory.input_bytes += bytes - ch->unfinished_bytes;
    c->unfinished_ms = channel_context(ch)->now_ms;
    ch->unfinished_bytes = bytes;
}

enum status channel_admit_unfinished(struct channel *ch, struct amqp_error *err)
{
    channel_count_unfinished(ch);
    uint64_t max_bytes =
        MIN(channel_server(ch)->memory.share_bytes,
            channel_context(ch)->settings->max_message_bytes + MAX_TRANSACTION_BYTES);
    if (ch->connection->unfinished_bytes <= max_bytes)
        return ST_OK;
    return amqp_refuse(err, AMQP_CONTENT_TOO_LARGE,
                       "this connection has more than %" PRIu64 " MiB of unfinished messages and "
                       "transactions; send fewer at a time",
                       max_bytes / MIB);
}

static void evict(struct connection *c, const char *why)
{
    struct amqp_error err;
    amqp_error_set(&err, AMQP_RESOURCE_ERROR, "this node is short of memory, and %s", why);
    /* The close would wait behind the very output that has to go. */
    c->overdue = connection_unsent(c) > 0;
    connection_mark_changed(c);
    connection_fail(c, &err, 0);
}

void connection_check_stall(struct connection *c)
{
    const struct memory *m = &c->server->memory;
    uint64_t now_ms = connection_context(c)->now_ms;
    if (!connection_wants_input(c))
        c->unfinished_ms = now_ms;
    bool holding_alarm = m->alarm && m->input_bytes + m->output_bytes >=
                                         MAX(m->max_bytes / 16, MIN_WORTH_FREEING_BYTES);
    if ((holding_alarm || m->output_bytes >= m->share_bytes) &&
        connection_unsent(c) > SMALL_BUFFER_BYTES && now_ms > c->sent_ms + STALL_MS)
        evict(c, "this connection has stopped reading");
    else if (holding_alarm && c->unfinished_bytes > SMALL_BUFFER_BYTES &&
             now_ms > c->unfinished_ms + STALL_MS)
        evict(c, "this connection has left a message or a transaction unfinished");
}

static size_t held_bytes(const struct connection *c)
{
    return c->overdue ? 0 : c->unfinished_bytes + connection_unsent(c);
}

static int compare_held(const void *a, const void *b)
{
    size_t left = held_bytes(*(struct connection *const *)a);
    size_t right = held_bytes(*(struct connection *const *)b);
    return (left < right) - (left > right);
}

void server_shed_memory(struct server *s)
{
    const struct memory *m = &s->memory;
    size_t total = m->input_bytes + m->output_bytes;
    if (total / 4 <= m->share_bytes)
        return;
    struct connection **largest = nullptr, *each;
    TAILQ_FOREACH (each, &s->connections, entry)
        if (held_bytes(each) > SMALL_BUFFER_BYTES)
            arrput(largest, each);
    if (largest)
        qsort(largest, arrlenu(largest), sizeof *largest, compare_held);
    for (size_t i = 0; i < arrlenu(largest) && total / 4 > m->share_bytes; i++) {
        total -= MIN(total, held_bytes(largest[i]));
        evict(largest[i], "this connection holds the most");
    }
    arrfree(largest);
}
