#include "broker/catalog/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Steps and not time, so that every node comes to the same result. Ordinary expressions need no
 * more than the free ones, which are not counted. */
enum { FREE_STEPS = 4096, MAX_MATCH_KIB = 4 * KIB };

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
        return nullptr;
    }
    int fault;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile(text_of(source), source.len, 0, &fault, &offset, nullptr);
    if (!code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(fault, reason, sizeof reason);
        amqp_error_set(err, AMQP_PRECONDITION_FAILED,
                       "invalid regular expression: %s at offset %zu of '%.*s'", reason, offset,
                       BYTES_FORMAT(source));
        return nullptr;
    }
    struct pattern *pattern = NEW(struct pattern);
    uint32_t options = 0;
    pcre2_pattern_info(code, PCRE2_INFO_ALLOPTIONS, &options);
    *pattern = (struct pattern){code, pcre2_match_context_create(nullptr),
                                pcre2_match_data_create(1, nullptr), options & PCRE2_ANCHORED};
    INVARIANT(pattern->limits && pattern->scratch);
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

static int match(struct pattern *pattern, struct bytes subject, size_t from, uint32_t options,
                 uint32_t steps)
{
    pcre2_set_match_limit(pattern->limits, steps);
    return pcre2_match(pattern->code, text_of(subject), subject.len, from, options,
                       pattern->scratch, pattern->limits);
}

/* PCRE2 counts its steps afresh at each place where a match may start. So where one place needs
 * more than its share, we try them one by one, and keep the total ourselves. */
bool pattern_matches_within(struct pattern *pattern, struct bytes subject, uint32_t *steps_left)
{
    if (!pattern)
        return false;
    size_t last = pattern->is_anchored ? 0 : subject.len;
    uint32_t share = (uint32_t)MAX(FREE_STEPS / (last + 1), 1);
    int result = match(pattern, subject, 0, 0, share);
    if (result != PCRE2_ERROR_MATCHLIMIT)
        return result >= 0;
    uint32_t steps = share;
    for (size_t from = 0; from <= last && steps <= *steps_left;) {
        *steps_left -= steps;
        if ((result = match(pattern, subject, from, PCRE2_ANCHORED, steps)) >= 0)
            return true;
        from += result != PCRE2_ERROR_MATCHLIMIT;
        steps = result == PCRE2_ERROR_MATCHLIMIT ? 2 * steps : share;
    }
    return false;
}

bool pattern_matches(struct pattern *pattern, struct bytes subject)
{
    return pattern_matches_within(pattern, subject, &(uint32_t){MAX_MATCH_STEPS});
}
