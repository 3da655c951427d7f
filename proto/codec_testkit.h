/* proto/codec_testkit.h: what the tests of the codec and of routing share. */
#pragma once
#include "proto/bytes.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Wire bytes as a string. Escapes are octal, which unlike hex cannot swallow a following letter. */
#define WIRE(text) BYTES_LITERAL(text)

static inline size_t pick_below(unsigned *seed, size_t bound)
{
    return (size_t)rand_r(seed) % bound;
}

/* Checks what was written, and frees it. */
static inline void expect_written(const char *name, struct writer *w, struct bytes want)
{
    if (!bytes_equal(writer_bytes(w), want))
        fail_msg("%s: the %zu bytes written are not the %zu wanted", name, w->len, want.len);
    writer_free(w);
}

/* A copy, for bytes_free, with a few bytes changed and perhaps cut short. It has no slack, so
 * that a sanitizer sees any read past its end. */
static inline struct bytes damaged_copy(unsigned *seed, struct bytes original)
{
    if (pick_below(seed, 4) == 0)
        original.len = pick_below(seed, original.len + 1);
    struct bytes copy = bytes_copy(original);
    for (size_t changes = pick_below(seed, 3); changes && copy.len; changes--)
        ((uint8_t *)copy.ptr)[pick_below(seed, copy.len)] = (uint8_t)pick_below(seed, 256);
    return copy;
}
