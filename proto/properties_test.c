#include "proto/properties.h"

#include "proto/codec_testkit.h"

#define EVERY_PROPERTY                                                                             \
    WIRE("\377\374\2ct\2ce\0\0\0\3\1kV\2\11\2co\2re\2ex\2me\0\0\0\0\0\0\1\0\2ty\2us\2ap\2cl")

static struct properties parse(struct bytes raw)
{
    struct properties properties;
    struct amqp_error err;
    memset(&properties, 0xFF, sizeof properties);
    if (properties_parse(raw, &properties, &err) != ST_OK)
        fail_msg("%s", err.text);
    return properties;
}

static void test_each_property_lands_in_its_field(void **)
{
    struct properties p = parse(EVERY_PROPERTY);
    const struct {
        struct bytes got;
        const char *want;
    } cases[] = {
        {p.content_type, "ct"}, {p.content_encoding, "ce"},
        {p.headers, "\1kV"},    {p.correlation_id, "co"},
        {p.reply_to, "re"},     {p.expiration, "ex"},
        {p.message_id, "me"},   {p.type, "ty"},
        {p.user_id, "us"},      {p.app_id, "ap"},
        {p.cluster_id, "cl"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        if (!bytes_is(cases[i].got, cases[i].want))
            fail_msg("%s: got %.*s", cases[i].want, BYTES_FORMAT(cases[i].got));
    assert_int_equal(p.delivery_mode, 2);
    assert_int_equal(p.priority, 9);
    assert_int_equal(p.timestamp, 256);
}

static void test_absent_properties_are_empty(void **)
{
    struct properties p = parse(WIRE("\0\0"));
    assert_int_equal(p.flags + p.delivery_mode + p.priority + p.timestamp, 0);
    assert_int_equal(p.headers.len + p.expiration.len + p.reply_to.len + p.user_id.len, 0);
}

static void test_malformed_properties_are_refused(void **)
{
    const struct {
        struct bytes raw;
        const char *want;
    } cases[] = {
        {WIRE(""), "truncated"},           {WIRE("\20\0"), "truncated"},
        {WIRE("\200\0\3ab"), "truncated"}, {WIRE("\40\0\377\377\377\377"), "truncated"},
        {WIRE("\0\0x"), "stray"},          {WIRE("\0\1\0\0"), "unknown property flags"},
        {WIRE("\0\2"), "truncated"},       {WIRE("\40\0\0\0\0\3\1kZ"), "unknown type"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct properties p;
        struct amqp_error err = {};
        enum status got = properties_parse(cases[i].raw, &p, &err);
        if (got != ST_REFUSED || err.code != AMQP_FRAME_ERROR || !strstr(err.text, cases[i].want))
            fail_msg("case %zu: got '%s'", i, err.text);
    }
}

static void test_every_subset_survives_a_round_trip(void **)
{
    struct properties p = parse(EVERY_PROPERTY);
    for (unsigned flags = 0; flags <= UINT16_MAX; flags += PROPERTY_CLUSTER_ID) {
        struct writer first = {}, second = {};
        p.flags = (uint16_t)flags;
        properties_write(&first, &p);
        struct properties again = parse(writer_bytes(&first));
        properties_write(&second, &again);
        expect_written("subset", &second, writer_bytes(&first));
        writer_free(&first);
    }
}

static void test_whatever_parses_is_written_back_unchanged(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        struct bytes raw = damaged_copy(&seed, EVERY_PROPERTY);
        struct properties p;
        struct amqp_error err;
        if (properties_parse(raw, &p, &err) == ST_OK) {
            struct writer w = {};
            properties_write(&w, &p);
            expect_written("damaged", &w, raw);
        }
        bytes_free(raw);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_property_lands_in_its_field),
        cmocka_unit_test(test_absent_properties_are_empty),
        cmocka_unit_test(test_malformed_properties_are_refused),
        cmocka_unit_test(test_every_subset_survives_a_round_trip),
        cmocka_unit_test(test_whatever_parses_is_written_back_unchanged),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
