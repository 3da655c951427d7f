/* broker/amqp10/driver.h: the inside of an AMQP 1.0 connection. */
#pragma once
#include "broker/amqp/agent.h"
#include "broker/amqp/channel.h"
#include "broker/amqp10/address.h"
#include "broker/amqp10/amqp10.h"
#include "broker/amqp10/conversion.h"
#include "broker/cluster/browse.h"

#include <proton/connection.h>
#include <proton/connection_driver.h>
#include <proton/delivery.h>
#include <proton/link.h>
#include <proton/session.h>
#include <proton/transport.h>

/* Proton reuses its deliveries, and each keeps a buffer for the most that it ever held at once.
 * So messages pass through it in pieces of this size, in both directions. */
enum { PIECE_BYTES = 16 * KIB };
/* With this many deliveries unsettled, a link gets no more, whatever its credit. */
enum { MAX_UNSETTLED = UINT16_MAX };

struct amqp10 {
    struct connection *connection;
    pn_connection_driver_t driver;
    bool is_authenticated;
    bool is_waiting;                 /* For the answer to its login or its open. */
    struct writer held;              /* The frames that have come meanwhile. */
    struct attachment **attachments; /* By the number of their channel, less one; or nullptr. */
    uint64_t serials;                /* Given to attachments and to transactions. */
    uint32_t sessions;
    size_t backlog_bytes; /* Of all its attachments. */
    uint32_t stranded;    /* Deliveries that Proton can neither send nor drop. */
};

enum purpose { FOR_PUBLISHER, FOR_CONSUMER, FOR_BROWSER, FOR_COORDINATOR, FOR_TRANSACTION };

enum attachment_state {
    ATTACHMENT_STARTING,
    ATTACHMENT_RUNNING,
    ATTACHMENT_CLOSING, /* Its channel is. */
    ATTACHMENT_CLOSED,  /* The client has yet to detach. */
};

/* An outcome that waits for the end of its transaction. */
struct enlisted {
    uint16_t number;
    uint64_t serial; /* Of the consumer's attachment, which may go first. */
    pn_delivery_t *delivery;
    enum settlement how;
};

/* A channel, and the link or the transaction that works through it. */
struct attachment {
    struct amqp10 *owner;
    uint16_t number;
    uint64_t serial;
    enum purpose purpose;
    enum attachment_state state;
    pn_link_t *link;         /* nullptr for a transaction, and once its session has ended. */
    struct amqp_error error; /* Why it ends, unless the code is 0. */
    bool is_detached;        /* By the client. */

    struct destination_name address;
    struct name queue; /* That it reads, or has made. */
    bool is_anonymous; /* Each message has its own address. */
    bool is_topic, is_exclusive;
    bool deletes_queue; /* When the client closes it. */

    /* A publisher's. */
    struct ledger unconfirmed; /* By tag: the delivery, and whether it was unroutable. */
    uint64_t published, confirmed;

    /* A consumer's or a browser's. */
    struct writer backlog; /* Messages that Proton has yet to take: tag, size, sections. */
    size_t backlog_head, unsent_bytes; /* The latter is of the message that it has begun. */
    pn_delivery_t *unsent;   /* Settled in advance, but yet to get through the session's window, */
    uint64_t unsent_tag;     /* and so not yet acked. */
    bool has_probed;         /* For the drain that is under way, */
    uint64_t quiet_ms;       /* and when that last saw a delivery. */
    struct browser *browser; /* nullptr once it has seen all. */
    struct browsing browsing;
    uint64_t browsed;

    /* A transaction's. It is kept for the coordinator's next one. */
    struct attachment *coordinator;
    uint64_t transaction_id; /* 0 between two. */
    pn_delivery_t *discharge;
    bool is_rolling_back, is_committing;
    struct enlisted *enlisted;
};

static inline struct bytes bytes_of_name(const char *text)
{
    return bytes_of_string(text ? text : "");
}

static inline struct attachment *attachment_numbered(const struct amqp10 *t, size_t number)
{
    return number - 1 < arrlenu(t->attachments) ? t->attachments[number - 1] : nullptr;
}

static inline struct attachment *attachment_of(const struct channel *ch)
{
    return attachment_numbered(ch->connection->amqp10, ch->number);
}

/* nullptr once it has failed or ended. */
static inline struct channel *attachment_channel(const struct attachment *a)
{
    return connection_running_channel(a->owner->connection, a->number);
}

/* driver.c */
/* Gives the connection whole frames of 0-9-1, and frees the writer. */
void driver_tell(struct amqp10 *t, struct writer *frames);
/* Moves Proton's output to the connection's. */
void driver_write(struct amqp10 *t);

/* screening.c */
/* Proton takes 160 bytes for each value of an attach, for as long as the link lives. */
enum { MAX_PERFORMATIVE_VALUES = 512 };
enum status screening_check(struct bytes frame, bool is_authenticated, struct amqp_error *err);

/* opening.c */
void opening_begin(struct amqp10 *t);
void opening_on_open(struct amqp10 *t);
void opening_on_reply(struct amqp10 *t, enum method_id id, struct reader arguments);

/* data.c: between Proton's trees and encoded values. */
/* The first value in it, or a null. It borrows from `room`, which the caller frees. */
struct value data_get(pn_data_t *data, struct writer *room);
/* Frees the writer. */
void data_set(pn_data_t *data, struct writer *encoded);
/* The list ends with nullptr. */
void data_set_symbols(pn_data_t *data, const char *const *symbols);
bool data_has_symbol(pn_data_t *data, const char *symbol);
/* From the arguments of connection.close or channel.close. */
struct amqp_error error_of_close(struct reader arguments);
void condition_set(pn_condition_t *condition, const struct amqp_error *err);

/* attachment.c */
/* Opens its channel. nullptr if the connection has too many, and has been closed for it. */
struct attachment *attachment_new(struct amqp10 *t, enum purpose purpose, pn_link_t *link);
void attachment_free(struct attachment *a);
void attachment_call(struct attachment *a, const struct agent_call *call);
/* For a method without arguments. */
void attachment_tell(struct attachment *a, enum method_id id);
/* Closes the channel, and then detaches the link with `err`, which may be nullptr. */
void attachment_close(struct attachment *a, const struct amqp_error *err);
void attachment_on_detach(struct attachment *a);
void attachment_on_session_end(struct attachment *a);
void attachment_on_reply(struct attachment *a, enum method_id id, struct reader arguments);

/* terminus.c: from a client's attach to ours. */
void terminus_on_attach(struct amqp10 *t, pn_link_t *link);
void terminus_on_reply(struct attachment *a, enum method_id id, struct reader arguments);
void terminus_refuse(struct attachment *a);
/* Answers the attach. */
void terminus_accept(struct attachment *a);
/* Puts a->address in our attach. */
void terminus_name_node(struct attachment *a);
/* Declares a->queue, which gets a name if it has none. */
void terminus_declare(struct attachment *a, uint8_t flags, struct bytes arguments);

/* source.c: what a link reads. */
/* Ends with terminus_accept, now or after further replies. */
enum status source_prepare(struct attachment *a, struct channel *ch, struct amqp_error *err);
void source_consume(struct attachment *a);

/* transfers.c: messages from the client. */
void transfers_on_delivery(struct attachment *a, pn_delivery_t *delivery);
void transfers_grant_credit(struct attachment *a);
void transfers_on_confirm(struct attachment *a, uint64_t last_tag, bool is_stored);
/* Rejects all that is unconfirmed. */
void transfers_abandon(struct attachment *a);
/* Settles it. `condition` may be nullptr, for the one that goes with the error's code. */
void transfer_reject(pn_delivery_t *delivery, const struct amqp_error *err, const char *condition);

/* deliveries.c: messages to the client. */
void deliveries_add(struct attachment *a, uint64_t tag, const struct delivery *delivery,
                    bool is_from_stream);
/* What its channel may deliver now. */
uint32_t deliveries_credit(const struct attachment *a);
/* Credit or the session's window may have changed. */
void deliveries_on_flow(struct attachment *a);
void deliveries_on_update(struct attachment *a, pn_delivery_t *delivery);
void deliveries_drop_backlog(struct attachment *a);
/* For a link that is about to be freed: gives up what waits for the session's window. */
void deliveries_abandon(struct attachment *a);
/* What Proton holds for the client, and will send. */
size_t deliveries_queued_bytes(pn_session_t *session);
/* The channel's record of it, or nullptr. */
struct ledger_item *delivery_item(const struct attachment *a, pn_delivery_t *delivery);
void delivery_settle(struct attachment *a, pn_delivery_t *delivery, enum settlement how);
enum settlement settlement_of(uint64_t outcome, bool has_failed, bool is_undeliverable);

/* drain.c and browsing.c. They run on the channel for as long as there is something to do. */
channel_step drain_advance, browsing_advance;
/* Gives back the credit that is left, if the client has asked for that. */
void drain_finish(struct attachment *a, struct channel *ch);

/* coordinator.c: local transactions. */
void coordinator_on_message(struct attachment *a, pn_delivery_t *delivery, struct bytes message);
/* Ends the coordinator's transactions. */
void coordinator_abandon(struct attachment *a);
/* The transaction in a transfer's state. Null if there is none such: it has then been rejected. */
struct attachment *coordinator_take_transfer(struct amqp10 *t, pn_delivery_t *delivery);
void coordinator_accept_transfer(const struct attachment *transaction, pn_delivery_t *delivery);
void coordinator_take_outcome(struct attachment *consumer, pn_delivery_t *delivery);
void coordinator_on_reply(struct attachment *transaction, enum method_id id,
                          struct reader arguments);
