#include "broker/catalog/policy_keys.h"

#include "broker/catalog/stream_arguments.h"

#include <inttypes.h>

enum {
    ONLY_CLASSIC = TARGET_QUORUM | TARGET_STREAM,
    ONLY_QUORUM = TARGET_CLASSIC | TARGET_STREAM,
    ONLY_STREAM = TARGET_CLASSIC | TARGET_QUORUM | TARGET_UNTYPED,
    ALL_QUEUES = ONLY_STREAM | TARGET_STREAM,
};

#define ALSO_ARGUMENT(name) name, "x-" name
#define COUNT .max = INT64_MAX
#define DURATION .min = 1, .max = MAX_DURATION_MS

static const struct policy_key KEYS[] = {
    {ALSO_ARGUMENT("message-ttl"), LOWER_WINS, TARGET_STREAM, true, .max = MAX_DURATION_MS},
    {ALSO_ARGUMENT("expires"), LOWER_WINS, TARGET_STREAM, true, DURATION},
    {ALSO_ARGUMENT("max-length"), LOWER_WINS, TARGET_STREAM, true, COUNT},
    {ALSO_ARGUMENT("max-length-bytes"), LOWER_WINS, 0, true, COUNT},
    {ALSO_ARGUMENT("overflow"), POLICY_WINS_IF_QUORUM, TARGET_STREAM, true, .choices = OVERFLOWS},
    {ALSO_ARGUMENT("dead-letter-exchange"), ARGUMENT_WINS, .not_for = TARGET_STREAM},
    {ALSO_ARGUMENT("dead-letter-routing-key"), ARGUMENT_WINS, .not_for = TARGET_STREAM},
    {ALSO_ARGUMENT("delivery-limit"), LOWER_WINS, ONLY_QUORUM, true, .min = INT64_MIN, COUNT},
    {ALSO_ARGUMENT("consumer-timeout"), LOWER_WINS, DURATION},
    {ALSO_ARGUMENT("delayed-retry-type"), ARGUMENT_WINS, ONLY_QUORUM, .choices = RETRY_TYPES},
    {ALSO_ARGUMENT("delayed-retry-min"), ARGUMENT_WINS, ONLY_QUORUM, DURATION},
    {ALSO_ARGUMENT("delayed-retry-max"), ARGUMENT_WINS, ONLY_QUORUM, DURATION},
    {ALSO_ARGUMENT("queue-leader-locator"), POLICY_WINS, .choices = LOCATORS},
    {ALSO_ARGUMENT("queue-master-locator"), POLICY_WINS, ONLY_CLASSIC, true, .choices = LOCATORS},
    {"target-group-size", "x-quorum-initial-group-size", ARGUMENT_WINS, ONLY_QUORUM, true, .min = 1,
     .max = INT32_MAX},
    {ALSO_ARGUMENT("max-age"), POLICY_WINS, .not_for = ONLY_STREAM},
    {ALSO_ARGUMENT("initial-cluster-size"), POLICY_WINS, ONLY_STREAM, .min = 1, .max = INT32_MAX},
    {.name = "alternate-exchange"},

    /* Every queue is replicated, pages its messages out, and dead-letters at least once. */
    {"dead-letter-strategy", .not_for = ONLY_QUORUM, .choices = "at-most-once, at-least-once"},
    {"max-in-memory-length", .not_for = ONLY_QUORUM, .for_operators = true, COUNT},
    {"max-in-memory-bytes", .not_for = ONLY_QUORUM, .for_operators = true, COUNT},
    {"queue-mode", .not_for = ONLY_CLASSIC, .choices = "default, lazy"},
    {"queue-version", .for_operators = true, .min = 1, .max = 2},

    {"stream-max-segment-size-bytes", .not_for = ONLY_STREAM, COUNT},
    {"stream-filter-size-bytes", .min = 16, .max = 255},
};

/* Those of RabbitMQ 3's mirrored queues, whose values do not matter. */
static const char MIRRORING_NAMES[] = "ha-mode, ha-params, ha-sync-mode, ha-sync-batch-size, "
                                      "ha-promote-on-shutdown, ha-promote-on-failure";
static const struct policy_key MIRRORING = {.not_for = ONLY_CLASSIC, .for_operators = true};

static const char APPLY_TO[] = "all, queues, classic_queues, quorum_queues, streams, exchanges";
static const unsigned APPLY_TO_TARGETS[] = {
    ALL_QUEUES | TARGET_EXCHANGE,
    ALL_QUEUES,
    TARGET_CLASSIC | TARGET_UNTYPED,
    TARGET_QUORUM,
    TARGET_STREAM,
    TARGET_EXCHANGE,
};

const struct policy_key *policy_key(struct bytes name)
{
    for (size_t i = 0; i < ARRAY_LEN(KEYS); i++)
        if (bytes_is(name, KEYS[i].name))
            return &KEYS[i];
    return find_choice(MIRRORING_NAMES, name) >= 0 ? &MIRRORING : nullptr;
}

unsigned policy_targets(const Pb__PolicyDefinition *policy)
{
    unsigned targets = APPLY_TO_TARGETS[find_choice(APPLY_TO, bytes_of_pb(policy->apply_to))];
    struct field field;
    for (struct bytes rest = bytes_of_pb(policy->definition); table_next(&rest, &field);)
        targets &= ~policy_key(field.name)->not_for;
    return targets;
}

#define refuse_value(err, field, format, ...)                                                      \
    amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'%.*s' must be " format ", and is %s",             \
                BYTES_FORMAT((field)->name), __VA_ARGS__, field_describe(field).text)

static enum status check_value(const struct policy_key *key, const struct field *field,
                               struct amqp_error *err)
{
    int64_t number;
    struct bytes text;
    if (key->max) {
        if (field_integer(field, &number) && number >= key->min && number <= key->max)
            return ST_OK;
        return refuse_value(err, field, "an integer from %" PRId64 " to %" PRId64, key->min,
                            key->max);
    }
    bool is_text = field_string(field, &text) && text.len <= UINT8_MAX;
    if (key->choices && (!is_text || find_choice(key->choices, text) < 0))
        return refuse_value(err, field, "one of %s", key->choices);
    if (bytes_is(field->name, "max-age") && (!is_text || !age_parse(text, &(uint64_t){})))
        return refuse_value(err, field, "%s", AGE_FORM);
    if (!is_text && key != &MIRRORING)
        return refuse_value(err, field, "a string of at most %d bytes", UINT8_MAX);
    return ST_OK;
}

static enum status check_key(const struct field *field, bool is_operators, struct amqp_error *err)
{
    const struct policy_key *key = policy_key(field->name);
    if (key && (key->for_operators || !is_operators))
        return check_value(key, field, err);
    const char *fault = key ? "is not allowed in an operator policy"
                        : bytes_has_prefix(field->name, BYTES_LITERAL("federation-"))
                            ? "is not supported: there is no federation"
                            : "is not a recognised policy setting";
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'%.*s' %s", BYTES_FORMAT(field->name),
                       fault);
}

enum status policy_check(const Pb__PolicyDefinition *policy, bool is_operators,
                         struct amqp_error *err)
{
    struct bytes definition = bytes_of_pb(policy->definition), type;
    struct field field;
    if (find_choice(APPLY_TO, bytes_of_pb(policy->apply_to)) < 0)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'apply-to' must be one of %s, and is '%.*s'", APPLY_TO,
                           BYTES_FORMAT(bytes_of_pb(policy->apply_to)));
    if (definition.len == 0)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "no policy provided: 'definition' must have a key");
    for (struct bytes rest = definition; table_next(&rest, &field);)
        if (check_key(&field, is_operators, err) != ST_OK)
            return ST_REFUSED;
    if (table_find(definition, "delayed-retry-type", &field) && field_string(&field, &type) &&
        !bytes_is(type, "disabled") && !table_find(definition, "delayed-retry-min", &field))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'delayed-retry-type' needs 'delayed-retry-min'");
    return ST_OK;
}
