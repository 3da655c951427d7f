#include "broker/admin/tallies.h"

enum { REPEAT_MS = 500, MAX_ROUNDS = 6 };

struct tallies {
    struct endpoint endpoint;
    struct context *ctx;
    struct cluster *cluster;
    uint64_t *ids;
    struct tally *results;
    size_t **awaited; /* By shard: places in `ids`. */
    size_t awaited_shards;
    uint64_t asked_ms;
    int rounds;
};

static void stop_awaiting(struct tallies *t, uint32_t shard)
{
    arrfree(t->awaited[shard]);
    t->awaited_shards--;
}

static void on_tally(struct endpoint *e, const Pb__Tally *answer)
{
    struct tallies *t = CONTAINER_OF(e, struct tallies, endpoint);
    uint64_t shard = answer->serial;
    if (shard >= arrlenu(t->awaited) || !t->awaited[shard] ||
        answer->n_queues != arrlenu(t->awaited[shard]))
        return;
    for (size_t i = 0; i < answer->n_queues; i++) {
        struct tally *result = &t->results[t->awaited[shard][i]];
        memcpy(result->counts, &answer->counts[TALLY_COUNTS * i], sizeof result->counts);
        result->is_known = true;
    }
    stop_awaiting(t, (uint32_t)shard);
}

static const struct endpoint_ops TALLIES_OPS = {.tally = on_tally};

static void ask_leaders(struct tallies *t)
{
    t->asked_ms = t->ctx->now_ms;
    for (uint32_t shard = 0; shard < arrlenu(t->awaited); shard++) {
        uint64_t *ids = nullptr;
        ARRAY_FOREACH (index, t->awaited[shard])
            arrput(ids, t->ids[*index]);
        Pb__Tally question = PB__TALLY__INIT;
        question.asker = t->endpoint.id;
        question.serial = shard;
        PB_SET_ARRAY(question, queues, ids);
        if (ids && (t->rounds == MAX_ROUNDS || !cluster_ask_tally(t->cluster, shard, &question)))
            stop_awaiting(t, shard);
        arrfree(ids);
    }
    t->rounds++;
}

struct tallies *tallies_ask(struct request *r, uint64_t *ids)
{
    struct tallies *t = NEW(struct tallies);
    *t = (struct tallies){.ctx = r->ctx, .cluster = r->cluster, .ids = ids};
    t->results = must_calloc(arrlenu(ids), sizeof *t->results);
    endpoint_add(r->ctx, &t->endpoint, &TALLIES_OPS);
    const struct catalog *catalog = cluster_catalog(r->cluster);
    const struct queue_info *q = nullptr;
    for (size_t i = 0; i < arrlenu(ids); i++) {
        /* Sorting asks for all in their order, and a step is much cheaper than a look-up. */
        q = catalog_next_queue(catalog, q);
        if (!q || q->settings.id != ids[i])
            q = catalog_queue_by_id(catalog, ids[i]);
        if (!q)
            continue;
        while (arrlenu(t->awaited) <= q->shard)
            arrput(t->awaited, nullptr);
        t->awaited_shards += t->awaited[q->shard] == nullptr;
        arrput(t->awaited[q->shard], i);
    }
    ask_leaders(t);
    return t;
}

void tallies_free(struct tallies *t)
{
    if (!t)
        return;
    endpoint_remove(t->ctx, &t->endpoint);
    ARRAY_FOREACH (places, t->awaited)
        arrfree(*places);
    arrfree(t->awaited);
    arrfree(t->ids);
    free(t->results);
    free(t);
}

bool tallies_have_come(struct tallies *t)
{
    if (t->awaited_shards > 0 && t->ctx->now_ms >= t->asked_ms + REPEAT_MS)
        ask_leaders(t);
    return t->awaited_shards == 0;
}

const struct tally *tallies_get(const struct tallies *t, size_t index)
{
    return &t->results[index];
}
