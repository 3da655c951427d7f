/* broker/catalog/headers.h: whether a message's headers satisfy a binding of a headers exchange.
 * Ownership: a pattern borrows from the binding's arguments. */
#pragma once
#include "proto/table.h"

struct headers_pattern {
    struct field *pairs; /* An stb_ds array of the arguments that take part in matching. */
    bool any;            /* One pair is enough. */
};

/* Refuses a bad `x-match` with 406. */
enum status headers_check(struct bytes arguments, struct amqp_error *err);

/* An `x-match` that is absent, or that headers_check would refuse, means `all`. */
struct headers_pattern headers_pattern_new(struct bytes arguments);
void headers_pattern_free(struct headers_pattern *pattern);

/* `sorted_headers` comes from table_sort, so that a message is parsed once for all bindings. */
bool headers_match(const struct headers_pattern *pattern, const struct field *sorted_headers);
