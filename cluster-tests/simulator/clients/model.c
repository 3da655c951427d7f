#include "cluster-tests/simulator/clients/model.h"

#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/report.h"
#include "proto/containers.h"

#define CHECK_COPY(condition, copy, promise, what)                                                 \
    CHECK(condition, promise ": m%u in %s " what, (copy)->message->id, (copy)->queue->name)

static struct model_message **messages;
static uint64_t steps;

uint64_t model_step(void)
{
    return ++steps;
}

struct model_message *model_message_new(struct model_queue *q, uint32_t size, uint8_t priority)
{
    struct model_message *m = NEW(struct model_message);
    *m = (struct model_message){
        (uint32_t)arrlenu(messages), MAX(size, sizeof m->id), priority,
        .copies = {{m, .queue = q}, {m, .queue = q->twin}, {m, .queue = q->dead_letters}}};
    arrput(messages, m);
    return m;
}

struct bytes model_body(const struct model_message *m)
{
    static struct writer body;
    body.len = 0;
    write_u32(&body, m->id);
    for (uint64_t word = XXH3_64bits(&m->id, sizeof m->id); body.len < m->size; word++)
        write_u64(&body, word);
    return (struct bytes){body.data, m->size};
}

void model_confirm(struct model_message *m)
{
    m->copies[IN_TARGET].owed = true;
    m->copies[IN_TWIN].owed = m->copies[IN_TWIN].queue != nullptr;
}

void model_refuse(struct model_message *m)
{
    const struct copy *copy = &m->copies[IN_TARGET];
    CHECK_COPY(copy->queue->kind->refuses, copy, "promise 2", "was nacked");
    CHECK_COPY(!copy->owed, copy, "model", "was nacked, yet delivered");
    m->refused = true;
    tally(TALLY_REFUSALS);
}

static struct copy *copy_in(struct model_message *m, const struct model_queue *q)
{
    for (struct copy *copy = m->copies; copy < m->copies + COPY_PLACES; copy++)
        if (copy->queue == q)
            return copy;
    return nullptr;
}

static bool has_verdict(const struct copy *copy, enum verdict verdict)
{
    ARRAY_FOREACH (s, copy->sightings)
        if ((*s)->verdict == verdict)
            return true;
    return false;
}

static bool is_final(const struct sighting *s)
{
    return s->held_until == UINT64_MAX;
}

void model_subscribe(struct model_queue *q)
{
    ARRAY_FOREACH (m, messages) {
        struct copy *copy = copy_in(*m, q);
        if (copy && copy->owed && !copy->sightings && !copy->overdue) {
            copy->overdue = true;
            q->overdue[(*m)->priority]++;
        }
    }
}

static void check_order(struct copy *copy)
{
    const struct model_message *m = copy->message;
    struct model_queue *q = copy->queue;
    if (m->previous)
        CHECK(copy_in(m->previous, q)->sightings, "promise 1 or 2: m%u in %s came without m%u",
              m->id, q->name, m->previous->id);
    q->overdue[m->priority] -= copy->overdue;
    for (size_t higher = m->priority + 1; higher < PRIORITIES; higher++)
        CHECK_COPY(q->overdue[higher] == 0, copy, "model", "overtook a higher priority");
}

static void check_death(const struct model_message *m)
{
    const struct copy *source = &m->copies[IN_TARGET];
    CHECK_COPY(source->queue->kind->sheds || has_verdict(source, REJECTED), source, "model",
               "was dead-lettered for no reason");
    ARRAY_FOREACH (s, source->sightings)
        CHECK_COPY(!is_final(*s) || (*s)->verdict != ACKED, source, "promise 3",
                   "was both acked and dead-lettered");
}

static void take_first_sighting(struct copy *copy)
{
    struct model_message *m = copy->message;
    copy->owed = true;
    if (copy == &m->copies[IN_DEAD_LETTERS]) {
        check_death(m);
        tally(TALLY_DEAD_LETTERS);
        return;
    }
    if (copy->queue->kind->ordered && !copy->queue->may_overtake)
        check_order(copy);
    for (struct model_message *other = m->next_in_batch; other && other != m;
         other = other->next_in_batch)
        copy_in(other, copy->queue)->owed = true;
}

struct sighting *model_deliver(struct model_queue *q, uint32_t connection, uint64_t asked,
                               struct bytes body, bool redelivered)
{
    uint32_t id = body.len >= sizeof id ? load_be32(body.ptr) : UINT32_MAX;
    CHECK(id < arrlenu(messages) && bytes_equal(body, model_body(messages[id])),
          "%s delivered a body that nobody published", q->name);
    struct copy *copy = copy_in(messages[id], q);
    CHECK(copy, "m%u came out of %s, where it was not sent", id, q->name);
    trace("c%u gets m%u from %s%s", connection, id, q->name, redelivered ? " again" : "");
    tally(redelivered ? TALLY_REDELIVERIES : TALLY_DELIVERIES);

    CHECK_COPY(copy->message->sent, copy, "model", "was never committed, yet delivered");
    CHECK_COPY(!copy->message->refused, copy, "model", "was nacked, yet delivered");
    CHECK_COPY(redelivered || !copy->seen_fresh, copy, "promise 2", "came twice as a new message");
    copy->seen_fresh |= !redelivered;
    ARRAY_FOREACH (earlier, copy->sightings) {
        CHECK_COPY((*earlier)->connection != connection || (*earlier)->verdict == REQUEUED ||
                       excuses_cover_timeouts(),
                   copy, "promise 3", "came again to a channel that had not given it back");
        CHECK_COPY(!is_final(*earlier) || (*earlier)->proven > asked, copy, "promise 3",
                   "came back after it was settled for good");
    }
    if (!copy->sightings)
        take_first_sighting(copy);

    struct sighting *s = NEW(struct sighting);
    *s = (struct sighting){copy, connection, .received = model_step()};
    arrput(copy->sightings, s);
    return s;
}

void model_settle(struct sighting *s, enum verdict verdict)
{
    static const char *const WORDS[] = {
        [REQUEUED] = "requeues", [ACKED] = "acks", [REJECTED] = "rejects"};
    trace("c%u %s m%u", s->connection, WORDS[verdict], s->copy->message->id);
    s->verdict = verdict;
    s->settled = model_step();
}

bool model_prove(struct sighting *s, uint64_t asked)
{
    if (excuses_cover_timeouts())
        return true;
    if (s->received > asked)
        return false;
    struct copy *copy = s->copy;
    bool settled = s->verdict != UNSETTLED && s->settled < asked;
    s->held_until = !settled ? asked : s->verdict == REQUEUED ? s->settled : UINT64_MAX;
    s->proven = model_step();
    ARRAY_FOREACH (each, copy->sightings) {
        const struct sighting *other = *each;
        CHECK(other == s || other->held_until < s->received || s->held_until < other->received,
              "promise 3: m%u in %s was with both c%u and c%u", copy->message->id,
              copy->queue->name, other->connection, s->connection);
    }

    struct copy *letter = &copy->message->copies[IN_DEAD_LETTERS];
    if (is_final(s) && copy != letter && letter->sightings)
        check_death(copy->message);
    return settled;
}

static bool has_left(const struct copy *copy)
{
    const struct copy *letter = &copy->message->copies[IN_DEAD_LETTERS];
    bool rejected_for_good = !copy->queue->dead_letters && has_verdict(copy, REJECTED);
    return has_verdict(copy, ACKED) || rejected_for_good || (copy != letter && letter->owed);
}

const struct copy *model_outstanding(size_t *count)
{
    const struct copy *first = nullptr;
    *count = 0;
    ARRAY_FOREACH (m, messages)
        for (const struct copy *copy = (*m)->copies; copy < (*m)->copies + COPY_PLACES; copy++)
            if (copy->owed && !has_left(copy)) {
                ++*count;
                first = first || copy->queue->may_lose ? first : copy;
            }
    return first;
}
