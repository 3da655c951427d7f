#include "proto/table.h"

#include "proto/codec_testkit.h"

static struct field element_of(struct bytes encoded)
{
    struct field field = {};
    assert_true(table_array_next(&encoded, &field));
    assert_int_equal(encoded.len, 0);
    return field;
}

static void test_every_type_is_read_and_named(void **)
{
    const struct {
        struct bytes encoded;
        const char *type, *text;
    } cases[] = {
        {WIRE("t\2"), "bool", "true"},
        {WIRE("b\377"), "byte", "-1"},
        {WIRE("B\377"), "unsignedbyte", "255"},
        {WIRE("s\377\376"), "short", "-2"},
        {WIRE("u\377\376"), "unsignedshort", "65534"},
        {WIRE("I\377\377\377\375"), "signedint", "-3"},
        {WIRE("i\377\377\377\375"), "unsignedint", "4294967293"},
        {WIRE("l\200\0\0\0\0\0\0\0"), "long", "-9223372036854775808"},
        {WIRE("L\377\377\377\377\377\377\377\377"), "long", "-1"},
        {WIRE("f\77\300\0\0"), "float", "1.5"},
        {WIRE("d\77\370\0\0\0\0\0\0"), "double", "1.5"},
        {WIRE("D\2\0\0\1\72"), "decimal", "{2,314}"},
        {WIRE("S\0\0\0\2hi"), "longstr", "hi"},
        {WIRE("x\0\0\0\0"), "binary", ""},
        {WIRE("A\0\0\0\4b\1t\0"), "array", "[1,false]"},
        {WIRE("T\0\0\0\0\0\0\1\0"), "timestamp", "256"},
        {WIRE("F\0\0\0\10\1ab\1\1bb\2"), "table", "{a=1,b=2}"},
        {WIRE("V"), "void", "undefined"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct field field = element_of(cases[i].encoded);
        assert_string_equal(field_type_name(field.type), cases[i].type);
        assert_string_equal(field_format(&field).text, cases[i].text);

        struct writer w = {};
        table_write_value(&w, nullptr, field.type, field.value);
        expect_written(cases[i].type, &w, cases[i].encoded);
    }
}

static void test_values_are_described_as_rabbitmq_does(void **)
{
    struct field ttl = element_of(WIRE("I\0\0\3\350"));
    assert_string_equal(field_describe(&ttl).text, "the value '1000' of type 'signedint'");
    assert_string_equal(field_describe(nullptr).text, "none");

    uint8_t text[1000];
    memset(text, 'x', sizeof text);
    struct field lengthy = {.type = FIELD_STRING, .value = {text, sizeof text}};
    assert_int_equal(strlen(field_describe(&lengthy).text), 255);
}

static void test_malformed_tables_are_refused(void **)
{
    const struct {
        struct bytes table;
        const char *want;
    } cases[] = {
        {WIRE("\5ab"), "table field '' is truncated"},
        {WIRE("\1k"), "table field 'k' is truncated"},
        {WIRE("\1kI\0\0\0"), "table field 'k' is truncated"},
        {WIRE("\1kS\377\377\377\377x"), "table field 'k' is truncated"},
        {WIRE("\1kU\0\0"), "table field 'k' has unknown type 0x55"},
        {WIRE("\1kF\0\0\0\3\1nb\1zV"), "table field 'n' is truncated"},
        {WIRE("\1kA\0\0\0\1\377"), "array field '' has unknown type 0xff"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct amqp_error err = {};
        enum status got = table_validate(cases[i].table, &err);
        if (got != ST_REFUSED || err.code != AMQP_FRAME_ERROR || !strstr(err.text, cases[i].want))
            fail_msg("case %zu: got '%s'", i, err.text);
    }
}

static enum status validate_nested(size_t depth)
{
    struct writer w = {};
    size_t starts[TABLE_DEPTH_MAX + 1];
    for (size_t i = 1; i < depth; i++)
        starts[i] = i % 2 ? table_begin_array(&w, "k") : table_begin_table(&w, nullptr);
    for (size_t i = depth - 1; i > 0; i--)
        table_end(&w, starts[i]);
    struct amqp_error err;
    enum status status = table_validate(writer_bytes(&w), &err);
    writer_free(&w);
    return status;
}

static void test_nesting_is_limited(void **)
{
    assert_int_equal(validate_nested(1), ST_OK);
    assert_int_equal(validate_nested(TABLE_DEPTH_MAX), ST_OK);
    assert_int_equal(validate_nested(TABLE_DEPTH_MAX + 1), ST_REFUSED);
}

static void test_find_gives_the_first_field_of_that_name(void **)
{
    struct bytes table = WIRE("\2abb\1\1ab\2\1ab\3");
    struct field field = {};
    int64_t integer = 0;
    struct bytes text;
    bool flag;
    assert_false(table_find(table, "b", &field));
    assert_false(table_find((struct bytes){}, "", &field));
    assert_true(table_find(table, "a", &field));
    assert_true(field_integer(&field, &integer));
    assert_int_equal(integer, 2);
    assert_false(field_string(&field, &text) || field_bool(&field, &flag));
}

static void test_equivalent_values_are_equal(void **)
{
    const struct {
        const char *name;
        struct bytes a, b;
        bool want;
    } cases[] = {
        {"integer widths", WIRE("b\377"), WIRE("I\377\377\377\377"), true},
        {"signs", WIRE("b\377"), WIRE("B\377"), false},
        {"number and text", WIRE("b\1"), WIRE("S\0\0\0\0011"), false},
        {"number and boolean", WIRE("b\1"), WIRE("t\1"), false},
        {"two truths", WIRE("t\1"), WIRE("t\2"), true},
        {"float widths", WIRE("f\77\300\0\0"), WIRE("d\77\370\0\0\0\0\0\0"), true},
        {"two zeros", WIRE("f\200\0\0\0"), WIRE("f\0\0\0\0"), true},
        {"voids", WIRE("V"), WIRE("V"), true},
        {"empty containers", WIRE("A\0\0\0\0"), WIRE("F\0\0\0\0"), false},
        {"widths in arrays", WIRE("A\0\0\0\2b\1"), WIRE("A\0\0\0\3s\0\1"), true},
        {"order in arrays", WIRE("A\0\0\0\3Vb\1"), WIRE("A\0\0\0\3b\1V"), false},
        {"order in tables", WIRE("F\0\0\0\6\1aV\1bV"), WIRE("F\0\0\0\6\1bV\1aV"), true},
        {"names in tables", WIRE("F\0\0\0\3\1aV"), WIRE("F\0\0\0\3\1bV"), false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct field a = element_of(cases[i].a), b = element_of(cases[i].b);
        if (field_equal(&a, &b) != cases[i].want || field_equal(&b, &a) != cases[i].want)
            fail_msg("%s", cases[i].name);
    }
}

static void test_the_canonical_form_is_sorted_and_widened(void **)
{
    const struct {
        const char *name;
        struct bytes table, want;
    } cases[] = {
        {"empty", {}, {}},
        {"sorted", WIRE("\1bV\2abV\1aV\0V"), WIRE("\0V\1aV\2abV\1bV")},
        {"widened", WIRE("\1as\1\0"), WIRE("\1al\0\0\0\0\0\0\1\0")},
        {"first of a name", WIRE("\1at\7\1bV\1at\0"), WIRE("\1at\1\1bV")},
        {"nested", WIRE("\1kF\0\0\0\6\1bV\1aV"), WIRE("\1kF\0\0\0\6\1aV\1bV")},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct writer w = {};
        table_write_canonical(&w, cases[i].table);
        expect_written(cases[i].name, &w, cases[i].want);
    }
}

#define SAMPLE                                                                                     \
    WIRE("\1sS\0\0\0\2hi\1tT\0\0\0\0\0\0\0\5\1dd\77\370\0\0\0\0\0\0"                               \
         "\1aA\0\0\0\22l\0\0\0\0\0\0\0\7F\0\0\0\4\1bt\1\1cV")

static void test_writers_build_nested_tables(void **)
{
    struct writer w = {};
    table_write_string(&w, "s", WIRE("hi"));
    table_write_timestamp(&w, "t", 5);
    table_write_value(&w, "d", FIELD_DOUBLE, WIRE("\x3f\xf8\0\0\0\0\0\0"));
    size_t array = table_begin_array(&w, "a");
    table_write_int64(&w, nullptr, 7);
    size_t table = table_begin_table(&w, nullptr);
    table_write_bool(&w, "b", true);
    table_end(&w, table);
    table_end(&w, array);
    table_write_field(&w, &(struct field){.name = WIRE("c"), .type = FIELD_VOID});
    expect_written("sample", &w, SAMPLE);
}

static void check_valid_table(struct bytes table)
{
    struct writer copy = {}, once = {}, twice = {};
    table_write_canonical(&once, table);
    table_write_canonical(&twice, writer_bytes(&once));
    expect_written("canonical form is stable", &twice, writer_bytes(&once));

    struct bytes rest = table;
    for (struct field field, first, canonical; table_next(&rest, &field);) {
        table_write_field(&copy, &field);
        assert_true(table_find_bytes(table, field.name, &first) &&
                    table_find_bytes(writer_bytes(&once), field.name, &canonical) &&
                    field_equal(&first, &canonical));
        assert_true(strlen(field_describe(&field).text) > 0);
    }
    expect_written("copy", &copy, table);
    writer_free(&once);
}

static void test_whatever_validates_can_be_used(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        struct bytes table = damaged_copy(&seed, SAMPLE);
        struct amqp_error err;
        if (table_validate(table, &err) == ST_OK)
            check_valid_table(table);
        bytes_free(table);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_type_is_read_and_named),
        cmocka_unit_test(test_values_are_described_as_rabbitmq_does),
        cmocka_unit_test(test_malformed_tables_are_refused),
        cmocka_unit_test(test_nesting_is_limited),
        cmocka_unit_test(test_find_gives_the_first_field_of_that_name),
        cmocka_unit_test(test_equivalent_values_are_equal),
        cmocka_unit_test(test_the_canonical_form_is_sorted_and_widened),
        cmocka_unit_test(test_writers_build_nested_tables),
        cmocka_unit_test(test_whatever_validates_can_be_used),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
