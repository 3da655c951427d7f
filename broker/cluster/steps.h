/* broker/cluster/steps.h: what an operator can ask of the cluster, through any member.
 *
 * A step only records a wish in the roster, and the cluster then carries it out by itself. It looks
 * at the roster afresh each time that it is advanced, so it can be interrupted and repeated. */
#pragma once
#include "broker/cluster/cluster.h"

enum step_kind { STEP_ADD, STEP_REMOVE, STEP_DRAIN, STEP_RESUME, STEP_REBALANCE, STEP_RECOVER };

enum step_result {
    STEP_RECORDED,
    STEP_WAITING, /* Advance it again next turn; or give up, for the reason in `text`. */
    STEP_REFUSED,
    STEP_NO_SUCH_MEMBER,
};

struct step {
    enum step_kind kind;
    char name[256];         /* Of the member. STEP_ADD fills it in. */
    struct address address; /* For STEP_ADD. */
    char text[1024];        /* Why it waits or is refused; once it is recorded, any warning. */
    uint64_t began_ms, acted_ms;
};

enum step_result step_advance(struct cluster *c, struct step *step);
