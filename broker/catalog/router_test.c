#include "broker/catalog/router.h"

#include "proto/codec_testkit.h"
#include "proto/containers.h"

#include <time.h>

static const struct bytes nothing;

/* Each target is a letter. Returns them in order, until the next call. */
static const char *match(struct router *router, struct bytes key, struct bytes headers)
{
    static char letters[32];
    void **targets = nullptr;
    router_match(router, key, headers, &targets);
    char *end = letters;
    for (int letter = 'A'; letter <= 'Z'; letter++)
        ARRAY_FOREACH (target, targets)
            if (*(const char *)*target == letter)
                *end++ = (char)letter;
    *end = '\0';
    arrfree(targets);
    return letters;
}

static struct route *add(struct router *router, const char *key, const char *arguments,
                         const char *letter)
{
    return router_add(router, bytes_of_string(key), bytes_of_string(arguments), (void *)letter);
}

static void test_each_type_routes_by_its_own_rule(void **)
{
    const struct {
        enum exchange_type type;
        struct bytes key, headers;
        const char *want;
    } cases[] = {
        {EXCHANGE_DIRECT, WIRE("a.b"), nothing, "AB"},
        {EXCHANGE_DIRECT, WIRE("a.*"), nothing, "C"},
        {EXCHANGE_DIRECT, WIRE("a.b\0"), nothing, ""},
        {EXCHANGE_DIRECT, nothing, nothing, "D"},
        {EXCHANGE_FANOUT, WIRE("z"), nothing, "AABCD"},
        {EXCHANGE_TOPIC, WIRE("a.b"), nothing, "AABC"},
        {EXCHANGE_TOPIC, WIRE("z"), nothing, "A"},
        {EXCHANGE_TOPIC, nothing, nothing, "AD"},
        {EXCHANGE_HEADERS, WIRE("a.b"), nothing, "D"},
        {EXCHANGE_HEADERS, nothing, WIRE("\1hb\2"), "BCD"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct router *router = router_new(cases[i].type);
        assert_string_equal(match(router, cases[i].key, cases[i].headers), "");
        add(router, "a.b", "\1hb\1", "A");
        add(router, "#", "\1hb\1", "A");
        add(router, "a.b", "\1hb\2", "B");
        add(router, "a.*", "\1hV", "C");
        add(router, "", "", "D");
        const char *got = match(router, cases[i].key, cases[i].headers);
        if (strcmp(got, cases[i].want) != 0)
            fail_msg("case %zu: got '%s'", i, got);
        router_free(router);
    }
}

static void test_a_route_outlives_the_key_of_its_twin(void **)
{
    for (enum exchange_type type = EXCHANGE_DIRECT; type <= EXCHANGE_HEADERS; type++) {
        struct router *router = router_new(type);
        char key[] = "a.b";
        struct route *first = add(router, key, "", "A"), *second = add(router, "a.b", "", "B");
        router_remove(router, first);
        memset(key, 'z', sizeof key);
        assert_string_equal(match(router, WIRE("a.b"), nothing), "B");
        router_remove(router, second);
        assert_string_equal(match(router, WIRE("a.b"), nothing), "");
        add(router, "a.b", "", "C");
        assert_string_equal(match(router, WIRE("a.b"), nothing), "C");
        router_free(router);
    }
}

static void test_only_a_headers_exchange_checks_x_match(void **)
{
    for (enum exchange_type type = EXCHANGE_DIRECT; type <= EXCHANGE_HEADERS; type++) {
        struct amqp_error err;
        assert_int_equal(router_check_binding(type, WIRE("\7x-matchV"), &err),
                         type == EXCHANGE_HEADERS ? ST_REFUSED : ST_OK);
    }
}

static clock_t time_matches(struct router *router)
{
    clock_t start = clock();
    for (int i = 0; i < 5000; i++)
        assert_string_equal(match(router, WIRE("a.b.c"), nothing), "A");
    return clock() - start;
}

static void test_unrelated_bindings_cost_nothing(void **)
{
    const char *prefixes[] = {"", "a.", "a.*.", "#.", "a.#.b."};
    const enum exchange_type types[] = {EXCHANGE_DIRECT, EXCHANGE_TOPIC};
    enum { UNRELATED = 100000 };
    char (*keys)[24] = must_calloc(UNRELATED, sizeof *keys);
    for (size_t t = 0; t < ARRAY_LEN(types); t++) {
        struct router *router = router_new(types[t]);
        add(router, "a.b.c", "", "A");
        clock_t alone = time_matches(router);
        for (size_t i = 0; i < UNRELATED; i++) {
            snprintf(keys[i], sizeof *keys, "%s%zu", prefixes[i % ARRAY_LEN(prefixes)], i);
            add(router, keys[i], "", "B");
        }
        /* A scan would be thousands of times slower, so the margin can be wide. */
        assert_true(time_matches(router) < 50 * alone + CLOCKS_PER_SEC / 20);
        router_free(router);
    }
    free(keys);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_type_routes_by_its_own_rule),
        cmocka_unit_test(test_a_route_outlives_the_key_of_its_twin),
        cmocka_unit_test(test_only_a_headers_exchange_checks_x_match),
        cmocka_unit_test(test_unrelated_bindings_cost_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
