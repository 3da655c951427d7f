#include "broker/catalog/stream_arguments.h"

static const char *const NOT_FOR_STREAMS[] = {
    "x-message-ttl",          "x-expires",
    "x-max-length",           "x-overflow",
    "x-max-priority",         "x-single-active-consumer",
    "x-dead-letter-exchange", "x-dead-letter-routing-key",
    "x-dead-letter-strategy", "x-delivery-limit",
    "x-delayed-retry-type",   "x-delayed-retry-min",
    "x-delayed-retry-max",    "x-queue-mode",
    "x-queue-version",        "x-quorum-initial-group-size",
};

bool age_parse(struct bytes text, uint64_t *out_ms)
{
    enum { DAY = 24 * 60 * 60 };
    static const char UNITS[] = {'s', 'm', 'h', 'D', 'M', 'Y'};
    static const int SECONDS[] = {1, 60, 60 * 60, DAY, 30 * DAY, 365 * DAY};
    const char *unit = text.len > 1 ? memchr(UNITS, text.ptr[text.len - 1], sizeof UNITS) : nullptr;
    if (!unit)
        return false;
    uint64_t unit_ms = UINT64_C(1000) * SECONDS[unit - UNITS], count = 0;
    for (size_t i = 0; i + 1 < text.len; i++) {
        count = 10 * count + (text.ptr[i] - '0');
        if (text.ptr[i] < '0' || text.ptr[i] > '9' || count > MAX_DURATION_MS / unit_ms)
            return false;
    }
    *out_ms = count * unit_ms;
    return count > 0;
}

enum status stream_arguments_parse(struct argument_owner owner, struct bytes arguments,
                                   Pb__QueueSettings *settings, struct amqp_error *err)
{
    struct bytes age;
    bool has_age;
    if (argument_string(owner, arguments, "x-max-age", &age, &has_age, err) != ST_OK)
        return ST_REFUSED;
    if (has_age && !age_parse(age, &settings->max_age_ms))
        return refuse_argument(err, owner, "x-max-age", "invalid_max_age; it must be %s", AGE_FORM);
    settings->is_stream = true;
    settings->consumer_timeout_ms = -1;
    return ST_OK;
}

enum status stream_check(struct argument_owner owner, const Pb__QueueDefinition *definition,
                         struct amqp_error *err)
{
    const char *flag = definition->auto_delete        ? "auto-delete"
                       : definition->owner_connection ? "exclusive-owner"
                       : !definition->durable         ? "non-durable"
                                                      : nullptr;
    if (flag)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "invalid property '%s' for " OWNER_FORMAT
                           "; a stream is durable, and neither exclusive nor auto-delete",
                           flag, OWNER(owner));
    struct bytes arguments = bytes_of_pb(definition->arguments);
    for (size_t i = 0; i < ARRAY_LEN(NOT_FOR_STREAMS); i++)
        if (table_find(arguments, NOT_FOR_STREAMS[i], &(struct field){}))
            return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                               "invalid arg '%s' for " OWNER_FORMAT
                               " of queue type stream; a stream keeps its messages in order, until "
                               "x-max-age or x-max-length-bytes",
                               NOT_FOR_STREAMS[i], OWNER(owner));
    int64_t unused;
    if (argument_integer(owner, arguments, "x-stream-max-segment-size-bytes", 0, INT64_MAX, &unused,
                         err) ||
        argument_integer(owner, arguments, "x-stream-filter-size-bytes", 16, 255, &unused, err))
        return ST_REFUSED;
    return ST_OK;
}

static bool parse_start(const struct field *field, Pb__StreamRequest *out)
{
    int64_t number;
    struct bytes text;
    if (field_timestamp(field, &out->value)) {
        out->start = PB__STREAM_REQUEST__START__TIME;
        out->value = MIN(out->value, MAX_DURATION_MS) * 1000;
    } else if (field_integer(field, &number)) {
        out->start = PB__STREAM_REQUEST__START__OFFSET;
        out->value = (uint64_t)MAX(number, 0);
    } else if (!field_string(field, &text)) {
        return false;
    } else if (bytes_is(text, "first")) {
        out->start = PB__STREAM_REQUEST__START__OFFSET;
    } else if (bytes_is(text, "last")) {
        out->start = PB__STREAM_REQUEST__START__LAST;
    } else if (!bytes_is(text, "next")) {
        out->start = PB__STREAM_REQUEST__START__AGE;
        return age_parse(text, &out->value);
    }
    return true;
}

static bool add_filter(const struct field *field, Pb__StreamRequest *out)
{
    struct bytes value;
    if (out->n_filters == MAX_STREAM_FILTERS || !field_string(field, &value) ||
        value.len > UINT8_MAX)
        return false;
    out->filters[out->n_filters++] = pb_of_bytes(value);
    return true;
}

static bool parse_filters(const struct field *field, Pb__StreamRequest *out)
{
    if (field->type != FIELD_ARRAY)
        return add_filter(field, out);
    struct field element;
    for (struct bytes rest = field->value; table_array_next(&rest, &element);)
        if (!add_filter(&element, out))
            return false;
    return out->n_filters > 0;
}

enum status stream_request_parse(struct argument_owner owner, struct bytes arguments,
                                 struct stream_request *out, struct amqp_error *err)
{
    Pb__StreamRequest *request = &out->message;
    pb__stream_request__init(request);
    request->filters = out->filters;
    struct field field;
    struct bytes name = {};
    bool has_name;
    if (table_find(arguments, "x-stream-offset", &field) && !parse_start(&field, request))
        return refuse_argument(err, owner, "x-stream-offset",
                               "it must be first, last, next, an offset, a timestamp or an age "
                               "such as 7D, and is %s",
                               field_describe(&field).text);
    if (table_find(arguments, "x-stream-filter", &field) && !parse_filters(&field, request))
        return refuse_argument(err, owner, "x-stream-filter",
                               "it must be a string of at most %d bytes, or an array of 1 to %d",
                               UINT8_MAX, MAX_STREAM_FILTERS);
    if (argument_bool(owner, arguments, "x-stream-match-unfiltered", &request->match_unfiltered,
                      err) ||
        argument_string(owner, arguments, "x-stream-consumer", &name, &has_name, err))
        return ST_REFUSED;
    if (has_name && name.len == 0)
        return refuse_argument(err, owner, "x-stream-consumer", "%s", "it must not be empty");
    request->name = pb_of_bytes(name);
    return ST_OK;
}
