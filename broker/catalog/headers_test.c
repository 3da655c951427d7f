#include "broker/catalog/headers.h"

#include "proto/codec_testkit.h"
#include "proto/containers.h"

#define A_IS_1 "\1ab\1"
#define XB_IS_2 "\3x-bb\2"

static bool matches(const char *mode, struct bytes pairs, struct bytes headers)
{
    struct writer arguments = {};
    write_bytes(&arguments, pairs);
    if (mode)
        table_write_string(&arguments, "x-match", bytes_of_string(mode));
    struct amqp_error err;
    assert_int_equal(headers_check(writer_bytes(&arguments), &err), ST_OK);

    struct headers_pattern pattern = headers_pattern_new(writer_bytes(&arguments));
    struct field *sorted = nullptr;
    table_sort(headers, &sorted);
    bool matched = headers_match(&pattern, sorted);
    arrfree(sorted);
    headers_pattern_free(&pattern);
    writer_free(&arguments);
    return matched;
}

static void test_bindings_match_as_in_rabbitmq(void **)
{
    const char *modes[] = {nullptr, "all", "any", "all-with-x", "any-with-x"};
    const struct {
        const char *name;
        struct bytes pairs, headers;
        const char *want; /* One mark for each mode. */
    } cases[] = {
        {"both", WIRE(A_IS_1 XB_IS_2), WIRE(XB_IS_2 "\1zV" A_IS_1), "YYYYY"},
        {"only a", WIRE(A_IS_1 XB_IS_2), WIRE(A_IS_1), "YYY-Y"},
        {"only x-b", WIRE(A_IS_1 XB_IS_2), WIRE(XB_IS_2), "----Y"},
        {"no headers", WIRE(A_IS_1 XB_IS_2), {}, "-----"},
        {"one of two", WIRE(A_IS_1 "\1bb\1"), WIRE(A_IS_1 "\1bb\2"), "--Y-Y"},
        {"another width", WIRE(A_IS_1), WIRE("\1aI\0\0\0\1"), "YYYYY"},
        {"text is no number", WIRE(A_IS_1), WIRE("\1aS\0\0\0\0011"), "-----"},
        {"text and binary", WIRE("\1aS\0\0\0\1v"), WIRE("\1ax\0\0\0\1v"), "YYYYY"},
        {"other text", WIRE("\1aS\0\0\0\1v"), WIRE("\1aS\0\0\0\1w"), "-----"},
        {"no pairs", {}, WIRE(A_IS_1), "YY-Y-"},
        {"no pairs or headers", {}, {}, "YY-Y-"},
        {"void, present", WIRE("\1aV"), WIRE(A_IS_1), "YYYYY"},
        {"void, absent", WIRE("\1aV"), WIRE(XB_IS_2), "-----"},
        {"void in the message", WIRE(A_IS_1), WIRE("\1aV"), "-----"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        for (size_t m = 0; m < ARRAY_LEN(modes); m++)
            if (matches(modes[m], cases[i].pairs, cases[i].headers) != (cases[i].want[m] == 'Y'))
                fail_msg("%s: x-match %s", cases[i].name, modes[m] ? modes[m] : "absent");
}

static void test_a_bad_x_match_is_refused(void **)
{
    const struct {
        struct bytes arguments;
        const char *want;
    } cases[] = {
        {WIRE("\7x-matchS\0\0\0\3foo"),
         "PRECONDITION_FAILED - Invalid x-match field value <<\"foo\">>; "
         "expected all, any, all-with-x, or any-with-x"},
        {WIRE("\7x-matchb\1"),
         "PRECONDITION_FAILED - Invalid x-match field type byte (value 1); expected longstr"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct amqp_error err = {};
        assert_int_equal(headers_check(cases[i].arguments, &err), ST_REFUSED);
        assert_string_equal(err.text, cases[i].want);
    }
}

/* One field for each bit of `set`, in a rotated order. */
static struct writer table_of_set(unsigned *seed, size_t set)
{
    struct writer w = {};
    for (size_t start = pick_below(seed, 8), i = start; i < start + 8; i++)
        if (set >> i % 8 & 1)
            table_write_int64(&w, (char[]){(char)('a' + i % 8), '\0'}, (int64_t)(i % 8));
    return w;
}

static void test_all_is_inclusion_and_any_is_overlap(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        size_t wanted = pick_below(&seed, 256), given = pick_below(&seed, 256);
        struct writer pairs = table_of_set(&seed, wanted), headers = table_of_set(&seed, given);
        assert_int_equal(matches("all", writer_bytes(&pairs), writer_bytes(&headers)),
                         (wanted & given) == wanted);
        assert_int_equal(matches("any", writer_bytes(&pairs), writer_bytes(&headers)),
                         (wanted & given) != 0);
        writer_free(&pairs);
        writer_free(&headers);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_bindings_match_as_in_rabbitmq),
        cmocka_unit_test(test_a_bad_x_match_is_refused),
        cmocka_unit_test(test_all_is_inclusion_and_any_is_overlap),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
