/* Dead letters, as the shards at both ends see them. The source numbers them and logs their
 * targets before any is sent, so whoever leads it sends the same ones in the same order, and a
 * target needs only the highest number from each source to drop repeats. */
#include "broker/queue/queue.h"

void letters_post(struct shard *shard)
{
    while (arrlenu(shard->letters) < MAX_LETTERS && heap_first(&shard->dying)) {
        struct queue *q = CONTAINER_OF(heap_first(&shard->dying), struct queue, dying);
        struct place p = queue_first(q, SLOT_DYING);
        place_set_state(p, SLOT_HELD);
        queue_touch(q);
        arrput(shard->letters, ((struct letter){.lane = p.block->lane->id,
                                                .offset = place_offset(p),
                                                .time_ms = shard_now_ms(shard),
                                                .reason = place_slot(p)->reason}));
        if (q->totals.counts[SLOT_DYING] == 0)
            heap_remove(&shard->dying, &q->dying);
    }
}

uint64_t shard_first_letter(const struct shard *shard)
{
    return shard->first_letter;
}

static struct letter *find_letter(const struct shard *shard, uint64_t number)
{
    uint64_t position = number - shard->first_letter;
    return position < arrlenu(shard->letters) ? &shard->letters[position] : nullptr;
}

const struct letter *shard_letter(const struct shard *shard, uint64_t number)
{
    return find_letter(shard, number);
}

static struct queue *letter_queue(struct shard *shard, const struct letter *letter)
{
    return queue_find(shard, lane_queue_id(letter->lane));
}

const Pb__QueueSettings *shard_letter_source(struct shard *shard, const struct letter *letter)
{
    return &letter_queue(shard, letter)->settings;
}

static struct place letter_place(struct queue *q, const struct letter *letter)
{
    return lane_find(q->lanes[lane_priority(letter->lane)], letter->offset);
}

bool shard_letter_message(struct shard *shard, const struct letter *letter, struct bytes *out)
{
    return feed_message(shard, letter_place(letter_queue(shard, letter), letter), false, out);
}

void letters_route(struct shard *shard, uint64_t number, struct bytes targets)
{
    struct letter *letter = find_letter(shard, number);
    if (!letter || letter->routed)
        return;
    letter->routed = true;
    for (struct reader r = {.rest = targets}; r.rest.len > 0;)
        arrput(letter->targets, read_u64(&r));
}

void letters_finish(struct shard *shard, uint64_t before)
{
    size_t count = before - shard->first_letter;
    if (before <= shard->first_letter || count > arrlenu(shard->letters))
        return;
    for (struct letter *letter = shard->letters; letter < shard->letters + count; letter++) {
        struct queue *q = letter_queue(shard, letter);
        queue_touch(q);
        place_set_state(letter_place(q, letter), SLOT_GONE);
        queue_reap(q);
        arrfree(letter->targets);
    }
    arrdeln(shard->letters, 0, count);
    shard->first_letter = before;
    letters_post(shard);
}

bool letters_receive(struct shard *shard, uint32_t source_shard, uint64_t number)
{
    while (arrlenu(shard->letters_received) <= source_shard)
        arrput(shard->letters_received, 0);
    if (number < shard->letters_received[source_shard])
        return false;
    shard->letters_received[source_shard] = number + 1;
    return true;
}
