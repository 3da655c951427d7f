#include "broker/admin/description.h"
#include "broker/admin/json_text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Takes over both. */
static void expect_as_jansson_writes(struct writer *text, json_t *value)
{
    char *expected = json_dumps(value, ANSWER_JSON_FLAGS);
    assert_non_null(expected);
    write_u8(text, '\0');
    assert_string_equal((const char *)text->data, expected);
    free(expected);
    writer_free(text);
    json_decref(value);
}

static void check(json_t *value)
{
    struct writer text = {};
    write_json(&text, value);
    expect_as_jansson_writes(&text, value);
}

static void test_values_are_written_as_jansson_writes_them(void **)
{
    const char *cases[] = {
        "[{}, [], null, true, false, \"\", [[1], {\"a\": {}, \"b\": \"{\", \"{\": 1, \"\": 2}]]",
        "[0, -1, 10, 9223372036854775807, -9223372036854775808]",
        "[0.0, -0.0, -1.5, 0.05, 0.25, 1e-7, 99999999999999.9, 1e14, 1e15, 1.7e308]",
        "{\"\\u00e9\\n\": \"\\ud83d\\ude00\"}",
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        check(json_loads(cases[i], 0, nullptr));
    for (int c = 0; c <= INT8_MAX; c++)
        check(json_stringn((char[]){'a', (char)c, 'b'}, 3));
    for (uint64_t tenths = 0; tenths < UINT64_MAX / 2; tenths += 1 + tenths / 100)
        check(json_real((double)tenths / 10));
}

static void fill(struct description d)
{
    describe_text(d, "name", BYTES_LITERAL("not \xFF UTF-8"));
    description_end(describe_part(d, "empty"));
    struct description part = describe_part(d, "part");
    describe_count(part, "count", 12);
    describe_real(part, "rate", 0.3);
    description_end(part);
    describe_flag(d, "flag", true);
    describe_json(d, "list", json_pack("[i, n]", 1));
    description_end(d);
}

static void test_both_forms_of_a_description_agree(void **)
{
    struct writer text = {};
    json_t *object = json_object();
    fill(description_begin(&text));
    fill((struct description){.object = object});
    assert_int_equal(json_object_size(object), 5);
    expect_as_jansson_writes(&text, object);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_are_written_as_jansson_writes_them),
        cmocka_unit_test(test_both_forms_of_a_description_agree),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
