#include "proto/error.h"

#include "proto/codec_testkit.h"

static void test_text_starts_with_the_name_of_the_code(void **)
{
    const struct {
        uint16_t code;
        const char *text;
        bool hard;
    } cases[] = {
        {302, "REDIRECT - q 7", true},         {320, "CONNECTION_FORCED - q 7", true},
        {403, "ACCESS_REFUSED - q 7", false},  {404, "NOT_FOUND - q 7", false},
        {405, "RESOURCE_LOCKED - q 7", false}, {406, "PRECONDITION_FAILED - q 7", false},
        {501, "FRAME_ERROR - q 7", true},      {503, "COMMAND_INVALID - q 7", true},
        {504, "CHANNEL_ERROR - q 7", true},    {505, "UNEXPECTED_FRAME - q 7", true},
        {530, "NOT_ALLOWED - q 7", true},      {540, "NOT_IMPLEMENTED - q 7", true},
        {999, "UNKNOWN - q 7", true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct amqp_error err;
        assert_int_equal(amqp_refuse(&err, cases[i].code, "%s %d", "q", 7), ST_REFUSED);
        assert_string_equal(err.text, cases[i].text);
        assert_int_equal(err.code, cases[i].code);
        assert_int_equal(amqp_error_is_hard(err.code), cases[i].hard);
    }
}

static void test_long_text_keeps_every_whole_character_that_fits(void **)
{
    const char *characters[] = {"e", "\xC3\xA9", "\xE2\x82\xAC", "\xF0\x9F\x90\x87"};
    for (size_t i = 0; i < ARRAY_LEN(characters); i++) {
        size_t width = strlen(characters[i]);
        for (int padding = 200; padding < 300; padding++) {
            struct amqp_error err;
            amqp_error_set(&err, AMQP_NOT_FOUND, "%*s%s", padding, "", characters[i]);
            size_t before = strlen("NOT_FOUND - ") + (size_t)padding;
            size_t want = before + width <= 255 ? before + width : MIN(before, 255);
            assert_int_equal(strlen(err.text), want);
            assert_null(strchr(err.text, '?'));
        }
    }
}

static void test_only_well_formed_utf8_is_valid(void **)
{
    const struct {
        const char *name, *text;
        bool want;
    } cases[] = {
        {"empty", "", true},
        {"every width", "a\xC2\x80\xE0\xA0\x80\xF0\x90\x80\x80", true},
        {"the last character", "\xF4\x8F\xBF\xBF", true},
        {"past the last", "\xF4\x90\x80\x80", false},
        {"lone continuation", "\x80", false},
        {"cut short", "\xE2\x82", false},
        {"interrupted", "\xE2\x82z", false},
        {"overlong", "\xC0\xAF", false},
        {"surrogate", "\xED\xA0\x80", false},
        {"no such lead", "\xF9\x80\x80\x80", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (amqp_text_is_valid(bytes_of_string(cases[i].text)) != cases[i].want)
            fail_msg("%s", cases[i].name);
}

static void test_text_is_valid_whatever_it_quotes(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 2000; round++) {
        char quoted[300] = "";
        for (size_t i = pick_below(&seed, sizeof quoted); i--;)
            quoted[i] = (char)(1 + pick_below(&seed, 255));
        struct amqp_error err;
        amqp_error_set(&err, AMQP_NOT_FOUND, "%s", quoted);
        assert_true(amqp_text_is_valid(bytes_of_string(err.text)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_starts_with_the_name_of_the_code),
        cmocka_unit_test(test_long_text_keeps_every_whole_character_that_fits),
        cmocka_unit_test(test_only_well_formed_utf8_is_valid),
        cmocka_unit_test(test_text_is_valid_whatever_it_quotes),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
