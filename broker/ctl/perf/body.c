#include "broker/ctl/perf/body.h"

static const uint64_t GOLDEN_RATIO = UINT64_C(0x9E3779B97F4A7C15);

static uint64_t scramble(uint64_t value)
{
    value *= GOLDEN_RATIO;
    return (value ^ value >> 32) * GOLDEN_RATIO;
}

struct bodies bodies_new(uint64_t salt, uint64_t size)
{
    size_t len = roundup(NOISE_PERIOD + size, sizeof(uint64_t));
    uint8_t *noise = must_realloc(nullptr, len);
    for (size_t at = 0; at < len; at += sizeof(uint64_t))
        store_be64(noise + at, scramble(salt + at));
    return (struct bodies){salt, size, noise};
}

void bodies_free(struct bodies *bodies)
{
    free(bodies->noise);
}

/* A producer's bodies follow one another in the noise, which suits the processor's prefetching. */
static const uint8_t *noise_of(const struct bodies *bodies, const struct stamp *stamp)
{
    return bodies->noise +
           (stamp->number * (bodies->size | 1) + stamp->producer * GOLDEN_RATIO) % NOISE_PERIOD;
}

/* The time, with a check of the whole stamp below it. */
static uint64_t seal(const struct bodies *bodies, uint64_t identity, uint64_t due_us)
{
    uint64_t time = due_us << STAMP_CHECK_BITS;
    return time | scramble(scramble(identity ^ bodies->salt) ^ time) >> (64 - STAMP_CHECK_BITS);
}

void body_store(const struct bodies *bodies, const struct stamp *stamp, uint64_t from, size_t len,
                uint8_t *to)
{
    memcpy(to, noise_of(bodies, stamp) + from, len);
    if (from > 0)
        return;
    uint64_t identity = (uint64_t)stamp->producer << STAMP_NUMBER_BITS | stamp->number;
    store_be64(store_be64(to, identity), seal(bodies, identity, stamp->due_us));
}

static void read_stamp(const struct bodies *bodies, struct body_check *check, const uint8_t *head)
{
    uint64_t identity = load_be64(head), sealed = load_be64(head + sizeof identity);
    check->stamp = (struct stamp){.due_us = sealed >> STAMP_CHECK_BITS,
                                  .number = identity & STAMP_MAX_NUMBER,
                                  .producer = (uint32_t)(identity >> STAMP_NUMBER_BITS)};
    check->is_damaged |= sealed != seal(bodies, identity, check->stamp.due_us);
}

void body_check_part(const struct bodies *bodies, struct body_check *check, struct bytes part)
{
    uint64_t at = check->taken;
    check->taken += part.len;
    if (check->taken > bodies->size)
        return;
    if (at == 0 && part.len >= STAMP_BYTES) {
        read_stamp(bodies, check, part.ptr);
    } else if (at < STAMP_BYTES) {
        bytes_store(check->head + at, bytes_slice(part, 0, MIN(part.len, STAMP_BYTES - at)));
        if (check->taken < STAMP_BYTES)
            return;
        read_stamp(bodies, check, check->head);
    }
    uint64_t from = MAX(at, STAMP_BYTES);
    check->is_damaged |= memcmp(part.ptr + (from - at), noise_of(bodies, &check->stamp) + from,
                                check->taken - from) != 0;
}
