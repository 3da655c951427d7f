/* broker/ctl/perf/audit.h: keeps the books of which messages were sent and which have arrived.
 * Its memory follows the messages that are under way, and not the length of the run. */
#pragma once
#include "broker/ctl/perf/body.h"
#include "broker/ctl/perf/plan.h"

struct audit {
    const struct plan *plan;
    struct account *accounts; /* One for each producer. */
    uint64_t *expected;       /* For each sequence, the least number that would be in order. */
    uint64_t sent, arrived;
    uint64_t owed;     /* Deliveries yet to come. */
    uint64_t repeated; /* Second copies that a redelivery or a second publish explains. */
    uint64_t duplicated, damaged, reordered;
};

struct audit audit_new(const struct plan *plan);
void audit_free(struct audit *audit);

static inline uint32_t audit_queue_of(const struct plan *plan, const struct stamp *stamp)
{
    return plan->queues == 1 ? 0 : (uint32_t)((stamp->number + stamp->producer) % plan->queues);
}

static inline uint8_t audit_priority_of(const struct plan *plan, const struct stamp *stamp)
{
    return plan->priorities ? (uint8_t)(stamp->number / plan->queues % plan->priorities) : 0;
}

/* The producer's next message is on its way. */
void audit_sent(struct audit *audit, uint32_t producer);
/* A message is being sent again, so it may arrive twice and late. */
void audit_resent(struct audit *audit, const struct stamp *stamp);
/* The broker did not confirm this message, so it need not arrive. */
void audit_excuse(struct audit *audit, const struct stamp *stamp);
/* Books a delivery, of a damaged message if `stamp` is null. Returns whether it was a new one. */
bool audit_arrived(struct audit *audit, uint32_t subscription, const struct stamp *stamp,
                   bool is_redelivery);
