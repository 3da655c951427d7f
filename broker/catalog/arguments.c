#include "broker/catalog/arguments.h"

#include "broker/catalog/stream_arguments.h"
#include "broker/spelling.h"

#include <inttypes.h>

enum {
    MAX_PRIORITY = 255,
    DEFAULT_DEDUP_SIZE = 100 * 1000,
    MAX_DEDUP_SIZE = 10 * 1000 * 1000,
};

/* Those that change what a queue does, and so must be the same when it is declared again. */
static const char *const QUEUE_ARGUMENTS[] = {
    "x-message-ttl",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-overflow",
    "x-max-priority",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-single-active-consumer",
    "x-delivery-limit",
    "x-consumer-timeout",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
    "x-message-deduplication",
    "x-cache-size",
    "x-cache-ttl",
};

/* These choose among RabbitMQ's implementations. Our one kind of queue does for all of them. */
static const char *const SATISFIED_ARGUMENTS[] = {
    "x-queue-type",
    "x-queue-mode",
    "x-queue-version",
    "x-dead-letter-strategy",
    "x-cache-persistence",
    "x-ha-policy",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
};

/* These count only when a queue is made. */
static const char *const PLACEMENT_ARGUMENTS[] = {
    "x-queue-leader-locator", "x-queue-master-locator", "x-quorum-initial-group-size",
    "x-initial-cluster-size"};

enum status argument_integer(struct argument_owner owner, struct bytes arguments, const char *name,
                             int64_t min, int64_t max, int64_t *out, struct amqp_error *err)
{
    struct field field;
    int64_t value;
    if (!table_find(arguments, name, &field))
        return ST_OK;
    if (!field_integer(&field, &value))
        return refuse_argument(err, owner, name, "\"expected integer, got %s\"",
                               field_type_name(field.type));
    if (value >= min && value <= max) {
        *out = value;
        return ST_OK;
    }
    const char *fault = value > max
                            ? (max == MAX_PRIORITY ? "max_value_exceeded" : "value_too_large")
                        : value < 0 ? "value_negative"
                                    : "value_zero";
    return refuse_argument(err, owner, name,
                           "{%s,%" PRId64 "}; it must be from %" PRId64 " to %" PRId64, fault,
                           value, min, max);
}

enum status argument_string(struct argument_owner owner, struct bytes arguments, const char *name,
                            struct bytes *out, bool *present, struct amqp_error *err)
{
    struct field field;
    *present = table_find(arguments, name, &field);
    if (*present && !field_string(&field, out))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "invalid type '%s' for arg '%s' in " OWNER_FORMAT
                           "; it must be a string",
                           field_type_name(field.type), name, OWNER(owner));
    if (*present && out->len > UINT8_MAX)
        return refuse_argument(err, owner, name, "it must be at most %d bytes long", UINT8_MAX);
    return ST_OK;
}

enum status argument_bool(struct argument_owner owner, struct bytes arguments, const char *name,
                          protobuf_c_boolean *out, struct amqp_error *err)
{
    struct field field;
    bool value = false;
    if (table_find(arguments, name, &field) && !field_bool(&field, &value))
        return refuse_argument(err, owner, name, "\"expected boolean, got %s\"",
                               field_type_name(field.type));
    *out = value;
    return ST_OK;
}

int find_choice(const char *choices, struct bytes word)
{
    for (int position = 0; *choices; position++) {
        const char *end = strchrnul(choices, ',');
        if (bytes_equal(word, (struct bytes){(const uint8_t *)choices, (size_t)(end - choices)}))
            return position;
        choices = *end ? end + strlen(", ") : end;
    }
    return -1;
}

static enum status argument_choice(struct argument_owner owner, struct bytes arguments,
                                   const char *name, const char *fault, const char *choices,
                                   int *out, struct amqp_error *err)
{
    struct field field;
    if (!table_find(arguments, name, &field))
        return ST_OK;
    struct bytes word = {};
    field_string(&field, &word);
    if ((*out = find_choice(choices, word)) >= 0)
        return ST_OK;
    if (!fault)
        return refuse_argument(err, owner, name,
                               "\"unsupported queue type '%s'\"; it must be one of %s",
                               field_format(&field).text, choices);
    return refuse_argument(err, owner, name, "%s; it must be one of %s", fault, choices);
}

enum status argument_compare(struct argument_owner owner, const char *name, struct bytes received,
                             struct bytes current, struct amqp_error *err)
{
    struct field new, old;
    bool has_new = table_find(received, name, &new), has_old = table_find(current, name, &old);
    if (has_new && has_old && !field_equal(&new, &old))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "inequivalent arg '%s' for " OWNER_FORMAT
                           ": received '%s' but current is '%s'",
                           name, OWNER(owner), field_format(&new).text, field_format(&old).text);
    if (has_new != has_old)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "inequivalent arg '%s' for " OWNER_FORMAT
                           ": received %s but current is %s",
                           name, OWNER(owner), field_describe(has_new ? &new : nullptr).text,
                           field_describe(has_old ? &old : nullptr).text);
    return ST_OK;
}

static enum status parse_numbers(struct argument_owner owner, struct bytes arguments,
                                 Pb__QueueSettings *s, struct amqp_error *err)
{
    int64_t max_priority;
    const struct {
        const char *name;
        int64_t min, max, absent, *value;
    } numbers[] = {
        {"x-message-ttl", 0, MAX_DURATION_MS, -1, &s->message_ttl_ms},
        {"x-expires", 1, MAX_DURATION_MS, -1, &s->expires_ms},
        {"x-max-length", 0, INT64_MAX, -1, &s->max_length},
        {"x-max-length-bytes", 0, INT64_MAX, -1, &s->max_bytes},
        {"x-max-priority", 0, MAX_PRIORITY, 0, &max_priority},
        {"x-delivery-limit", INT64_MIN, INT64_MAX, -1, &s->delivery_limit},
        {"x-consumer-timeout", 1, MAX_DURATION_MS, DEFAULT_CONSUMER_TIMEOUT_MS,
         &s->consumer_timeout_ms},
        {"x-delayed-retry-min", 1, MAX_DURATION_MS, 0, &s->retry_min_ms},
        {"x-delayed-retry-max", 1, MAX_DURATION_MS, -1, &s->retry_max_ms},
        {"x-cache-size", 1, MAX_DEDUP_SIZE, DEFAULT_DEDUP_SIZE, &s->dedup_size},
        {"x-cache-ttl", 1, MAX_DURATION_MS, -1, &s->dedup_ttl_ms},
    };
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        *numbers[i].value = numbers[i].absent;
        if (argument_integer(owner, arguments, numbers[i].name, numbers[i].min, numbers[i].max,
                             numbers[i].value, err) != ST_OK)
            return ST_REFUSED;
    }
    s->max_priority = (uint32_t)max_priority;
    return ST_OK;
}

enum status queue_arguments_parse(const Pb__QueueDefinition *definition, struct queue_info *out,
                                  struct amqp_error *err)
{
    enum { CLASSIC, QUORUM, STREAM };
    struct argument_owner owner = {"queue", bytes_of_pb(definition->name),
                                   vhost_named(definition->vhost)};
    struct bytes arguments = bytes_of_pb(definition->arguments);
    Pb__QueueSettings *s = &out->settings;
    pb__queue_settings__init(s);
    int type = CLASSIC, overflow = PB__OVERFLOW__DROP_HEAD, retry = PB__RETRY__NEVER;
    protobuf_c_boolean deduplicates;
    bool dead_letters, has_key;
    struct bytes exchange = {}, key = {};
    if (parse_numbers(owner, arguments, s, err) ||
        argument_choice(owner, arguments, "x-queue-type", nullptr, QUEUE_TYPES, &type, err) ||
        argument_choice(owner, arguments, "x-overflow", "invalid_overflow", OVERFLOWS, &overflow,
                        err) ||
        argument_choice(owner, arguments, "x-delayed-retry-type", "invalid_delayed_retry_type",
                        RETRY_TYPES, &retry, err) ||
        argument_bool(owner, arguments, "x-single-active-consumer", &s->single_active_consumer,
                      err) ||
        argument_bool(owner, arguments, "x-message-deduplication", &deduplicates, err) ||
        argument_string(owner, arguments, "x-dead-letter-exchange", &exchange, &dead_letters,
                        err) ||
        argument_string(owner, arguments, "x-dead-letter-routing-key", &key, &has_key, err))
        return ST_REFUSED;
    if (type == STREAM && stream_arguments_parse(owner, arguments, s, err) != ST_OK)
        return ST_REFUSED;
    if (has_key && !dead_letters)
        return refuse_argument(err, owner, "x-dead-letter-routing-key", "%s",
                               "routing_key_but_no_dlx_defined; set x-dead-letter-exchange too");
    if (retry != PB__RETRY__NEVER && s->retry_min_ms == 0)
        return refuse_argument(err, owner, "x-delayed-retry-type", "%s",
                               "it needs x-delayed-retry-min, the first delay in milliseconds");

    s->auto_delete = definition->auto_delete;
    s->overflow = (Pb__Overflow)overflow;
    s->retry = (Pb__Retry)retry;
    s->dead_letters = dead_letters;
    s->name = definition->name;
    s->dead_letter_exchange = pb_of_bytes(exchange);
    s->dead_letter_key = pb_of_bytes(key);
    s->has_dead_letter_key = has_key;
    s->dedup_size = deduplicates ? s->dedup_size : 0;
    out->counts_deliveries = type == QUORUM || s->delivery_limit >= 0 || retry != PB__RETRY__NEVER;
    return ST_OK;
}

enum status queue_arguments_compare(struct argument_owner owner, struct bytes received,
                                    struct bytes current, struct amqp_error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(QUEUE_ARGUMENTS); i++)
        if (argument_compare(owner, QUEUE_ARGUMENTS[i], received, current, err) != ST_OK)
            return ST_REFUSED;
    return ST_OK;
}

enum status queue_wishes_parse(struct argument_owner owner, struct bytes arguments,
                               struct queue_wishes *out, struct amqp_error *err)
{
    enum { CLIENT_LOCAL };
    int locator = CLIENT_LOCAL;
    int64_t replicas = 0;
    if (argument_choice(owner, arguments, "x-queue-master-locator", "invalid_queue_locator_arg",
                        LOCATORS, &locator, err) ||
        argument_choice(owner, arguments, "x-queue-leader-locator", "invalid_queue_locator_arg",
                        LOCATORS, &locator, err) ||
        argument_integer(owner, arguments, "x-initial-cluster-size", 1, INT32_MAX, &replicas,
                         err) ||
        argument_integer(owner, arguments, "x-quorum-initial-group-size", 1, INT32_MAX, &replicas,
                         err))
        return ST_REFUSED;
    *out = (struct queue_wishes){locator != CLIENT_LOCAL, .replicas = (uint32_t)replicas};
    return ST_OK;
}

static bool is_among(struct bytes name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (bytes_is(name, names[i]))
            return true;
    return false;
}

bool queue_argument_is_unknown(struct bytes name)
{
    return bytes_has_prefix(name, BYTES_LITERAL("x-")) && !bytes_is(name, "x-max-age") &&
           !is_among(name, QUEUE_ARGUMENTS, ARRAY_LEN(QUEUE_ARGUMENTS)) &&
           !is_among(name, PLACEMENT_ARGUMENTS, ARRAY_LEN(PLACEMENT_ARGUMENTS)) &&
           !is_among(name, SATISFIED_ARGUMENTS, ARRAY_LEN(SATISFIED_ARGUMENTS));
}

const char *queue_argument_near(const char *name)
{
    bool is_known = !queue_argument_is_unknown(bytes_of_string(name));
    if (strcmp(name, "x-queue-type") == 0)
        return "x-queue-type";
    for (size_t i = 0; i < ARRAY_LEN(QUEUE_ARGUMENTS); i++)
        if (is_known ? strcmp(name, QUEUE_ARGUMENTS[i]) == 0
                     : text_distance(name, QUEUE_ARGUMENTS[i]) == 1)
            return QUEUE_ARGUMENTS[i];
    return nullptr;
}

/* In the order of enum exchange_type, and then the one that hashes. */
#define ROUTING_TYPES "direct, fanout, topic, headers, x-consistent-hash"

enum status exchange_arguments_parse(const Pb__ExchangeDefinition *definition,
                                     struct exchange_kind *out, struct amqp_error *err)
{
    struct argument_owner owner = {"exchange", bytes_of_pb(definition->name),
                                   vhost_named(definition->vhost)};
    struct bytes arguments = bytes_of_pb(definition->arguments), text;
    struct bytes name = bytes_of_pb(definition->type);
    bool delays = bytes_is(name, "x-delayed-message"), present, hashes_header;
    int type = find_choice(ROUTING_TYPES, name), property = -1;
    if (argument_string(owner, arguments, "alternate-exchange", &text, &present, err) ||
        (delays && argument_choice(owner, arguments, "x-delayed-type", "invalid_exchange_type",
                                   ROUTING_TYPES, &type, err)))
        return ST_REFUSED;
    if (type < 0 && delays)
        return refuse_argument(err, owner, "x-delayed-type", "it must be one of %s", ROUTING_TYPES);
    if (type < 0)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "%s exchange type '%.*s'; it must be one of %s, x-delayed-message",
                           bytes_has_prefix(name, BYTES_LITERAL("x-")) ? "unknown" : "invalid",
                           BYTES_FORMAT(name), ROUTING_TYPES);

    bool hashes = type > EXCHANGE_HEADERS;
    if (hashes && (argument_string(owner, arguments, "hash-header", &text, &hashes_header, err) ||
                   argument_choice(owner, arguments, "hash-property", "unsupported_property",
                                   "correlation_id, message_id, timestamp", &property, err)))
        return ST_REFUSED;
    if (hashes && hashes_header && property >= 0)
        return refuse_argument(err, owner, "hash-property", "%s",
                               "hash-header and hash-property are mutually exclusive");
    *out = (struct exchange_kind){hashes ? EXCHANGE_DIRECT : type, hashes, delays};
    return ST_OK;
}
