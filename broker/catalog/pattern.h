/* broker/catalog/pattern.h: the regular expressions of permissions, policies and filters.
 * Matching uses scratch space in the pattern, so a pattern belongs to one thread. */
#pragma once
#include "proto/error.h"

enum { MAX_PATTERN_BYTES = 16 * KIB, MAX_MATCH_STEPS = 200 * 1000 /* A few ms. */ };

struct pattern;

/* nullptr, with 406 in `err`, if it is not a PCRE2 expression. */
struct pattern *pattern_new(struct bytes source, struct amqp_error *err);
/* Takes nullptr too. */
void pattern_free(struct pattern *pattern);
/* Whether it matches any part of `subject`. One that backtracks past a fixed bound does not, and
 * neither does nullptr. */
bool pattern_matches(struct pattern *pattern, struct bytes subject);
/* For many that share one bound. Only one that backtracks a good deal draws on it. */
bool pattern_matches_within(struct pattern *pattern, struct bytes subject, uint32_t *steps_left);
