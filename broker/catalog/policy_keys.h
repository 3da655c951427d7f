/* broker/catalog/policy_keys.h: the keys of a policy's definition, and what each may be. */
#pragma once
#include "broker/catalog/arguments.h"

/* What a policy can apply to. */
enum policy_target {
    TARGET_CLASSIC = 1,
    TARGET_QUORUM = 2,
    TARGET_STREAM = 4,
    TARGET_UNTYPED = 8, /* A queue that names no type counts as classic, but takes any key. */
    TARGET_EXCHANGE = 16,
};

/* Which counts when a queue has a key from its policy and also the argument. For a stream it is
 * always the policy. */
enum precedence {
    NO_EFFECT, /* On a queue. */
    LOWER_WINS,
    ARGUMENT_WINS,
    POLICY_WINS,
    POLICY_WINS_IF_QUORUM,
};

struct policy_key {
    const char *name;
    const char *argument; /* The one that it stands for. */
    enum precedence precedence;
    unsigned not_for; /* RabbitMQ withholds the whole policy from queues of these types. */
    bool for_operators;
    const char *choices; /* For a word. */
    int64_t min, max;    /* For an integer. */
};

/* nullptr if there is no such key. */
const struct policy_key *policy_key(struct bytes name);
/* What a policy that policy_check has passed applies to, as a set of enum policy_target. */
unsigned policy_targets(const Pb__PolicyDefinition *policy);
/* Checks all but the pattern. Refuses with 406. */
enum status policy_check(const Pb__PolicyDefinition *policy, bool is_operators,
                         struct amqp_error *err);
