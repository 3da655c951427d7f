/* broker/amqp/channel.h: channels and their consumers.
 *
 * A channel handles its frames in order. A method that needs an answer from the cluster leaves a
 * `resume` step behind; until that has run, later frames wait in the stash, and the connection's
 * other channels go on. */
#pragma once
#include "broker/amqp/connection.h"
#include "broker/replica/stream_cursor.h"

/* With this many unacked, a channel's consumers get no more, whatever their prefetch. */
enum { MAX_UNACKED = 1000 * 1000 };

struct channel;

/* ST_AGAIN from a handler means that it did nothing, and is to be called again. */
typedef enum status channel_step(struct channel *ch, struct amqp_error *err);

enum channel_state {
    CHANNEL_RUNNING,
    CHANNEL_CLOSING, /* We have closed it, and wait for close-ok. */
    CHANNEL_ENDED,   /* To be freed. */
};

enum content_state { CONTENT_NONE, CONTENT_HEADER_DUE, CONTENT_BODY_DUE };

/* The message that is coming in. */
struct incoming {
    enum content_state state;
    bool mandatory;
    uint8_t exchange_len, key_len;
    size_t properties_len;
    uint64_t body_size;
    struct writer bytes; /* The exchange, the key, the properties, and a body of several frames. */
    struct writer sections; /* In AMQP 1.0, before all that: the transfers so far. */
};

/* The publishes that have not been confirmed, in order. */
struct confirms {
    uint64_t first_tag;
    uint16_t *waiting; /* For each, the shards that have yet to answer, and CONFIRM_REFUSED. */
    size_t head;
};

struct transaction {
    struct writer publishes;
    struct link **links; /* That they will go down. */
    uint64_t *settled;   /* Delivery tags. How is in their ledger items. */
    uint64_t settled_up_to;
    bool refused;
};

enum publish_mode { MODE_PLAIN, MODE_CONFIRM, MODE_TRANSACTION };

enum subscription_state {
    SUBSCRIPTION_STARTING,
    SUBSCRIPTION_ACTIVE,
    SUBSCRIPTION_CANCELLING,
    SUBSCRIPTION_GETTING,
    SUBSCRIPTION_OVER, /* It lives on while the client holds its deliveries. */
};

/* The channel's side of a consumer, or of one basic.get. */
struct subscription {
    struct endpoint endpoint;
    struct channel *channel;
    struct link *link;
    uint64_t queue_id;
    enum subscription_state state;
    struct bytes tag;
    struct bytes arguments;
    struct meter *queue_meter;
    bool is_get, no_ack, is_exclusive, counts_deliveries;
    bool in_shard; /* The shard may still have it. */
    uint16_t prefetch;
    uint32_t unacked;

    struct stream_cursor
        *stream;       /* nullptr unless it reads one. It then has no credit in the shard. */
    uint64_t received; /* The number of the next delivery. */
    uint64_t credit;
    bool recalling;
    bool is_probing;
    uint64_t probed_end; /* The shard had made the deliveries before this one. */
    uint64_t paused_ms;  /* When it first turned a delivery down, or 0. */
    size_t next_size;    /* Of that delivery. */
    bool needs_credit;
    uint64_t policy_version;
    bool has_priority;
    bool may_advance, has_advance; /* Credit beyond its prefetch. */
    uint64_t pace_period;
    uint32_t recent_acks, earlier_acks; /* In that period and the one before. */

    TAILQ_ENTRY(subscription) entry, credit_entry, paused_entry;
    UT_hash_handle by_tag;
};

struct channel {
    struct endpoint endpoint;
    struct connection *connection;
    uint16_t number;
    enum channel_state state;
    struct claim claim;
    UT_hash_handle hh;

    /* The method being handled, which borrows from `request`. */
    struct method method;
    struct writer request;
    channel_step *resume, *after_catalog;
    uint32_t awaited;         /* Answers that must come before `resume` runs, */
    uint64_t awaited_version; /* and the catalog version that must be visible. */
    Pb__Event answer;         /* The last one; its text is owned. */
    uint64_t queue_id;        /* That the method is about. */
    uint64_t deleted_messages;
    uint64_t give_up_ms; /* On an answer that may never come, or 0. */

    struct writer stash;
    size_t stash_head;
    bool needs_attention;
    TAILQ_ENTRY(channel) attention_entry;

    uint64_t *marks; /* By group: the link's mark after the last thing that we sent down it. */
    struct bytes last_queue;

    struct incoming incoming;
    enum publish_mode mode;
    struct confirms confirms;
    struct transaction transaction;
    size_t unfinished_bytes; /* As last counted, of `incoming` and `transaction`. */
    bool is_blocked;         /* By an alarm, whose end a tick will notice. */
    struct link *throttle;   /* Must have room before the next publish. */
    uint32_t overtaking_period, overtaking_bytes;
    uint32_t extra_gets; /* On an agent's: a basic.get is for this many more, if they are there. */

    TAILQ_HEAD(, subscription) subscriptions, needing_credit, paused;
    struct subscription *subscribed; /* By tag. */
    struct ledger unacked; /* By delivery tag: the subscription, and its number or offset. */
    uint64_t next_delivery_tag;
    uint16_t prefetch, shared_prefetch;
    uint32_t shared_unacked;
    uint32_t link_credit; /* In AMQP 1.0: how many more deliveries the client takes. */
    bool room_grew;       /* For all consumers: that is, under the shared limit. */

    struct meter *meter, *vhost_meter;

    struct bytes reply_tag; /* Of the direct reply-to consumer, if reply_token is not 0. */
    uint64_t reply_token;
};

static inline struct server *channel_server(const struct channel *ch)
{
    return ch->connection->server;
}

static inline struct context *channel_context(const struct channel *ch)
{
    return channel_server(ch)->ctx;
}

static inline struct cluster *channel_cluster(const struct channel *ch)
{
    return channel_server(ch)->cluster;
}

static inline struct catalog *channel_catalog(const struct channel *ch)
{
    return cluster_catalog(channel_cluster(ch));
}

static inline struct vhost *channel_vhost(const struct channel *ch)
{
    return ch->connection->rights.vhost;
}

static inline const struct rights *channel_rights(const struct channel *ch)
{
    return &ch->connection->rights;
}

/* The arguments for a "%.*s". */
#define VHOST_OF(ch) BYTES_FORMAT((ch)->connection->vhost_name)

static inline struct writer *channel_writer(const struct channel *ch)
{
    return connection_writer(ch->connection);
}

static inline uint64_t channel_connection_id(const struct channel *ch)
{
    return ch->connection->control->endpoint.id;
}

/* Has channel_advance called this turn or the next. */
static inline void channel_attend(struct channel *ch)
{
    if (!ch->needs_attention) {
        ch->needs_attention = true;
        TAILQ_INSERT_TAIL(&channel_server(ch)->attention, ch, attention_entry);
    }
}

/* channel.c */
struct channel *channel_new(struct connection *c, uint16_t number);
void channel_free(struct channel *ch);
/* Frees its number at once, and the rest when no handler of its own can be running. */
void channel_end(struct channel *ch);
void channel_receive(struct channel *ch, const struct frame *frame);
/* May free the channel. */
void channel_advance(struct channel *ch);
void channel_tick(struct channel *ch);
/* Handles ch->method from the start. */
channel_step channel_run_method;
bool channel_is_idle(const struct channel *ch);
/* Closes the channel, or for a hard error the connection. */
void channel_fail(struct channel *ch, const struct amqp_error *err, uint32_t method);
/* Gives back all that it holds, and forgets what it was doing. `waiter`, unless nullptr, then
 * awaits the commit of that and of all that the channel sent before. */
void channel_release(struct channel *ch, struct channel *waiter);
/* Sends a reply that has no arguments, unless the client asked for none. */
enum status channel_reply(struct channel *ch, enum method_id id, bool no_wait);

/* requests.c: asking the cluster. */
extern const struct endpoint_ops CHANNEL_OPS;
/* Notes that something has just been sent down the link. */
void channel_used(struct channel *ch, struct link *link);
void channel_send(struct channel *ch, struct link *link, const struct op *op);
/* These return ST_OK, for a handler to pass on. */
enum status channel_then(struct channel *ch, channel_step *step);
/* Asks a queue's shard; `step` finds the result in ch->answer. */
enum status channel_ask_queue(struct channel *ch, const struct queue_info *queue, struct op op,
                              channel_step *step);
/* Has the catalog carry out a command. `step` runs once every node can see the result, and
 * ch->answer.second says whether anything changed. */
enum status channel_ask_catalog(struct channel *ch, Pb__Command *command, channel_step *step,
                                struct amqp_error *err);
/* Adds to what the channel awaits: a queue that its shard has deleted leaving the catalog. */
void channel_forget_queue(struct channel *ch, uint64_t queue);
/* Has `waiter` await the commit of all that `ch` has sent. */
void channel_await_sent(const struct channel *ch, struct channel *waiter);
void channel_take_answer(struct channel *ch, const Pb__Event *event);
/* Closes the connection with 320, so that the client moves to another node. */
void channel_lose_link(struct channel *ch);
/* Runs the method again, once the catalog has lost the queue that turned out to be deleted. */
enum status channel_retry_without_queue(struct channel *ch);

/* topology.c */
channel_step on_exchange_declare, on_exchange_delete, on_bind, on_queue_declare, on_queue_purge,
    on_queue_delete;
enum status channel_declare_ok(struct channel *ch, uint64_t messages, uint64_t consumers);
/* Finds the queue, if the user has that right to it. An empty name means the one last declared. */
enum status channel_find_queue(struct channel *ch, enum right right, struct bytes *name,
                               struct queue_info **out, struct amqp_error *err);

/* limits.c */
/* Counts it for its user. */
channel_step channel_claim;

/* Refuses with 540 if the queue is a stream. */
enum status channel_refuse_stream(const struct queue_info *queue, const char *what,
                                  struct amqp_error *err);

/* memory.c */
void channel_count_unfinished(struct channel *ch);
/* That, after it has grown. Refuses with 311 if the connection has too much. */
enum status channel_admit_unfinished(struct channel *ch, struct amqp_error *err);

/* publish.c */
/* Sends connection.unblocked, if it is due. */
void publish_announce_unblocked(struct connection *c);
enum status publish_begin(struct channel *ch, const struct method_publish *m,
                          struct amqp_error *err);
enum status publish_content(struct channel *ch, const struct frame *frame, struct amqp_error *err);
/* Sends the message in the server's dispatch, which has been read and routed. */
void publish_send(struct channel *ch, bool mandatory);

/* confirms.c */
channel_step on_confirm_select;
/* The tag that the next publish will have. */
uint64_t confirms_next_tag(const struct confirms *confirms);
void confirms_add(struct channel *ch, uint32_t shards);
void confirms_applied(struct channel *ch, uint64_t first_tag, uint64_t count);
void confirms_refused(struct channel *ch, uint64_t tag);
void confirms_flush(struct channel *ch);

/* transaction.c */
channel_step on_tx_select, on_tx_commit, on_tx_rollback;
enum status transaction_add(struct channel *ch, const struct dispatch *d, bool mandatory,
                            struct amqp_error *err);

/* consume.c */
extern const struct endpoint_ops SUBSCRIPTION_OPS;
channel_step on_consume, on_cancel, on_get;
/* Writes a method whose only argument is a consumer tag. */
void channel_write_tag(struct channel *ch, enum method_id id, struct bytes tag, bool no_wait);
/* Its message has been written. May free it. */
void subscription_finish_get(struct subscription *s);
/* Frees it if it is over and the client holds nothing of it. */
void subscription_reap(struct subscription *s);
void subscriptions_release(struct channel *ch, uint64_t waiter);
void subscriptions_free(struct channel *ch);

/* credit.c */
channel_step on_qos;
/* Whether the client may have one more delivery. If not, the consumer pauses until it may. */
bool credit_admit(struct subscription *s, size_t size);
/* Call before settling one of its deliveries. */
void credit_settling(struct subscription *s, enum settlement how);
void subscription_need_credit(struct subscription *s);
/* Takes it off the lists of those that wait for credit or room. */
void subscription_unlist(struct subscription *s);
/* Has its deliveries fed again, from the first that it has not taken. */
void subscription_want(struct subscription *s);
/* Gives back the deliveries that it has not taken. */
void subscription_recall(struct subscription *s);
/* Asks the shard how far its credit has got it, and ends that credit. Not while it recalls. */
void subscription_probe(struct subscription *s);
void credit_advance(struct channel *ch);
/* Takes note of what its queue's settings mean for it, if a policy has changed. */
void subscription_follow_policies(struct subscription *s);

/* deliver.c */
bool subscription_deliver(struct endpoint *e, const struct delivery *delivery);
/* Writes the frames that follow basic.deliver or get-ok. Unless `header` is nullptr, the message
 * gets a header of that name, with `value`. */
void deliver_content(struct channel *ch, const struct message *message, const char *header,
                     uint64_t value);

/* settle.c */
channel_step on_recover;
enum status settle_method(struct channel *ch, const struct method *m, struct amqp_error *err);
void settle_item(struct channel *ch, struct ledger_item *item, enum settlement how);

/* direct_reply.c */
#define REPLY_QUEUE "amq.rabbitmq.reply-to"
bool direct_reply_is_address(struct bytes name);
channel_step direct_reply_declare;
enum status direct_reply_consume(struct channel *ch, struct bytes tag, struct amqp_error *err);
/* Ends the reply consumer, if this is its tag. */
void direct_reply_cancel(struct channel *ch, struct bytes tag);
/* Turns a reply-to of REPLY_QUEUE into the address of the channel's reply consumer. */
enum status direct_reply_address(struct channel *ch, struct dispatch *d, struct amqp_error *err);
void direct_reply_send(struct channel *ch, struct bytes name, const struct message *message);
bool direct_reply_take(struct endpoint *e, struct reply_address address,
                       const struct bytes *stored);
