#include "broker/ctl/perf/plan.h"

#include "broker/ctl/form.h"
#include "broker/ctl/perf/body.h"
#include "broker/settings_values.h"

#include <inttypes.h>
#include <sys/random.h>

enum {
    DEFAULT_TIME_MS = 10000,
    DEFAULT_PATIENCE_MS = 30000,
    DEFAULT_SIZE = 100,
    DEFAULT_WINDOW = 1000,
    DEFAULT_WINDOW_BYTES = 64 * MIB,
    MAX_SIZE = 512 * MIB,
    MAX_QUEUES = 100000,
    MAX_CLIENTS = 10000,
    MAX_WINDOW = 1000000,
    MAX_HEADERS = 1000,
    MAX_ALL_HEADERS = 10000000, /* They are encoded beforehand for each queue. */
    MAX_RATE = 1000000000,
    MAX_ORDERS = 128 * MIB, /* Sequences whose order is checked. Each takes 8 bytes. */
};
static const uint64_t MAX_DURATION_MS = UINT32_MAX;

const char *const ROUTING_NAMES[] = {"default", "direct", "fanout", "topic", "headers", nullptr};
const char *const CHURN_NAMES[] = {"none", "connections", "queues", nullptr};

/* An option, and those that it cannot go with. */
static const struct {
    enum option_id option;
    uint64_t excluded;
} CONFLICTS[] = {
    {OPTION_AMQP10,
     OPTION_BITS(OPTION_ROUTING, OPTION_HEADERS) | OPTION_BITS(OPTION_GET, OPTION_STREAM)},
    {OPTION_CHURN, OPTION_BIT(OPTION_CONSUME_URL) | OPTION_BIT(OPTION_AMQP10) |
                       OPTION_BITS(OPTION_RATE, OPTION_QUEUES) |
                       OPTION_BITS(OPTION_CONSUMERS, OPTION_DEAD_LETTER) |
                       OPTION_BIT(OPTION_BACKLOG) | OPTION_BITS(OPTION_GRACE, OPTION_KEEP)},
    {OPTION_STREAM, OPTION_BIT(OPTION_NO_ACK) | OPTION_BIT(OPTION_GET) |
                        OPTION_BIT(OPTION_PRIORITIES) | OPTION_BIT(OPTION_DEAD_LETTER)},
    {OPTION_TRANSACTION, OPTION_BIT(OPTION_NO_CONFIRMS) | OPTION_BIT(OPTION_WINDOW)},
    {OPTION_NO_CONFIRMS, OPTION_BIT(OPTION_WINDOW)},
    {OPTION_NO_ACK, OPTION_BIT(OPTION_DEAD_LETTER) | OPTION_BIT(OPTION_ACK_EVERY)},
    {OPTION_GET, OPTION_BIT(OPTION_PREFETCH)},
};

static enum outcome check_conflicts(struct ctl *ctl)
{
    for (size_t i = 0; i < ARRAY_LEN(CONFLICTS); i++)
        for (enum option_id other = 0; other < OPTION_COUNT; other++)
            if (ctl_has(ctl, CONFLICTS[i].option) && ctl_has(ctl, other) &&
                CONFLICTS[i].excluded & OPTION_BIT(other))
                return ctl_fail(&ctl->failure, CTL_USAGE, "%s does not go with %s",
                                OPTIONS[CONFLICTS[i].option].name, OPTIONS[other].name);
    return CTL_OK;
}

static enum outcome read_numbers(struct ctl *ctl, struct plan *plan)
{
    const struct {
        enum option_id option;
        uint64_t *value, least, most;
    } numbers[] = {
        {OPTION_MESSAGES, &plan->count, 1, STAMP_MAX_NUMBER},
        {OPTION_RATE, &plan->rate, 1, MAX_RATE},
        {OPTION_SIZE, &plan->size, STAMP_BYTES, MAX_SIZE},
        {OPTION_QUEUES, &plan->queues, 1, MAX_QUEUES},
        {OPTION_PRODUCERS, &plan->producers, 1, MAX_CLIENTS},
        {OPTION_CONSUMERS, &plan->consumers, 0, MAX_CLIENTS},
        {OPTION_WINDOW, &plan->window, 1, MAX_WINDOW},
        {OPTION_PREFETCH, &plan->prefetch, 1, UINT16_MAX},
        {OPTION_ACK_EVERY, &plan->ack_every, 1, UINT16_MAX},
        {OPTION_HEADERS, &plan->headers, 0, MAX_HEADERS},
        {OPTION_TRANSACTION, &plan->transaction, 1, MAX_WINDOW},
        {OPTION_PRIORITIES, &plan->priorities, 1, UINT8_MAX + 1},
    };
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        const char *given = ctl->line.options[numbers[i].option];
        bool is_size = numbers[i].option == OPTION_SIZE;
        uint64_t *value = numbers[i].value;
        if (given && ((is_size ? settings_parse_size : settings_parse_count)(given, value) ||
                      *value < numbers[i].least || *value > numbers[i].most))
            return ctl_fail(&ctl->failure, CTL_USAGE,
                            "%s takes a %s from %" PRIu64 " to %" PRIu64 ", not '%s'",
                            OPTIONS[numbers[i].option].name, is_size ? "size in bytes" : "number",
                            numbers[i].least, numbers[i].most, given);
    }
    return CTL_OK;
}

static enum outcome read_durations(struct ctl *ctl, struct plan *plan)
{
    const struct {
        enum option_id option;
        uint64_t *ms;
    } durations[] = {
        {OPTION_TIME, &plan->time_ms},   {OPTION_TTL, &plan->ttl_ms},
        {OPTION_DELAY, &plan->delay_ms}, {OPTION_TIMEOUT, &plan->patience_ms},
        {OPTION_GRACE, &plan->grace_ms},
    };
    enum outcome outcome = CTL_OK;
    for (size_t i = 0; i < ARRAY_LEN(durations) && outcome == CTL_OK; i++) {
        outcome = options_duration(&ctl->line, durations[i].option, durations[i].ms, &ctl->failure);
        if (outcome == CTL_OK && *durations[i].ms > MAX_DURATION_MS)
            outcome = ctl_fail(&ctl->failure, CTL_USAGE, "%s takes at most 49 days",
                               OPTIONS[durations[i].option].name);
    }
    return outcome;
}

/* The first of `names` is the default. */
static enum outcome read_choice(struct ctl *ctl, enum option_id option, const char *const *names,
                                const char *expected, unsigned *choice)
{
    const char *given = ctl->line.options[option];
    for (*choice = 0; given && strcasecmp(given, names[*choice]) != 0;)
        if (!names[++*choice])
            return ctl_fail(&ctl->failure, CTL_USAGE, "%s takes %s, not '%s'", OPTIONS[option].name,
                            expected, given);
    return CTL_OK;
}

static enum outcome read_arguments(struct ctl *ctl, struct plan *plan)
{
    json_t *form, *value;
    enum outcome outcome = form_fill(ctl, &form);
    if (outcome != CTL_OK)
        return outcome;
    plan->arguments = json_pack("{s:s}", "x-queue-type", plan->stream ? "stream" : "quorum");
    if (plan->priorities)
        json_object_set_new(plan->arguments, "x-max-priority",
                            json_integer((json_int_t)plan->priorities - 1));
    const char *key;
    json_object_foreach(json_object_get(form, "arguments"), key, value)
    {
        if (strlen(key) > UINT8_MAX || !(json_is_string(value) || json_is_integer(value) ||
                                         json_is_boolean(value) || json_is_null(value)))
            outcome = ctl_fail(&ctl->failure, CTL_USAGE,
                               "an argument has a name of up to 255 bytes, and is text, a whole "
                               "number, true, false or null; '%s' is not",
                               key);
        else if (json_is_null(value))
            json_object_del(plan->arguments, key);
        else
            json_object_set(plan->arguments, key, value);
    }
    json_decref(form);
    return outcome;
}

static uint64_t or_else(uint64_t given, uint64_t fallback)
{
    return given ? given : fallback;
}

static enum outcome complete(struct plan *plan, struct failure *failure)
{
    uint64_t usual_window = MAX(MIN(DEFAULT_WINDOW_BYTES / plan->size, DEFAULT_WINDOW), 2);
    plan->window = or_else(plan->transaction, or_else(plan->window, usual_window));
    plan->prefetch = or_else(plan->prefetch, usual_window);
    plan->time_ms = or_else(plan->time_ms, plan->count ? 0 : DEFAULT_TIME_MS);
    plan->patience_ms = or_else(plan->patience_ms, DEFAULT_PATIENCE_MS);
    plan->grace_ms = or_else(plan->grace_ms, plan->patience_ms);
    if (plan->queues * plan->headers > MAX_ALL_HEADERS)
        return ctl_fail(failure, CTL_USAGE, "--queues times --headers may be at most %d",
                        MAX_ALL_HEADERS);
    if (plan->churn)
        plan->queues = plan->consumers = 0;
    if (!plan->consumers)
        return CTL_OK;

    plan->subscriptions = MAX(plan->queues, plan->consumers);
    if (plan->stream && plan->subscriptions % plan->queues)
        return ctl_fail(failure, CTL_USAGE,
                        "each stream needs as many readers as the others, so --consumers must be "
                        "below --queues or a multiple of it");
    plan->copies = (plan->stream ? plan->subscriptions / plan->queues : 1) *
                   (plan->routing == ROUTING_FANOUT ? plan->queues : 1);
    if (plan->subscriptions * plan->producers * MAX(plan->priorities, 1) > MAX_ORDERS)
        return ctl_fail(failure, CTL_USAGE,
                        "there are too many sequences to check: producers, times priorities, times "
                        "queues or consumers, may be at most %d",
                        MAX_ORDERS);
    return CTL_OK;
}

enum outcome plan_read(struct ctl *ctl, struct plan *plan)
{
    *plan = (struct plan){
        .size = DEFAULT_SIZE,
        .queues = 1,
        .producers = 1,
        .consumers = 1,
        .ack_every = 1,
        .amqp10 = ctl_has(ctl, OPTION_AMQP10),
        .properties = ctl_has(ctl, OPTION_PROPERTIES),
        .transient = ctl_has(ctl, OPTION_TRANSIENT),
        .no_confirms = ctl_has(ctl, OPTION_NO_CONFIRMS),
        .no_ack = ctl_has(ctl, OPTION_NO_ACK),
        .get = ctl_has(ctl, OPTION_GET),
        .dead_letter = ctl_has(ctl, OPTION_DEAD_LETTER),
        .stream = ctl_has(ctl, OPTION_STREAM),
        .backlog = ctl_has(ctl, OPTION_BACKLOG),
        .keep = ctl_has(ctl, OPTION_KEEP),
    };
    INVARIANT(getrandom(&plan->salt, sizeof plan->salt, 0) == sizeof plan->salt);
    snprintf(plan->name, sizeof plan->name, "perf-%016" PRIx64, plan->salt);
    enum outcome outcome = check_conflicts(ctl);
    if (outcome == CTL_OK)
        outcome = read_numbers(ctl, plan);
    if (outcome == CTL_OK)
        outcome = read_durations(ctl, plan);
    if (outcome == CTL_OK)
        outcome = read_choice(ctl, OPTION_ROUTING, ROUTING_NAMES,
                              "direct, fanout, topic or headers", &plan->routing);
    if (outcome == CTL_OK)
        outcome =
            read_choice(ctl, OPTION_CHURN, CHURN_NAMES, "connections or queues", &plan->churn);
    if (outcome == CTL_OK)
        outcome = read_arguments(ctl, plan);
    return outcome == CTL_OK ? complete(plan, &ctl->failure) : outcome;
}

void plan_free(struct plan *plan)
{
    json_decref(plan->arguments);
}
