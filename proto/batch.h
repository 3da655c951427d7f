/* proto/batch.h: the commands of a Raft log, and the operations in a link's batch to a shard.
 * No I/O, and reading never allocates: what is read borrows from the input. */
#pragma once
#include "proto/message.h"

/* Starts every command, so that replicas of different releases cannot apply it differently. */
enum { MACHINE_VERSION = 1 };

enum command_kind {
    COMMAND_BATCH = 1,      /* From a link. Operations follow the header. */
    COMMAND_CLOSE_LINK = 2, /* From the leader, which has not heard from `node`. */
    COMMAND_MACHINE = 3,    /* From the leader to the state machine; empty, it moves the clock. */
};

struct command_header {
    uint8_t version, kind;
    uint32_t node;
    uint64_t epoch;        /* Names the link. It grows, also across restarts of the node. */
    uint64_t number;       /* Of the batch in its link, from 1. */
    uint64_t next_event;   /* The link has seen the events before this one. */
    uint64_t newest_queue; /* The highest queue id that the operations name. */
};

enum { COMMAND_HEADER_SIZE = 38 };

void command_header_store(uint8_t *to, const struct command_header *header);
struct command_header command_header_read(struct reader *r);

enum op_type {
    OP_PUBLISH = 1,
    OP_SETTLE = 2,  /* Deliveries `first` to `second` end as `flags`, an enum settlement. */
    OP_CREDIT = 3,  /* Deliveries below `first` may be made; to a sole consumer, `second` more. */
    OP_CONSUME = 4, /* Queue `first`, priority `second`, ack timeout `third` (0: the queue's). */
    OP_GET = 5,     /* 1 + `second` messages of queue `first`, for a consumer that takes no more. */
    OP_CANCEL = 6,  /* No more deliveries; those made stay held. `second` is the channel. */
    OP_RECALL = 7,  /* Deliveries from `first` on were never sent to the client. */
    OP_RELEASE = 8, /* Channel `second` has gone, having sent the deliveries before `first`. */
    OP_COUNT = 9,   /* Of queue `first`, here and in the next two. */
    OP_PURGE = 10,
    OP_DELETE = 11,
    OP_ROUTE_LETTER = 12, /* Dead letter `first` goes to `targets`. */
    OP_LETTERS_DONE = 13, /* The dead letters before `first` have arrived. */
    OP_READ = 14,         /* Consumes stream `first`, as the StreamRequest in `targets` says. */
    OP_POSITION = 15,     /* Position `second` of stream `first` moves up to offset `third`. */
    /* The reader named by `targets` has the last `second` messages of stream `first` to go. With no
     * name, the stream starts at offset `second`, unless it has had a message. */
    OP_RESTORE_POSITION = 16,
};

enum settlement {
    SETTLE_ACK = 0,
    SETTLE_DISCARD = 1, /* Rejected or nacked, without requeue. */
    SETTLE_FAILED = 2,  /* Requeued by basic.reject, or by the loss of its channel. */
    SETTLE_RETURNED = 3 /* Requeued by basic.nack or basic.recover. */
};

enum {
    CONSUME_EXCLUSIVE = 1,
    CONSUME_PATIENT = 2, /* It yields for more than one period. Entries of format 1 lack this. */
};
enum { DELETE_IF_UNUSED = 1, DELETE_IF_EMPTY = 2 };
enum refusal {
    REFUSAL_IN_USE = 1,
    REFUSAL_NOT_EMPTY = 2,
    REFUSAL_EXCLUSIVE = 3,
    REFUSAL_WRONG_TYPE = 4,
    REFUSAL_TOO_MANY_NAMES = 5,
};

enum { MAX_STREAM_POSITIONS = 10 * 1000 };

/* Any operation but a publish. */
struct op {
    uint8_t type, flags;
    uint64_t subject; /* The consumer, or else the endpoint that wants the answer. */
    uint64_t first, second, third;
    struct bytes targets; /* Queue ids, eight bytes each. */
};

enum { OP_SIZE = 38 }; /* Without targets. */

static inline bool op_names_a_queue(const struct op *op)
{
    return op->type == OP_CONSUME || op->type == OP_GET || op->type == OP_COUNT ||
           op->type == OP_PURGE || op->type == OP_DELETE || op->type == OP_READ ||
           op->type == OP_RESTORE_POSITION;
}

void op_store(uint8_t *to, const struct op *op);
void op_write(struct writer *w, const struct op *op);
struct op op_read(struct reader *r);

enum {
    PUBLISH_TTL = 1,
    PUBLISH_DEDUP = 2,
    PUBLISH_LETTER = 4,
    PUBLISH_DELAY = 8,
    /* It has been in a queue before. It is never a duplicate, and waits for room if need be. */
    PUBLISH_RESTORED = 16,
};

/* What a restored message brings along. The times are since 1970, or 0 for none. */
struct message_past {
    uint64_t expires_ms, due_ms;
    uint32_t returns;
    uint8_t death; /* An enum death, if it was on its way out as a dead letter. */
};

/* What a queue needs to know about a message. `flags` says which optional parts are there. */
struct publish_traits {
    uint8_t flags, priority;
    uint64_t ttl_ms;
    uint64_t delay_ms; /* Counts only in the queue of a delayed exchange. */
    uint64_t dedup_digest[2];
    uint32_t letter_shard;
    uint64_t letter_number;
    struct message_past past;
};

struct publish {
    struct publish_traits traits;
    uint32_t body_size;
    struct bytes targets; /* Queue ids, eight bytes each. */
    struct bytes message;
};

/* Appends a publish and returns where its `target_count` queue ids are to be stored. */
uint8_t *publish_write(struct writer *w, const struct publish_traits *traits,
                       const struct message *message, size_t target_count);
/* The most that publish_write appends. */
size_t publish_max_size(const struct message *message, size_t target_count);
void publish_read(struct reader *r, struct publish *out);

struct delivery {
    uint64_t consumer, number;
    uint32_t returns; /* How often a client has had the message before. */
    struct bytes message;
    uint64_t offset; /* In its stream. */
};

/* What a stream's reader may be fed: the deliveries below `credit`. They are numbered so that
 * `number` is the first message at or after `offset`. */
struct stream_window {
    uint64_t consumer, number, offset, credit;
};

void delivery_write(struct writer *w, const struct delivery *delivery);
struct delivery delivery_read(struct reader *r);
