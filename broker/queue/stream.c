/* The replicated side of a stream: appending, retention, seeking, and the positions of names. */
#include "broker/queue/stream.h"

/* Messages expire in whole steps, or a busy stream would need an entry every millisecond. */
enum { AGE_STEP_MS = 1000 };

uint64_t stream_head(const struct lane *lane)
{
    return lane->tail - lane->counts[SLOT_READY];
}

static uint64_t arrival_ms(struct lane *lane, uint64_t offset)
{
    return place_slot(lane_find(lane, offset))->due_ms;
}

/* A restored message keeps its time, as far as that leaves the times in order. */
static uint64_t arrival_of(struct queue *q, const struct publish_traits *traits)
{
    struct lane *lane = queue_lane(q, 0);
    if (!(traits->flags & PUBLISH_RESTORED) || traits->past.due_ms == 0)
        return shard_now_ms(q->shard);
    uint64_t newest_ms = lane->counts[SLOT_READY] > 0 ? arrival_ms(lane, lane->tail - 1) : 0;
    return MIN(MAX(traits->past.due_ms, newest_ms), shard_now_ms(q->shard));
}

void stream_append(struct queue *q, const struct publish *publish, struct buffer *buffer)
{
    /* Its size is that of the whole message, so that retention also bounds empty bodies. */
    struct slot slot = {.due_ms = arrival_of(q, &publish->traits),
                        .size = (uint32_t)publish->message.len,
                        .state = SLOT_READY};
    lane_append(queue_lane(q, 0), slot, (struct span){buffer, publish->message});
    if (!q->has_idle_readers)
        return;
    q->has_idle_readers = false;
    struct consumer *c;
    TAILQ_FOREACH (c, &q->consumers, queue_entry)
        feed_mark(c);
}

static uint64_t trim_by_age(struct queue *q, struct lane *lane, uint64_t steps)
{
    uint64_t due_ms = 0;
    for (; lane->counts[SLOT_READY] > 0; steps--, due_ms = 0) {
        due_ms = arrival_ms(lane, stream_head(lane)) + q->settings.max_age_ms + AGE_STEP_MS;
        due_ms -= due_ms % AGE_STEP_MS;
        if (due_ms > shard_now_ms(q->shard) || steps == 0)
            break;
        place_set_state(lane_find(lane, stream_head(lane)), SLOT_GONE);
    }
    timer_set(&q->shard->timers, &q->timer, due_ms);
    return steps;
}

uint64_t stream_trim(struct queue *q, uint64_t steps)
{
    struct lane *lane = queue_lane(q, 0);
    /* The newest stays however large it is, or nobody could ever read it. */
    for (; q->totals.ready_bytes > (uint64_t)q->settings.max_bytes &&
           lane->counts[SLOT_READY] > 1 && steps > 0;
         steps--)
        place_set_state(lane_find(lane, stream_head(lane)), SLOT_GONE);
    /* A timer that is set is due no later than the oldest message. */
    return q->settings.max_age_ms && !timer_due_ms(&q->timer) ? trim_by_age(q, lane, steps) : steps;
}

/* Arrival times never go back, so this reads the slots of a logarithmic number of blocks. */
static uint64_t first_since(struct lane *lane, uint64_t time_ms)
{
    uint64_t low = stream_head(lane), high = lane->tail;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (arrival_ms(lane, middle) < time_ms)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint64_t stream_seek(struct queue *q, const Pb__StreamRequest *request)
{
    struct lane *lane = queue_lane(q, 0);
    uint64_t now_ms = shard_now_ms(q->shard);
    switch (request->start) {
    case PB__STREAM_REQUEST__START__OFFSET:
        return MIN(MAX(request->value, stream_head(lane)), lane->tail);
    case PB__STREAM_REQUEST__START__LAST:
        return lane->tail - (lane->counts[SLOT_READY] > 0);
    case PB__STREAM_REQUEST__START__TIME:
        return first_since(lane, request->value);
    case PB__STREAM_REQUEST__START__AGE:
        return first_since(lane, now_ms - MIN(request->value, now_ms));
    default:
        return lane->tail;
    }
}

uint32_t stream_position(struct queue *q, struct bytes name, uint64_t start)
{
    for (uint32_t i = 0; i < arrlenu(q->positions); i++)
        if (bytes_equal(q->positions[i].name, name))
            return i + 1;
    if (arrlenu(q->positions) == MAX_STREAM_POSITIONS)
        return 0;
    arrput(q->positions, ((struct stream_position){bytes_copy(name), start}));
    return (uint32_t)arrlenu(q->positions);
}

void stream_store_position(struct queue *q, uint64_t position, uint64_t offset)
{
    if (position == 0 || position > arrlenu(q->positions))
        return;
    uint64_t *stored = &q->positions[position - 1].offset;
    *stored = MAX(*stored, MIN(offset, queue_lane(q, 0)->tail));
    queue_touch(q);
}

void stream_restore_position(struct queue *q, struct bytes name, uint64_t number)
{
    struct lane *lane = queue_lane(q, 0);
    queue_touch(q);
    if (name.len > 0)
        stream_position(q, name, lane->tail - MIN(number, lane->counts[SLOT_READY]));
    else if (lane->tail == 0 && number <= INT64_MAX / 2)
        lane_start_at(lane, number);
}

void stream_add_reader(struct consumer *c, Pb__StreamRequest *request, uint32_t position,
                       uint64_t start, bool stands_by)
{
    queue_lane(c->queue, 0);
    c->reader = NEW(struct stream_reader);
    /* One delivery goes unasked. If the window came before we had the reader, this brings it again.
     */
    *c->reader = (struct stream_reader){request, position, stands_by, start, .window.credit = 1};
    feed_mark(c);
}

static struct consumer *first_reader_of(const struct queue *q, uint32_t position)
{
    struct consumer *c;
    TAILQ_FOREACH (c, &q->consumers, queue_entry)
        if (c->subscribed && c->reader->position == position)
            return c;
    return nullptr;
}

bool stream_position_is_taken(const struct queue *q, uint32_t position)
{
    return position && first_reader_of(q, position);
}

void stream_hand_over(const struct consumer *c)
{
    uint32_t position = c->reader->position;
    struct consumer *next =
        position && !c->reader->stands_by ? first_reader_of(c->queue, position) : nullptr;
    if (!next)
        return;
    next->reader->stands_by = false;
    next->reader->start = c->queue->positions[position - 1].offset;
    feed_mark(next);
}
