/* broker/ctl/perf/body.h: makes and checks the bodies of messages. A body is a stamp that says
 * which message it is, and then noise that the stamp selects, so it does not compress. */
#pragma once
#include "proto/bytes.h"

enum { STAMP_BYTES = 16, STAMP_NUMBER_BITS = 48, STAMP_CHECK_BITS = 20, NOISE_PERIOD = 4 * MIB };
#define STAMP_MAX_NUMBER ((UINT64_C(1) << STAMP_NUMBER_BITS) - 1)

struct stamp {
    uint64_t due_us; /* When it was meant to be sent. */
    uint64_t number; /* Each producer counts from 0. */
    uint32_t producer;
};

struct bodies {
    uint64_t salt, size;
    uint8_t *noise;
};

/* A body that arrives in parts. Start it as zeros. */
struct body_check {
    uint64_t taken;
    uint8_t head[STAMP_BYTES];
    struct stamp stamp;
    bool is_damaged;
};

struct bodies bodies_new(uint64_t salt, uint64_t size);
void bodies_free(struct bodies *bodies);

/* Stores `len` bytes of a body, starting at its byte `from`. No part may split the stamp. */
void body_store(const struct bodies *bodies, const struct stamp *stamp, uint64_t from, size_t len,
                uint8_t *to);

void body_check_part(const struct bodies *bodies, struct body_check *check, struct bytes part);

static inline bool body_is_intact(const struct bodies *bodies, const struct body_check *check)
{
    return !check->is_damaged && check->taken == bodies->size;
}
