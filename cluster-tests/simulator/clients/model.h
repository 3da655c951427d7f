/* cluster-tests/simulator/clients/model.h: what the clients know of every message, and what they
 * may therefore see next. A call that reports the impossible fails the seed.
 *
 * A client that is cut off can go on reading deliveries that have long been given to another. So
 * a delivery is *proven* only once its channel has had an answer from the queue after it. */
#pragma once
#include "proto/bytes.h"

enum { PRIORITIES = 4 };

struct model_queue {
    char name[32];
    const struct queue_kind *kind;
    struct model_queue *twin, *dead_letters;
    bool may_lose; /* A no-ack consumer went without a word, or it has a retention. */
    /* A consumer was lost as it cancelled. What was on its way to it comes back only when its node
     * is given up, and by then it no longer keeps others out. */
    bool may_overtake;
    uint32_t overdue[PRIORITIES]; /* Confirmed before its present consumer began, and not seen. */
    struct model_message **log;   /* Of a stream, by offset; nullptr where none has been seen. */
};

/* With neither a text nor a number it is true. */
struct queue_argument {
    const char *name, *text;
    int64_t number;
};

struct queue_kind {
    const char *name;
    struct queue_argument arguments[4]; /* The last is empty. */
    bool ordered; /* Its consumers are exclusive, so they must see all, and in order. */
    bool prioritised, deduplicates, refuses, delays, fans_out, no_ack;
    bool is_stream, trims;
    bool dead_letters, has_policy;
    bool sheds; /* It dead-letters messages that nobody has rejected. */
};

enum verdict { UNSETTLED, REQUEUED, ACKED, REJECTED };

/* Its times count the model's own steps. */
struct sighting {
    struct copy *copy;
    uint32_t connection;
    enum verdict verdict;
    uint64_t received, settled;
    uint64_t held_until; /* 0 until it is proven. */
    uint64_t proven;
};

/* A message in one queue. */
struct copy {
    struct model_message *message;
    struct model_queue *queue;
    bool owed; /* It is known to have reached the queue. */
    bool seen_fresh, overdue;
    struct sighting **sightings;
};

enum copy_place { IN_TARGET, IN_TWIN, IN_DEAD_LETTERS, COPY_PLACES };

struct model_message {
    uint32_t id, size;
    uint8_t priority;
    bool sent, refused;
    struct model_message *previous;      /* Of its priority, sent before it on the same channel. */
    struct model_message *next_in_batch; /* A ring of those in one transaction, or nullptr. */
    struct copy copies[COPY_PLACES];
};

struct model_message *model_message_new(struct model_queue *q, uint32_t size, uint8_t priority);
/* Good until the next call. */
struct bytes model_body(const struct model_message *m);
void model_confirm(struct model_message *m);
void model_refuse(struct model_message *m);

uint64_t model_step(void);
/* An exclusive consumer is about to start. */
void model_subscribe(struct model_queue *q);
/* `asked` is the step at which the consume or get was sent. */
struct sighting *model_deliver(struct model_queue *q, uint32_t connection, uint64_t asked,
                               struct bytes body, bool redelivered);
void model_settle(struct sighting *s, enum verdict verdict);
/* The queue has answered a request that its channel sent at step `asked`. True if nothing more
 * can be learned of this delivery. */
bool model_prove(struct sighting *s, uint64_t asked);

/* A message that must be in a queue and that no client has taken out, or nullptr. Counts those, and
 * also the ones that may be, in queues that may lose some. */
const struct copy *model_outstanding(size_t *count);
