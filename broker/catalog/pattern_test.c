#include "broker/catalog/pattern.h"

#include "proto/codec_testkit.h"

#define TIMES_10(text) text text text text text text text text text text
#define MANY(text) TIMES_10(TIMES_10(text))

static void test_matching_is_bounded_but_ordinary_expressions_fit(void **)
{
    const struct {
        const char *source, *subject;
        bool want;
    } cases[] = {
        {"b", "abc", true},
        {"^b", "abc", false},
        {"^$", "", true},
        {"^(?!amq\\.)", "amq.topic", false},
        {".*x.*y", "xy" MANY("xa"), true},
        {"^.*x.*y$", MANY("xa") "yz", false},
        {"(" MANY("ab|ac|ad|") "az)$", MANY("a") "z", true},
        {"^(" MANY("ab|ac|ad|") "az)$", "aaz", false},
        /* These would match in the end. */
        {"^(a+)+$|c", MANY("a") "c", false},
        {"(a?){12}a{12}b|c", MANY("aa") "c", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct pattern *pattern =
            pattern_new(bytes_of_string(cases[i].source), &(struct amqp_error){});
        assert_non_null(pattern);
        if (pattern_matches(pattern, bytes_of_string(cases[i].subject)) != cases[i].want)
            fail_msg("%s against %s", cases[i].source, cases[i].subject);
        pattern_free(pattern);
    }
}

static bool matches_within(const char *source, const char *subject, uint32_t *steps_left)
{
    struct pattern *pattern = pattern_new(bytes_of_string(source), &(struct amqp_error){});
    bool matches = pattern_matches_within(pattern, bytes_of_string(subject), steps_left);
    pattern_free(pattern);
    return matches;
}

static void test_only_backtracking_draws_on_a_shared_bound(void **)
{
    static const char SLOW[] = "^(a+)+$|c", NAME[] = "aaaaaaaaaaac";
    uint32_t steps_left = MAX_MATCH_STEPS;
    size_t matched = 0;
    while (matched < 200 && matches_within(SLOW, NAME, &steps_left))
        matched++;
    assert_in_range(matched, 1, 50);
    steps_left = 0;
    assert_true(matches_within("^.*a\\.b.*z$", "a.b" MANY("xy") "z", &steps_left));
    assert_true(matches_within("(dead|retry|delay)$", MANY("de") "delay", &steps_left));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_matching_is_bounded_but_ordinary_expressions_fit),
        cmocka_unit_test(test_only_backtracking_draws_on_a_shared_bound),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
