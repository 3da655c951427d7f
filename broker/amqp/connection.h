/* broker/amqp/connection.h: the inside of the server and its connections. */
#pragma once
#include "broker/amqp/server.h"
#include "broker/amqp10/amqp10.h"
#include "broker/amqp10/conversion.h"
#include "broker/catalog/rights.h"
#include "broker/cluster/dispatch.h"
#include "broker/cluster/quota.h"
#include "broker/queue/heap.h"
#include "proto/dialect.h"

enum {
    CHANNEL_MAX = 2047,
    FRAME_MAX = 128 * KIB,
    HEARTBEAT_S = 60,
    HANDSHAKE_TIMEOUT_MS = 10 * 1000,
    MAX_TRANSACTION_BYTES = 256 * MIB,
    /* What a connection may buffer in each direction, however much the others do. */
    SMALL_BUFFER_BYTES = 16 * KIB,
    /* With this much unsent, consumers pause. */
    OUTPUT_FULL_BYTES = 512 * KIB,
    /* With this much, gets wait. With one message more, the client is not read from either. */
    OUTPUT_MAX_BYTES = 32 * MIB,
};

struct memory {
    uint64_t max_bytes;
    uint64_t share_bytes; /* Of that: for all output, and for one connection's unfinished input. */
    size_t input_bytes, output_bytes; /* Of all connections. */
    bool alarm;
};

struct server {
    struct context *ctx;
    struct cluster *cluster;
    TAILQ_HEAD(, connection) connections, changed;
    TAILQ_HEAD(, channel) attention; /* Channels with something to do, or to check each turn. */
    struct heap upkeep;              /* Connections, by when they next need a tick. */
    uint64_t connections_made, names_made;
    size_t admitted, max_connections;
    struct memory memory;
    uint64_t access_epoch; /* As of which the connections' rights have been reviewed. */

    /* Scratch space, for one message at a time. */
    struct dispatch dispatch;
    struct writer headers, properties, addressed, translated, plain;
    struct conversion conversion;
    struct writer replies; /* A spare, for a connection's. */
};

enum connection_state {
    AWAITING_HEADER,
    AWAITING_START_OK,
    AWAITING_TUNE_OK,
    AWAITING_OPEN,
    CONNECTION_RUNNING,
    CONNECTION_DRAINING, /* The client has closed or gone; its channels are finishing. */
    AWAITING_CLOSE_OK,   /* We have closed. */
    CONNECTION_CLOSED,
};

struct connection {
    struct server *server;
    void *socket; /* nullptr once hung up. */
    enum connection_state state;
    char peer[64], local[64];
    bool loopback;
    bool is_agent;                         /* See agent.h. */
    const char *tls_protocol, *tls_cipher; /* nullptr without TLS. */
    struct bytes certified_user;           /* Who the client's certificate names, if anyone. */

    struct bytes user_name, vhost_name; /* Empty until the handshake has got that far. */
    uint64_t user_id, vhost_id;
    struct claim user_claim, vhost_claim;
    struct login *login;  /* While its password is being checked. */
    struct rights rights; /* For its handlers only: server_review_rights keeps it good for them. */

    /* For operators. */
    struct bytes client_properties, mechanism;
    uint64_t opened_ms; /* Since 1970; 0 before connection.open-ok. */
    struct meter *octets;

    struct amqp10 *amqp10; /* nullptr unless the client speaks AMQP 1.0. */
    struct writer replies; /* From the channels to that, in place of `out`. */
    size_t queued_bytes;   /* Output that it holds. */

    enum dialect dialect;
    uint32_t frame_max;
    uint16_t channel_max, heartbeat_s;
    bool hears_cancel, hears_blocked;
    bool qos_is_channel_wide;  /* As the specification has it, and not as RabbitMQ does. */
    struct bytes wanted_queue; /* The client would rather be on the node that leads it. */
    bool told_blocked;
    bool is_admitted; /* It counts towards max_connections. */
    bool has_exclusive;

    /* Channel 0. Its id names the connection, and it waits for whatever the connection does. */
    struct channel *control;
    struct channel *channels, *recent;
    uint32_t open_channels;  /* Those of `channels` that have not ended. */
    uint32_t crossed_closes; /* Ended channels that are still owed a close-ok. */
    uint32_t subscriptions;

    struct writer partial;   /* The start of a frame. */
    size_t stashed_bytes;    /* In all its channels. */
    size_t unfinished_bytes; /* Of their messages and transactions. */
    uint64_t unfinished_ms;  /* When that last changed. */
    struct {
        uint32_t bytes, publishes;
    } last_read;
    struct writer out;
    size_t out_sent, out_seen; /* The latter is its length after the last send. */
    size_t counted_output;     /* Its part of the server's. */
    bool has_paused;           /* A consumer waits for room in `out`. */

    uint64_t received_ms, sent_ms;
    uint64_t deadline_ms; /* Of the handshake or the close; else 0. */
    bool overdue, client_hangs_up;
    struct heap_node upkeep;
    bool is_awake;    /* It is due at the next tick. */
    bool was_active;  /* Since its last one. */
    uint64_t trim_ms; /* When to free its empty buffers, or 0. */

    bool is_changed;
    TAILQ_ENTRY(connection) entry, changed_entry;
};

static inline struct context *connection_context(const struct connection *c)
{
    return c->server->ctx;
}

static inline size_t connection_unsent(const struct connection *c)
{
    return c->out.len - c->out_sent + c->queued_bytes;
}

static inline void connection_count_output(struct connection *c)
{
    c->server->memory.output_bytes += connection_unsent(c) - c->counted_output;
    c->counted_output = connection_unsent(c);
}

static inline void connection_mark_changed(struct connection *c)
{
    if (!c->is_changed) {
        c->is_changed = true;
        TAILQ_INSERT_TAIL(&c->server->changed, c, changed_entry);
    }
}

/* Where to write frames for the client. */
static inline struct writer *connection_writer(struct connection *c)
{
    connection_mark_changed(c);
    return c->amqp10 ? &c->replies : &c->out;
}

/* Sends connection.close and lets go of everything. Channels are freed only later. */
void connection_fail(struct connection *c, const struct amqp_error *err, uint32_t method);
void connection_set_closed(struct connection *c, enum connection_state state);
void connection_drop_output(struct connection *c);
/* Lets its paused consumers try again, if enough has been sent. */
void connection_resume_output(struct connection *c);
void connection_free(struct connection *c);
void connection_take_frame(struct connection *c, const struct frame *frame);
/* nullptr if there is none of that number, or it has failed. */
struct channel *connection_running_channel(struct connection *c, uint16_t number);
/* Refuses a method of the connection class that came on another channel than 0. */
enum status connection_refuse_misplaced(enum method_id id, struct amqp_error *err);
/* Handles a method on channel 0. */
enum status connection_method(struct channel *control, struct amqp_error *err);

/* upkeep.c */
/* Something has happened to it, so it needs a tick. */
void connection_wake(struct connection *c);

/* memory.c */
/* Closes it if it sits on memory that others are waiting for. */
void connection_check_stall(struct connection *c);
/* Closes those that hold the most, while buffers alone exceed max-memory. */
void server_shed_memory(struct server *s);

/* limits.c */
/* Counts it for its user and its vhost. On ST_AGAIN, call it again in a later turn. */
enum status connection_claim(struct connection *c, struct amqp_error *err);

/* review.c */
/* Sets c->rights, if the user and the vhost still exist, and the one may use the other. */
enum status connection_open_rights(struct connection *c, struct amqp_error *err);
/* To be called before any handler runs, whenever the catalog may have changed. */
void server_review_rights(struct server *s);

/* handshake.c */
void handshake_begin(struct connection *c);
/* Takes what the broker needs from a valid table of client properties. */
void handshake_note_client(struct connection *c, struct bytes properties);
enum status handshake_method(struct connection *c, const struct method *m, struct amqp_error *err);

/* Room for a prefix and 22 characters that no other name in the cluster has. */
struct unique_name {
    char text[64];
};

struct unique_name server_unique_name(struct server *s, const char *prefix);
