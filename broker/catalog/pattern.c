#include "broker/catalog/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Steps and not time, so that every node comes to the same result. They take about a millisecond.
 */
enum { MAX_MATCH_STEPS = 100 * 1000, MAX_MATCH_KIB = 4 * KIB };
/* PCRE2 counts anew at each place where a match could start, so those share this many. */
enum { MAX_SEARCH_STEPS = 500 * 1000 };

struct pattern {
    pcre2_code *code;
    pcre2_match_context *limits;
    pcre2_match_data *scratch;
    bool is_anchored;
};

static PCRE2_SPTR text_of(struct bytes b)
{
    return b.len ? b.ptr : (PCRE2_SPTR) "";
}

struct pattern *pattern_new(struct bytes source, struct amqp_error *err)
{
    if (source.len > MAX_PATTERN_BYTES) {
        amqp_error_set(err, AMQP_PRECONDITION_FAILED,
                       "a regular expression may be at most %d bytes long", MAX_PATTERN_BYTES);
        return NULL;
    }
    int fault;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile(text_of(source), source.len, 0, &fault, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(fault, reason, sizeof reason);
        amqp_error_set(err, AMQP_PRECONDITION_FAILED,
                       "invalid regular expression: %s at offset %zu of '%.*s'", reason, offset,
                       BYTES_FORMAT(source));
        return NULL;
    }
    struct pattern *pattern = NEW(struct pattern);
    *pattern = (struct pattern){code, pcre2_match_context_create(NULL),
                                .scratch = pcre2_match_data_create(1, NULL)};
    INVARIANT(pattern->limits && pattern->scratch);
    uint32_t options;
    pcre2_pattern_info(code, PCRE2_INFO_ALLOPTIONS, &options);
    pattern->is_anchored = options & PCRE2_ANCHORED;
    pcre2_set_heap_limit(pattern->limits, MAX_MATCH_KIB);
    return pattern;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_match_data_free(pattern->scratch);
    pcre2_match_context_free(pattern->limits);
    pcre2_code_free(pattern->code);
    free(pattern);
}

bool pattern_matches(struct pattern *pattern, struct bytes subject)
{
    if (!pattern)
        return false;
    size_t starts = pattern->is_anchored ? 1 : subject.len + 1;
    pcre2_set_match_limit(pattern->limits,
                          (uint32_t)MIN(MAX_MATCH_STEPS, MAX_SEARCH_STEPS / starts));
    return pcre2_match(pattern->code, text_of(subject), subject.len, 0, 0, pattern->scratch,
                       pattern->limits) >= 0;
}
