#include "broker/meter.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void test_the_rate_follows_the_traffic(void **)
{
    enum { START_MS = 40 * METER_PERIOD_MS };
    const struct {
        const char *name;
        uint64_t busy_ms, read_ms;
        double want;
    } cases[] = {
        {"just begun", 500, 500, 500.0 / 3},
        {"steady, at the start of a period", 10000, 10000, 1000},
        {"steady, within a period", 11200, 11200, 1000},
        {"stopped a moment ago", 10000, 11500, 625},
        {"stopped a period ago", 10000, 12500, 0},
        {"stopped long ago", 11200, 99000, 0},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct meter *m = meter_new(OCTET_COUNTS);
        for (uint64_t ms = 0; ms < cases[i].busy_ms; ms++)
            meter_add(m, OCTETS_SENT, 1, START_MS + ms);
        double got = meter_rate(m, OCTETS_SENT, START_MS + cases[i].read_ms);
        if (got < cases[i].want - 0.01 || got > cases[i].want + 0.01)
            fail_msg("%s: got %f", cases[i].name, got);
        assert_int_equal(m->totals[OCTETS_SENT], cases[i].busy_ms);
        assert_true(meter_rate(m, OCTETS_RECEIVED, START_MS + cases[i].read_ms) == 0);
        meter_unref(m);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_rate_follows_the_traffic)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
