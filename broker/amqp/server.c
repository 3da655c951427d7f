#include "broker/amqp/counting.h"

#include <openssl/evp.h>

struct server *server_new(struct context *ctx, struct cluster *cluster)
{
    struct server *s = NEW(struct server);
    s->ctx = ctx;
    s->cluster = cluster;
    ctx->meter = meter_new(NODE_COUNTS);
    ctx->vitals.started_ms = ctx->now_ms;
    s->max_connections = SIZE_MAX;
    server_note_memory(s, 0, UINT64_MAX);
    TAILQ_INIT(&s->connections);
    TAILQ_INIT(&s->changed);
    TAILQ_INIT(&s->attention);
    return s;
}

void server_free(struct server *s)
{
    while (!TAILQ_EMPTY(&s->connections))
        connection_free(TAILQ_FIRST(&s->connections));
    arrfree(s->upkeep.nodes);
    meter_unref(s->ctx->meter);
    dispatch_free(&s->dispatch);
    writer_free(&s->headers);
    writer_free(&s->properties);
    writer_free(&s->addressed);
    writer_free(&s->translated);
    writer_free(&s->plain);
    writer_free(&s->replies);
    conversion_free(&s->conversion);
    free(s);
}

void server_advance(struct server *s)
{
    server_review_rights(s);
    /* A channel that is still waiting goes to the back, for the next turn. */
    size_t count = 0;
    struct channel *ch;
    TAILQ_FOREACH (ch, &s->attention, attention_entry)
        count++;
    for (; count > 0 && (ch = TAILQ_FIRST(&s->attention)); count--) {
        TAILQ_REMOVE(&s->attention, ch, attention_entry);
        ch->needs_attention = false;
        channel_advance(ch);
    }
}

void server_limit_connections(struct server *s, size_t max)
{
    s->max_connections = max;
}

void server_close_all(struct server *s, const char *reason)
{
    struct amqp_error err;
    amqp_error_set(&err, AMQP_CONNECTION_FORCED,
                   "broker forced connection closure with reason "
                   "'%s'; connect to another node",
                   reason);
    struct connection *c;
    TAILQ_FOREACH (c, &s->connections, entry)
        connection_fail(c, &err, 0);
}

void *server_next_changed(struct server *s)
{
    for (struct connection *c; (c = TAILQ_FIRST(&s->changed));) {
        if (c->amqp10)
            amqp10_flush(c);
        TAILQ_REMOVE(&s->changed, c, changed_entry);
        c->is_changed = false;
        connection_wake(c);
        if (c->is_agent)
            continue;
        if (c->socket)
            return c->socket;
        connection_drop_output(c); /* Nobody will read it, and gets would wait for that. */
    }
    return nullptr;
}

struct unique_name server_unique_name(struct server *s, const char *prefix)
{
    enum { DIGITS = 22 };
    const uint64_t source[] = {cluster_uid(s->cluster), s->ctx->boot, s->names_made++};
    XXH128_hash_t digest = XXH3_128bits(source, sizeof source);
    char base64[32];
    EVP_EncodeBlock((unsigned char *)base64, (const unsigned char *)&digest, sizeof digest);
    for (char *digit = base64; (digit = strpbrk(digit, "+/"));)
        *digit = *digit == '+' ? '-' : '_';
    struct unique_name name;
    snprintf(name.text, sizeof name.text, "%s%.*s", prefix, DIGITS, base64);
    return name;
}
