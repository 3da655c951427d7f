#include "broker/queue/heap.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { NODES = 100 };

static void test_the_first_is_always_the_least(void **)
{
    unsigned rng = 1;
    struct heap heap = {};
    struct heap_node nodes[NODES] = {};
    uint64_t ranks[NODES] = {}; /* The key as one number; 0 while out of the heap. */
    for (int step = 0; step < 50000; step++) {
        size_t i = (size_t)rand_r(&rng) % NODES;
        int choice = rand_r(&rng) % 8;
        if (choice == 0 && heap_first(&heap))
            i = (size_t)(heap_first(&heap) - nodes);
        if (choice < 3) {
            heap_remove(&heap, &nodes[i]);
            ranks[i] = 0;
        } else {
            uint64_t *key = nodes[i].key;
            key[0] = 1 + (uint64_t)rand_r(&rng) % 8;
            key[1] = (uint64_t)rand_r(&rng) % 4;
            key[2] = i;
            heap_update(&heap, &nodes[i]);
            ranks[i] = key[0] << 32 | key[1] << 16 | key[2];
        }

        const struct heap_node *least = nullptr;
        for (i = 0; i < NODES; i++) {
            assert_int_equal(nodes[i].position != 0, ranks[i] != 0);
            if (ranks[i] && (!least || ranks[i] < ranks[least - nodes]))
                least = &nodes[i];
        }
        assert_ptr_equal(heap_first(&heap), least);
    }
    arrfree(heap.nodes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_first_is_always_the_least)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
