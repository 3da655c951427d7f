#include "broker/ledger.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { KEYS = 3000 };

static void assert_matches(const struct ledger *l, const bool present[KEYS], uint64_t from)
{
    const struct ledger_item *item = ledger_seek(l, from);
    for (uint64_t key = from; key < KEYS; key++) {
        if (!present[key])
            continue;
        assert_true(item && item->key == key && item->value == ~key);
        item = ledger_next(l, (struct ledger_item *)item);
    }
    assert_null(item);
}

static void test_it_matches_an_array_of_flags(void **)
{
    for (unsigned seed = 1; seed <= 20; seed++) {
        unsigned rng = seed;
        struct ledger l = {};
        bool present[KEYS] = {};
        size_t count = 0;
        for (uint64_t next = 0; next < KEYS; next += rand_r(&rng) % 8 ? 1 : 3) {
            ledger_append(&l, (struct ledger_item){next, &l, ~next, 0});
            present[next] = true;
            count++;
            if ((unsigned)rand_r(&rng) % (2 + seed) > 0)
                continue;
            /* A range, from the oldest or among the newest, removed while it is walked. */
            uint64_t first = rand_r(&rng) % 3 ? next - MIN(next, (uint64_t)rand_r(&rng) % 40) : 0;
            int left = rand_r(&rng) % 30;
            LEDGER_FOREACH (item, &l, first) {
                if (left-- == 0)
                    break;
                while (!present[first])
                    first++;
                assert_int_equal(item->key, first);
                present[first] = false;
                count--;
                ledger_remove(&l, item);
            }
            assert_int_equal(l.count, count);
            assert_matches(&l, present, (uint64_t)rand_r(&rng) % (next + 2));
        }
        assert_matches(&l, present, 0);
        ledger_free(&l);
    }
}

static void test_items_that_stay_pin_only_their_own_memory(void **)
{
    struct ledger l = {};
    enum { BURST = 20000 };
    for (uint64_t key = 0; key <= BURST; key++)
        ledger_append(&l, (struct ledger_item){.key = key, .owner = &l});
    LEDGER_FOREACH (item, &l, 1)
        if (item->key < BURST)
            ledger_remove(&l, item);
    for (uint64_t key = BURST + 1; key < (uint64_t)5 * BURST; key++) {
        ledger_append(&l, (struct ledger_item){.key = key, .owner = &l});
        ledger_remove(&l, ledger_seek(&l, key - 1));
    }
    assert_int_equal(l.count, 2);
    assert_true(l.capacity <= 4096);
    ledger_free(&l);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_matches_an_array_of_flags),
        cmocka_unit_test(test_items_that_stay_pin_only_their_own_memory),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
