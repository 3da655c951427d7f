/* proto/method.h: decodes the methods that a client sends, and encodes the server's.
 * Ownership: a decoded method borrows its strings and tables from the frame. */
#pragma once
#include "proto/frame.h"

enum method_class {
    CLASS_CONNECTION = 10,
    CLASS_CHANNEL = 20,
    CLASS_ACCESS = 30,
    CLASS_EXCHANGE = 40,
    CLASS_QUEUE = 50,
    CLASS_BASIC = 60,
    CLASS_CONFIRM = 85,
    CLASS_TX = 90,
};

/* As on the wire, so write_u32 of an id gives the last two arguments of a close. */
#define METHOD_ID(class, method) ((class) << 16 | (method))

enum method_id {
    CONNECTION_START = METHOD_ID(CLASS_CONNECTION, 10),
    CONNECTION_START_OK = METHOD_ID(CLASS_CONNECTION, 11),
    CONNECTION_SECURE = METHOD_ID(CLASS_CONNECTION, 20),
    CONNECTION_SECURE_OK = METHOD_ID(CLASS_CONNECTION, 21),
    CONNECTION_TUNE = METHOD_ID(CLASS_CONNECTION, 30),
    CONNECTION_TUNE_OK = METHOD_ID(CLASS_CONNECTION, 31),
    CONNECTION_OPEN = METHOD_ID(CLASS_CONNECTION, 40),
    CONNECTION_OPEN_OK = METHOD_ID(CLASS_CONNECTION, 41),
    CONNECTION_CLOSE = METHOD_ID(CLASS_CONNECTION, 50),
    CONNECTION_CLOSE_OK = METHOD_ID(CLASS_CONNECTION, 51),
    CONNECTION_BLOCKED = METHOD_ID(CLASS_CONNECTION, 60),
    CONNECTION_UNBLOCKED = METHOD_ID(CLASS_CONNECTION, 61),
    CONNECTION_UPDATE_SECRET = METHOD_ID(CLASS_CONNECTION, 70),
    CONNECTION_UPDATE_SECRET_OK = METHOD_ID(CLASS_CONNECTION, 71),

    CHANNEL_OPEN = METHOD_ID(CLASS_CHANNEL, 10),
    CHANNEL_OPEN_OK = METHOD_ID(CLASS_CHANNEL, 11),
    CHANNEL_FLOW = METHOD_ID(CLASS_CHANNEL, 20),
    CHANNEL_FLOW_OK = METHOD_ID(CLASS_CHANNEL, 21),
    CHANNEL_CLOSE = METHOD_ID(CLASS_CHANNEL, 40),
    CHANNEL_CLOSE_OK = METHOD_ID(CLASS_CHANNEL, 41),

    ACCESS_REQUEST = METHOD_ID(CLASS_ACCESS, 10),
    ACCESS_REQUEST_OK = METHOD_ID(CLASS_ACCESS, 11),

    EXCHANGE_DECLARE = METHOD_ID(CLASS_EXCHANGE, 10),
    EXCHANGE_DECLARE_OK = METHOD_ID(CLASS_EXCHANGE, 11),
    EXCHANGE_DELETE = METHOD_ID(CLASS_EXCHANGE, 20),
    EXCHANGE_DELETE_OK = METHOD_ID(CLASS_EXCHANGE, 21),
    EXCHANGE_BIND = METHOD_ID(CLASS_EXCHANGE, 30),
    EXCHANGE_BIND_OK = METHOD_ID(CLASS_EXCHANGE, 31),
    EXCHANGE_UNBIND = METHOD_ID(CLASS_EXCHANGE, 40),
    EXCHANGE_UNBIND_OK = METHOD_ID(CLASS_EXCHANGE, 51),

    QUEUE_DECLARE = METHOD_ID(CLASS_QUEUE, 10),
    QUEUE_DECLARE_OK = METHOD_ID(CLASS_QUEUE, 11),
    QUEUE_BIND = METHOD_ID(CLASS_QUEUE, 20),
    QUEUE_BIND_OK = METHOD_ID(CLASS_QUEUE, 21),
    QUEUE_PURGE = METHOD_ID(CLASS_QUEUE, 30),
    QUEUE_PURGE_OK = METHOD_ID(CLASS_QUEUE, 31),
    QUEUE_DELETE = METHOD_ID(CLASS_QUEUE, 40),
    QUEUE_DELETE_OK = METHOD_ID(CLASS_QUEUE, 41),
    QUEUE_UNBIND = METHOD_ID(CLASS_QUEUE, 50),
    QUEUE_UNBIND_OK = METHOD_ID(CLASS_QUEUE, 51),

    BASIC_QOS = METHOD_ID(CLASS_BASIC, 10),
    BASIC_QOS_OK = METHOD_ID(CLASS_BASIC, 11),
    BASIC_CONSUME = METHOD_ID(CLASS_BASIC, 20),
    BASIC_CONSUME_OK = METHOD_ID(CLASS_BASIC, 21),
    BASIC_CANCEL = METHOD_ID(CLASS_BASIC, 30),
    BASIC_CANCEL_OK = METHOD_ID(CLASS_BASIC, 31),
    BASIC_PUBLISH = METHOD_ID(CLASS_BASIC, 40),
    BASIC_RETURN = METHOD_ID(CLASS_BASIC, 50),
    BASIC_DELIVER = METHOD_ID(CLASS_BASIC, 60),
    BASIC_GET = METHOD_ID(CLASS_BASIC, 70),
    BASIC_GET_OK = METHOD_ID(CLASS_BASIC, 71),
    BASIC_GET_EMPTY = METHOD_ID(CLASS_BASIC, 72),
    BASIC_ACK = METHOD_ID(CLASS_BASIC, 80),
    BASIC_REJECT = METHOD_ID(CLASS_BASIC, 90),
    BASIC_RECOVER_ASYNC = METHOD_ID(CLASS_BASIC, 100),
    BASIC_RECOVER = METHOD_ID(CLASS_BASIC, 110),
    BASIC_RECOVER_OK = METHOD_ID(CLASS_BASIC, 111),
    BASIC_NACK = METHOD_ID(CLASS_BASIC, 120),

    CONFIRM_SELECT = METHOD_ID(CLASS_CONFIRM, 10),
    CONFIRM_SELECT_OK = METHOD_ID(CLASS_CONFIRM, 11),

    TX_SELECT = METHOD_ID(CLASS_TX, 10),
    TX_SELECT_OK = METHOD_ID(CLASS_TX, 11),
    TX_COMMIT = METHOD_ID(CLASS_TX, 20),
    TX_COMMIT_OK = METHOD_ID(CLASS_TX, 21),
    TX_ROLLBACK = METHOD_ID(CLASS_TX, 30),
    TX_ROLLBACK_OK = METHOD_ID(CLASS_TX, 31),
};

enum { METHOD_ID_SIZE = 4 };

struct method_start_ok {
    struct bytes client_properties, mechanism, response, locale;
};

struct method_secure_ok {
    struct bytes response;
};

struct method_tune_ok {
    uint16_t channel_max;
    uint32_t frame_max;
    uint16_t heartbeat_s;
};

struct method_open {
    struct bytes vhost;
    bool insist; /* Before 0-9-1: the client does not want to be redirected. */
};

struct method_close {
    uint16_t code;
    struct bytes text; /* Not checked for UTF-8: clients cut it short wherever it overflows. */
    uint32_t failed_method;
};

struct method_update_secret {
    struct bytes secret, reason;
};

struct method_flow {
    bool active;
};

struct method_exchange_declare {
    struct bytes exchange, type, arguments;
    bool passive, durable, auto_delete, internal, no_wait;
};

struct method_exchange_delete {
    struct bytes exchange;
    bool if_unused, no_wait;
};

/* The source is an exchange, and the destination a queue or an exchange. */
struct method_bind {
    struct bytes destination, source, routing_key, arguments;
    bool no_wait;
};

struct method_queue_declare {
    struct bytes queue, arguments;
    bool passive, durable, exclusive, auto_delete, no_wait;
};

struct method_queue_purge {
    struct bytes queue;
    bool no_wait;
};

struct method_queue_delete {
    struct bytes queue;
    bool if_unused, if_empty, no_wait;
};

struct method_qos {
    uint32_t prefetch_size;
    uint16_t prefetch_count;
    bool global;
};

struct method_consume {
    struct bytes queue, consumer_tag, arguments;
    bool no_local, no_ack, exclusive, no_wait;
};

struct method_cancel {
    struct bytes consumer_tag;
    bool no_wait;
};

struct method_publish {
    struct bytes exchange, routing_key; /* As in RabbitMQ, not checked for UTF-8. */
    bool mandatory, immediate;
};

struct method_get {
    struct bytes queue;
    bool no_ack;
};

struct method_settle {
    uint64_t delivery_tag;
    bool multiple, requeue;
};

struct method_recover {
    bool requeue;
};

struct method_confirm_select {
    bool no_wait;
};

/* Tables are valid and short strings are UTF-8. An argument that a method lacks is false. */
struct method {
    enum method_id id;
    union {
        struct method_start_ok start_ok;
        struct method_secure_ok secure_ok;
        struct method_tune_ok tune_ok;
        struct method_open open;   /* connection.open */
        struct method_close close; /* connection.close, channel.close */
        struct method_update_secret update_secret;
        struct method_flow flow; /* channel.flow, flow-ok */
        struct method_exchange_declare exchange_declare;
        struct method_exchange_delete exchange_delete;
        struct method_bind bind; /* queue.bind, queue.unbind, exchange.bind, exchange.unbind */
        struct method_queue_declare queue_declare;
        struct method_queue_purge queue_purge;
        struct method_queue_delete queue_delete;
        struct method_qos qos;
        struct method_consume consume;
        struct method_cancel cancel; /* basic.cancel, cancel-ok */
        struct method_publish publish;
        struct method_get get;
        struct method_settle settle;   /* basic.ack, nack, reject */
        struct method_recover recover; /* basic.recover, recover-async */
        struct method_confirm_select confirm_select;
    };
};

/* "basic.publish", or "unknown". */
const char *method_name(uint32_t id);

/* The id in a method frame's payload, even one that does not decode; 0 if it is too short. */
static inline uint32_t method_peek_id(struct bytes payload)
{
    return payload.len >= METHOD_ID_SIZE ? load_be32(payload.ptr) : 0;
}

static inline uint16_t method_class_of(uint32_t id)
{
    return (uint16_t)(id >> 16);
}

/* The parts of method_decode, which keeps the two methods that come with every message inline. */
enum status method_decode_any(struct bytes payload, struct method *out, struct amqp_error *err);

static inline struct method_publish method_read_publish(struct reader *r)
{
    read_u16(r); /* Ticket, unused. */
    struct bytes exchange = read_short_string(r);
    struct bytes routing_key = read_short_string(r);
    uint8_t bits = read_u8(r);
    return (struct method_publish){exchange, routing_key, bits & 1, bits & 2};
}

static inline struct method_settle method_read_ack(struct reader *r)
{
    uint64_t delivery_tag = read_u64(r);
    return (struct method_settle){.delivery_tag = delivery_tag, .multiple = read_u8(r) & 1};
}

/* Refuses a malformed method with 501, one that only servers send with 503, and an unknown one
 * with 540. */
static inline enum status method_decode(struct bytes payload, struct method *out,
                                        struct amqp_error *err)
{
    struct reader r = {.rest = payload};
    uint32_t id = read_u32(&r);
    if (id == BASIC_PUBLISH) {
        struct method_publish publish = method_read_publish(&r);
        if (!r.failed && r.rest.len == 0) {
            out->id = BASIC_PUBLISH;
            out->publish = publish;
            return ST_OK;
        }
    } else if (id == BASIC_ACK) {
        struct method_settle ack = method_read_ack(&r);
        if (!r.failed && r.rest.len == 0) {
            out->id = BASIC_ACK;
            out->settle = ack;
            return ST_OK;
        }
    }
    return method_decode_any(payload, out, err);
}

/* Opens a method frame; write the arguments, then give the result to method_end. */
size_t method_begin(struct writer *w, uint16_t channel, enum method_id id);
void method_end(struct writer *w, size_t start);

/* A whole frame for a method with no arguments, as most replies are. */
void method_write_empty(struct writer *w, uint16_t channel, enum method_id id);

/* connection.close on channel 0, channel.close on any other. `failed_method` may be 0. */
void method_write_close(struct writer *w, uint16_t channel, const struct amqp_error *err,
                        uint32_t failed_method);

/* Appends a method frame, and returns its arguments for the caller to fill. */
static inline uint8_t *method_extend(struct writer *w, uint16_t channel, enum method_id id,
                                     size_t arguments_len)
{
    return store_be32(frame_extend(w, FRAME_METHOD, channel, METHOD_ID_SIZE + arguments_len), id);
}

static inline void method_write_deliver(struct writer *w, uint16_t channel,
                                        struct bytes consumer_tag, uint64_t delivery_tag,
                                        bool redelivered, struct bytes exchange,
                                        struct bytes routing_key)
{
    size_t strings_len = 1 + consumer_tag.len + 1 + exchange.len + 1 + routing_key.len;
    uint8_t *to = method_extend(w, channel, BASIC_DELIVER, strings_len + sizeof delivery_tag + 1);
    to = store_short_string(to, consumer_tag);
    to = store_be64(to, delivery_tag);
    to = store_be8(to, redelivered);
    to = store_short_string(to, exchange);
    store_short_string(to, routing_key);
}

static inline void method_write_ack(struct writer *w, uint16_t channel, uint64_t delivery_tag,
                                    bool multiple)
{
    uint8_t *to = method_extend(w, channel, BASIC_ACK, sizeof delivery_tag + 1);
    store_be8(store_be64(to, delivery_tag), multiple);
}

static inline void method_write_nack(struct writer *w, uint16_t channel, uint64_t delivery_tag,
                                     bool multiple)
{
    uint8_t *to = method_extend(w, channel, BASIC_NACK, sizeof delivery_tag + 1);
    store_be8(store_be64(to, delivery_tag), multiple);
}
