#include "proto/buffer.h"
#include "proto/codec_testkit.h"

static void test_a_large_buffer_leaves_its_memory_to_the_next(void **)
{
    struct spares s = {};
    buffer_unref(spares_new_buffer(&s, MIN_SPARE_BYTES - 1));
    assert_int_equal(s.count, 0);
    struct buffer *first = spares_new_buffer(&s, MIN_SPARE_BYTES + 1);
    const uint8_t *memory = first->data;
    buffer_unref(first);
    assert_int_equal(s.count, 1);

    struct writer w = {};
    write_bytes(&w, BYTES_LITERAL("begun"));
    spares_reserve(&s, &w, MIN_SPARE_BYTES + KIB);
    assert_true(w.data == memory && s.count == 0 && s.bytes == 0);
    assert_true(bytes_is(writer_bytes(&w), "begun"));
    memset(writer_extend(&w, MIN_SPARE_BYTES + KIB), 0, MIN_SPARE_BYTES + KIB);
    assert_ptr_equal(w.data, memory);
    writer_free(&w);
}

static void test_little_is_kept_and_not_for_long(void **)
{
    struct spares s = {};
    struct buffer *buffers[2 * MAX_SPARES_BYTES / MIN_SPARE_BYTES];
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
        buffers[i] = spares_new_buffer(&s, MIN_SPARE_BYTES);
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++)
        buffer_unref(buffers[i]);
    buffer_unref(spares_new_buffer(&s, MAX_SPARES_BYTES + 1));
    assert_in_range(s.bytes, MAX_SPARES_BYTES - MIN_SPARE_BYTES, MAX_SPARES_BYTES);

    spares_age(&s, 1000);
    buffer_unref(spares_new_buffer(&s, MIN_SPARE_BYTES));
    spares_age(&s, 1999);
    assert_true(s.count > 1);
    spares_age(&s, 2000);
    assert_int_equal(s.count, 1);
    spares_age(&s, 3000);
    assert_true(s.count == 0 && s.bytes == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_large_buffer_leaves_its_memory_to_the_next),
        cmocka_unit_test(test_little_is_kept_and_not_for_long),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
