#include "broker/queue/lookahead.h"

enum { MANY_QUEUES = 256, DISTANCE = 4, CACHE_LINE_BYTES = 64 };

static void prefetch(const void *item, size_t size)
{
    for (size_t at = 0; item && at < size; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)item + at);
}

void lookahead_step(struct lookahead *l, const struct shard *shard)
{
    if (l->reader.rest.len == 0)
        return;
    if (l->reader.rest.ptr[0] != OP_PUBLISH) {
        uint64_t consumer = op_read(&l->reader).subject;
        prefetch(id_cache_find(&shard->consumer_cache, consumer), sizeof(struct consumer));
        return;
    }
    /* The queue before has come by now, and says where its parts are. */
    const struct queue *q = id_cache_find(&shard->queue_cache, l->queue);
    if (q) {
        __builtin_prefetch(q->lanes);
        __builtin_prefetch(q->takers.nodes);
        prefetch(q->first_subscriber, sizeof(struct consumer));
    }
    struct publish publish;
    publish_read(&l->reader, &publish);
    l->queue = publish.targets.len > 0 ? load_be64(publish.targets.ptr) : 0;
    prefetch(id_cache_find(&shard->queue_cache, l->queue), sizeof(struct queue));
}

struct lookahead lookahead_begin(const struct shard *shard, struct bytes operations)
{
    struct lookahead l = {};
    if (HASH_COUNT(shard->queues) < MANY_QUEUES)
        return l;
    l.reader.rest = operations;
    for (int i = 0; i < DISTANCE; i++)
        lookahead_step(&l, shard);
    return l;
}
