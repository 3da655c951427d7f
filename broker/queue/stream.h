/* broker/queue/stream.h: a stream is a queue of one lane whose messages stay ready until its
 * retention drops them, oldest first.
 *
 * The log says only who reads a stream, and from where. How far a reader has got is known to its
 * own node, which tells whichever replica feeds it; so reading costs the other replicas nothing. */
#pragma once
#include "broker/queue/queue.h"

struct stream_reader {
    Pb__StreamRequest *request;
    uint32_t position; /* Which of the stream's positions is its own, from 1; 0 without a name. */
    bool stands_by;    /* An earlier reader has the same name. */
    uint64_t start;

    /* Not replicated. The consumer's `fed` numbers the next delivery. */
    struct stream_window window; /* As last told. */
    uint64_t offset;             /* The next to look at. */
};

/* stream.c */
/* The offset of the oldest message, or of the next if there is none. */
uint64_t stream_head(const struct lane *lane);
void stream_append(struct queue *q, const struct publish *publish, struct buffer *buffer);
/* Drops at most `steps` messages that the retention no longer covers. Returns the steps left. */
uint64_t stream_trim(struct queue *q, uint64_t steps);
/* Which position belongs to a name, from 1. A new one is at `start`. 0 if there is no room. */
uint32_t stream_position(struct queue *q, struct bytes name, uint64_t start);
void stream_store_position(struct queue *q, uint64_t position, uint64_t offset);
/* See OP_RESTORE_POSITION. */
void stream_restore_position(struct queue *q, struct bytes name, uint64_t number);
/* The offset that a request asks for. */
uint64_t stream_seek(struct queue *q, const Pb__StreamRequest *request);
/* Takes over the request. */
void stream_add_reader(struct consumer *c, Pb__StreamRequest *request, uint32_t position,
                       uint64_t start, bool stands_by);
/* Whether a subscribed reader uses this position. */
bool stream_position_is_taken(const struct queue *q, uint32_t position);
/* Call when a reader has been unsubscribed. */
void stream_hand_over(const struct consumer *c);

/* stream_feed.c */
void stream_feed_window(struct machine *m, const struct stream_window *window);
/* Returns false once the sink is full. */
bool stream_feed(struct consumer *c, struct sink *sink);
