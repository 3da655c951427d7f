/* broker/queue/shard.h: the state machine of a shard: many queues, their consumers, and the dead
 * letters that are leaving them. Which consumer gets which message is a function of the log. */
#pragma once
#include "broker/replica/machine.h"

/* Why a message leaves its queue unconsumed. The values are stored on disk. */
enum death { DEATH_REJECTED = 1, DEATH_EXPIRED = 2, DEATH_MAXLEN = 3, DEATH_DELIVERY_LIMIT = 4 };

/* Dead letters in flight per shard. More wait in their queues. */
enum { MAX_LETTERS = 4096 };

/* A dead letter. Its queue keeps the message until every target has it. */
struct letter {
    uint64_t lane, offset;
    uint64_t time_ms;
    enum death reason;
    bool routed;
    uint64_t *targets; /* Queue ids, once routed. */
};

struct shard;

/* `resident_bytes` counts the memory of queued messages, for all the node's shards. */
struct shard *shard_new(size_t *resident_bytes);
void shard_free(struct shard *shard);
struct machine *shard_machine(struct shard *shard);

/* The shard has created every queue of its own up to this id. */
uint64_t shard_newest_queue(const struct shard *shard);
bool shard_has_queue(const struct shard *shard, uint64_t id);

/* Its queues follow the policies of this version of the catalog, or of a later one. */
uint64_t shard_policy_version(const struct shard *shard);
/* Whether it has the queue, with settings that differ from these. */
bool shard_needs_amending(struct shard *shard, const Pb__QueueSettings *new);
/* Some queue has yet to meet new length limits. */
bool shard_is_adjusting(const struct shard *shard);

struct queue_counts {
    uint64_t ready, waiting, unacked, consumers; /* Those that wait do so for a retry. */
    uint64_t ready_bytes;
    uint64_t first_consumer; /* The oldest, or 0. */
};

/* Zeros for a queue that the shard does not have. */
struct queue_counts shard_count(struct shard *shard, uint64_t id);
/* Appends the ids of all queues to an stb_ds array. */
void shard_list_queues(const struct shard *shard, uint64_t **ids);
/* Moves the ids of the queues deleted since the last call to an stb_ds array. */
void shard_take_deleted(struct shard *shard, uint64_t **ids);

/* When the log next needs an entry, to expire or release something; 0 for never. */
uint64_t shard_deadline_ms(const struct shard *shard);

uint64_t shard_first_letter(const struct shard *shard);
/* nullptr past the last one. */
const struct letter *shard_letter(const struct shard *shard, uint64_t number);
const Pb__QueueSettings *shard_letter_source(struct shard *shard, const struct letter *letter);
/* False while it is being read from the store. */
bool shard_letter_message(struct shard *shard, const struct letter *letter, struct bytes *out);

/* Call now and then: lets a page that was not found be looked for again. */
void shard_retry_reads(struct shard *shard);
