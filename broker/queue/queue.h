/* broker/queue/queue.h: the inside of a shard, shared by the files of this folder. */
#pragma once
#include "broker/ledger.h"
#include "broker/queue/dedup.h"
#include "broker/queue/id_cache.h"
#include "broker/queue/lane.h"
#include "broker/queue/page_cache.h"
#include "broker/queue/shard.h"

enum shard_record { RECORD_SHARD = 1, RECORD_QUEUE = 2, RECORD_DEDUP = 3 };

struct consumer {
    uint64_t id;
    uint32_t node;
    struct queue *queue;
    int32_t priority;
    bool exclusive;
    bool subscribed; /* Otherwise cancelled, or a get: it lives while it holds something. */
    uint64_t timeout_ms;
    bool has_queue_timeout; /* It asked for none of its own. */
    uint64_t credit, next_number;
    /* What is given in advance may come back, and would then reach another consumer out of order.
     * So it counts only for a sole consumer, and one that joins yields until that is settled. */
    uint64_t advance;
    uint32_t yields;        /* For at most so many more periods of YIELD_MS. */
    uint64_t purged_before; /* Earlier deliveries that come back unseen were purged meanwhile. */
    uint64_t announced_by;  /* Its link must have this event before any delivery. */
    struct ledger held;     /* By delivery number: the lane, the offset, and when. */
    struct heap_node turn;  /* In the queue's `takers` while it has credit. */
    struct timer timer;
    struct stream_reader *reader; /* Set in a stream, where it has no credit and holds nothing. */
    TAILQ_ENTRY(consumer) queue_entry;
    UT_hash_handle hh;

    /* Not replicated. */
    uint64_t fed;
    bool paused, in_feed;
    TAILQ_ENTRY(consumer) feed_entry;
};

/* Where a stream's named reader goes on. */
struct stream_position {
    struct bytes name;
    uint64_t offset;
};

struct queue {
    Pb__QueueSettings settings;
    struct shard *shard;
    struct lane **lanes; /* By priority, made when first used. */
    uint32_t top_ready;  /* No higher lane has a ready message. */
    struct totals totals;
    struct dedup dedup;

    TAILQ_HEAD(, consumer) consumers; /* Oldest first. */
    uint32_t subscriber_count;
    struct consumer *first_subscriber;
    struct heap takers; /* By priority, then by who has waited longest. */
    uint64_t next_turn;

    struct stream_position *positions;
    bool has_idle_readers; /* Not replicated: some have been fed all that there is. */

    struct timer timer; /* x-expires, or a stream's x-max-age. */
    struct heap_node dying, adjusting;
    bool deleted; /* It remains only until its dead letters have left. */
    bool dirty, saved;
    TAILQ_ENTRY(queue) dirty_entry;
    UT_hash_handle hh;
};

struct page_request {
    uint64_t lane, offset;
    bool in_advance; /* Nobody waits for it yet. */
    bool missed;
};

struct shard {
    struct machine machine;
    struct paging paging;
    struct queue *queues;
    struct consumer *consumers;
    uint64_t newest_queue, policy_version;

    struct heap timers;
    /* Of queues that dead-letter. These wait for room among the letters, which keeps those in
     * the order of their deadlines. */
    struct heap letter_timers;
    uint32_t timer_budget; /* Left for the entry being applied. */
    struct heap adjusting; /* Queues that have yet to meet new length limits, by id. */

    struct letter *letters;
    uint64_t first_letter;
    struct heap dying; /* Queues with messages in SLOT_DYING, by id. */
    uint64_t *letters_received;

    /* Not replicated. */
    struct id_cache queue_cache, consumer_cache;
    TAILQ_HEAD(, queue) dirty;
    size_t amendments; /* Queues made or amended since they were last saved. */
    struct record_key *stale_records;
    uint64_t *deleted;
    TAILQ_HEAD(, consumer) feeds[MAX_NODES + 1]; /* Consumers with deliveries to hand over. */
    struct page_request *reads;
    struct page_cache replayed;
};

static inline uint64_t shard_now_ms(const struct shard *shard)
{
    return shard->machine.time_ms;
}

/* Every change to a queue or its consumers goes through here, for the next checkpoint. */
static inline void queue_touch(struct queue *q)
{
    if (!q->dirty) {
        q->dirty = true;
        TAILQ_INSERT_TAIL(&q->shard->dirty, q, dirty_entry);
    }
}

static inline struct heap *queue_lane_timers(const struct queue *q)
{
    return q->settings.dead_letters ? &q->shard->letter_timers : &q->shard->timers;
}

/* queue.c */
ProtobufCBinaryData settings_copy_text(ProtobufCBinaryData text);
struct queue *queue_new(struct shard *shard, const Pb__QueueSettings *settings);
struct queue *queue_find(struct shard *shard, uint64_t id);
/* As queue_find, but overlooks a deleted queue. */
struct queue *queue_find_live(struct shard *shard, uint64_t id);
/* Tells its consumers, and drops all but its dead letters. May free it. */
void queue_delete(struct queue *q);
/* Frees it if it is deleted and has no dead letters left. */
void queue_reap(struct queue *q);
void queue_free(struct queue *q);
struct lane *queue_lane(struct queue *q, uint32_t priority);
/* False if the queue refuses it. */
bool queue_publish(struct queue *q, const struct publish *publish, struct buffer *buffer);
/* The lowest message in a state, of the highest priority that has one. There must be one. */
struct place queue_first(struct queue *q, enum slot_state state);
/* The next message to deliver, expiring any that are overdue on the way. */
bool queue_peek(struct queue *q, struct place *out);
/* Delivers what can be delivered, and restores the length limits. */
void queue_advance(struct queue *q);
/* The same, but drops or lets in at most `steps` messages. Returns the steps left. */
uint64_t queue_advance_within(struct queue *q, uint64_t steps);
/* Takes back a message that a client has had. */
void queue_take_back(struct queue *q, struct place p, enum settlement how);
void queue_make_ready(struct queue *q, struct place p);
void queue_kill(struct queue *q, struct place p, enum death reason);
void queue_purge(struct queue *q);
/* Restarts the x-expires period, which runs while there is no subscriber. */
void queue_mark_used(struct queue *q);

/* consumer.c */
struct consumer *consumer_new(struct queue *q, uint64_t id, uint32_t node);
struct consumer *consumer_find(struct shard *shard, uint64_t id);
void consumer_free(struct consumer *c);
/* Frees it, and drops the messages that it holds. */
void consumer_drop(struct consumer *c);
void consumer_subscribe(struct consumer *c, int32_t priority, uint64_t turn);
void consumer_set_credit(struct consumer *c, uint64_t credit, uint64_t advance);
/* Keeps it waiting for one of `periods` more, if the first consumer holds messages in advance. */
void consumer_yield(struct consumer *c, uint32_t periods);
/* Takes all its credit away, and delivers nothing to others yet. */
void consumer_suspend(struct consumer *c);
void consumer_give(struct consumer *c, struct place p);
void consumer_settle(struct consumer *c, uint64_t first, uint64_t last, enum settlement how);
void consumer_recall(struct consumer *c, uint64_t from);
/* These may delete an auto-delete queue, and then return true. */
bool consumer_cancel(struct consumer *c);
bool consumer_release(struct consumer *c, uint64_t seen_before);

/* amend.c */
/* Messages that it already has keep their expiry. */
void queue_amend(struct queue *q, const Pb__QueueSettings *new);
/* Brings queues within their new limits, as far as the entry's budget goes. */
void amendments_run(struct shard *shard);

/* timers.c */
void timers_run(struct shard *shard);

/* letters.c */
void letters_post(struct shard *shard);
void letters_route(struct shard *shard, uint64_t number, struct bytes targets);
void letters_finish(struct shard *shard, uint64_t before);
/* False for a dead letter that this shard has already taken. */
bool letters_receive(struct shard *shard, uint32_t source_shard, uint64_t number);

/* feed.c */
void feed_mark(struct consumer *c);
void feed_unmark(struct consumer *c);
void feed_deliveries(struct machine *m, uint32_t node, uint64_t next_event, struct sink *sink);
void feed_want(struct machine *m, uint64_t consumer, uint64_t from);
void feed_pause(struct machine *m, uint64_t consumer);
/* Hands over one delivery, and counts it or pauses the consumer. */
enum sink_result feed_deliver(struct consumer *c, struct sink *sink,
                              const struct delivery *delivery);
/* False if the message is not in memory; it is then on its way. */
bool feed_message(struct shard *shard, struct place p, bool read_ahead, struct bytes *out);

/* shard_state.c */
void shard_save(struct machine *m, struct checkpoint *cp);
size_t shard_save_ahead(struct machine *m, struct checkpoint *cp);
void shard_reload(struct machine *m);
void shard_clear(struct shard *shard);
