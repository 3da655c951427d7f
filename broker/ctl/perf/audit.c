#include "broker/ctl/perf/audit.h"

#include "proto/containers.h"

enum { WORD_BITS = 64 };

/* A bit for each copy of each message. */
struct word {
    uint64_t arrived, excused;
};

struct range {
    uint64_t first, last;
};

struct account {
    uint64_t sent;
    uint64_t dropped_words; /* Those before `words`. All of theirs have arrived. */
    struct word *words;
    struct range *resent;
    uint64_t redelivered_below; /* The first copy of one below this may come after its second. */
};

static uint64_t lanes_of(const struct plan *plan)
{
    return MAX(plan->priorities, 1);
}

struct audit audit_new(const struct plan *plan)
{
    size_t sequences = plan->subscriptions * plan->producers * lanes_of(plan);
    return (struct audit){.plan = plan,
                          .accounts = must_calloc(plan->producers, sizeof(struct account)),
                          .expected = must_calloc(sequences, sizeof(uint64_t))};
}

void audit_free(struct audit *audit)
{
    for (uint64_t i = 0; i < audit->plan->producers; i++) {
        arrfree(audit->accounts[i].words);
        arrfree(audit->accounts[i].resent);
    }
    free(audit->accounts);
    free(audit->expected);
}

/* Drops complete words only when the array is full, so that each is moved a few times at most. */
static void add_word(struct account *account)
{
    size_t len = arrlenu(account->words), complete = 0;
    if (len == arrcap(account->words))
        while (complete < len && account->words[complete].arrived == UINT64_MAX)
            complete++;
    if (complete > len / 2) {
        arrdeln(account->words, 0, complete);
        account->dropped_words += complete;
    }
    arrput(account->words, (struct word){});
}

/* nullptr if it has been dropped. */
static struct word *word_of(struct account *account, uint64_t bit)
{
    uint64_t index = bit / WORD_BITS;
    while (index >= account->dropped_words + arrlenu(account->words))
        add_word(account);
    return index < account->dropped_words ? nullptr
                                          : &account->words[index - account->dropped_words];
}

void audit_sent(struct audit *audit, uint32_t producer)
{
    audit->accounts[producer].sent++;
    audit->sent++;
    audit->owed += audit->plan->copies;
}

void audit_resent(struct audit *audit, const struct stamp *stamp)
{
    struct account *account = &audit->accounts[stamp->producer];
    struct range *latest = arrlenu(account->resent) ? &arrlast(account->resent) : nullptr;
    if (latest && stamp->number >= latest->first && stamp->number <= latest->last + 1)
        latest->last = MAX(latest->last, stamp->number);
    else
        arrput(account->resent, ((struct range){stamp->number, stamp->number}));
}

static bool was_resent(const struct account *account, uint64_t number)
{
    for (size_t i = arrlenu(account->resent); i-- > 0;)
        if (number >= account->resent[i].first && number <= account->resent[i].last)
            return true;
    return false;
}

void audit_excuse(struct audit *audit, const struct stamp *stamp)
{
    uint64_t copies = audit->plan->copies;
    for (uint64_t bit = stamp->number * copies; bit < (stamp->number + 1) * copies; bit++) {
        struct word *word = word_of(&audit->accounts[stamp->producer], bit);
        uint64_t mask = UINT64_C(1) << bit % WORD_BITS;
        if (word && !((word->arrived | word->excused) & mask)) {
            word->excused |= mask;
            audit->owed--;
        }
    }
}

static uint32_t copy_of(const struct plan *plan, uint32_t subscription, uint32_t queue)
{
    if (plan->routing == ROUTING_FANOUT)
        return plan->stream ? subscription : queue;
    return plan->stream ? subscription / (uint32_t)plan->queues : 0;
}

/* Whether it follows all that its subscription has had from its producer at its priority. */
static bool is_in_order(struct audit *audit, uint32_t subscription, const struct stamp *stamp)
{
    const struct plan *plan = audit->plan;
    uint64_t *expected =
        &audit->expected[(subscription * plan->producers + stamp->producer) * lanes_of(plan) +
                         audit_priority_of(plan, stamp)];
    if (stamp->number < *expected)
        return plan->dead_letter || plan->delay_ms; /* Which promise no order. */
    *expected = stamp->number + 1;
    return true;
}

bool audit_arrived(struct audit *audit, uint32_t subscription, const struct stamp *stamp,
                   bool is_redelivery)
{
    const struct plan *plan = audit->plan;
    uint32_t queue = subscription % (uint32_t)plan->queues;
    if (!stamp || stamp->producer >= plan->producers ||
        stamp->number >= audit->accounts[stamp->producer].sent ||
        (plan->routing != ROUTING_FANOUT && audit_queue_of(plan, stamp) != queue)) {
        audit->damaged++;
        return false;
    }
    struct account *account = &audit->accounts[stamp->producer];
    if (is_redelivery)
        account->redelivered_below = MAX(account->redelivered_below, stamp->number + 1);
    uint64_t bit = stamp->number * plan->copies + copy_of(plan, subscription, queue);
    uint64_t mask = UINT64_C(1) << bit % WORD_BITS;
    struct word *word = word_of(account, bit);
    if (!word || word->arrived & mask) {
        bool is_explained =
            stamp->number < account->redelivered_below || was_resent(account, stamp->number);
        audit->repeated += is_explained;
        audit->duplicated += !is_explained;
        return false;
    }
    word->arrived |= mask;
    audit->arrived++;
    audit->owed -= !(word->excused & mask);
    audit->reordered += !is_in_order(audit, subscription, stamp) && !is_redelivery &&
                        !was_resent(account, stamp->number);
    return true;
}
