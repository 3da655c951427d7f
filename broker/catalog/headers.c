#include "broker/catalog/headers.h"

#include "proto/containers.h"

static const struct match_mode {
    const char *name;
    bool any;
    bool with_x; /* Arguments named `x-...` take part. */
} modes[] = {
    {"all", false, false},
    {"any", true, false},
    {"all-with-x", false, true},
    {"any-with-x", true, true},
};

static const struct match_mode *find_mode(struct bytes name)
{
    for (size_t i = 0; i < ARRAY_LEN(modes); i++)
        if (bytes_is(name, modes[i].name))
            return &modes[i];
    return nullptr;
}

enum status headers_check(struct bytes arguments, struct amqp_error *err)
{
    struct field match;
    if (!table_find(arguments, "x-match", &match))
        return ST_OK;
    if (match.type != FIELD_STRING)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "Invalid x-match field type %s (value %s); expected longstr",
                           field_type_name(match.type), field_format(&match).text);
    if (!find_mode(match.value))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "Invalid x-match field value <<\"%.*s\">>; "
                           "expected all, any, all-with-x, or any-with-x",
                           BYTES_FORMAT(match.value));
    return ST_OK;
}

static const struct match_mode *mode_of(struct bytes arguments)
{
    struct field match;
    const struct match_mode *mode = nullptr;
    if (table_find(arguments, "x-match", &match) && match.type == FIELD_STRING)
        mode = find_mode(match.value);
    return mode ? mode : &modes[0];
}

struct headers_pattern headers_pattern_new(struct bytes arguments)
{
    const struct match_mode *mode = mode_of(arguments);
    struct headers_pattern pattern = {.any = mode->any};
    for (struct field pair; table_next(&arguments, &pair);) {
        bool ignored = mode->with_x ? bytes_is(pair.name, "x-match")
                                    : bytes_has_prefix(pair.name, BYTES_LITERAL("x-"));
        if (!ignored)
            arrput(pattern.pairs, pair);
    }
    return pattern;
}

void headers_pattern_free(struct headers_pattern *pattern)
{
    arrfree(pattern->pairs);
}

static bool pair_matches(const struct field *pair, const struct field *sorted_headers)
{
    const struct field *header = table_search(sorted_headers, pair->name);
    if (!header)
        return false;

    /* Clients differ in whether they send bytes as a string or as binary. */
    struct bytes wanted, given;
    if (field_string(pair, &wanted) && field_string(header, &given))
        return bytes_equal(wanted, given);
    return pair->type == FIELD_VOID || field_equal(pair, header);
}

bool headers_match(const struct headers_pattern *pattern, const struct field *sorted_headers)
{
    /* One match decides `any`, and one mismatch decides `all`. */
    const struct field *pairs = pattern->pairs;
    ARRAY_FOREACH (pair, pairs)
        if (pair_matches(pair, sorted_headers) == pattern->any)
            return pattern->any;
    return !pattern->any;
}
