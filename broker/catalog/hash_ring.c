/* The hash space is cut into buckets, each won by a destination through weighted rendezvous
 * hashing. A bucket's winner is worked out when it is first hit after a change. */
#include "broker/catalog/hash_ring.h"

#include "proto/containers.h"
#include "proto/table.h"

#include <math.h>

enum { BUCKETS = 1 << 15, MAX_WEIGHT_DIGITS = 9 };

struct contender {
    const void *handle;
    void *target;
    uint64_t seed;
    uint32_t weight;
};

struct hash_ring {
    struct bytes header, property;
    bool hashes_header;
    struct contender *contenders;
    void **winners; /* By bucket, or nullptr after a change. */
};

struct hash_ring *hash_ring_new(struct bytes arguments)
{
    struct hash_ring *ring = NEW(struct hash_ring);
    struct field field;
    ring->hashes_header =
        table_find(arguments, "hash-header", &field) && field_string(&field, &ring->header);
    if (table_find(arguments, "hash-property", &field))
        field_string(&field, &ring->property);
    return ring;
}

static void forget_winners(struct hash_ring *ring)
{
    free(ring->winners);
    ring->winners = nullptr;
}

void hash_ring_free(struct hash_ring *ring)
{
    forget_winners(ring);
    arrfree(ring->contenders);
    free(ring);
}

/* 0 unless the key is a whole number. */
static uint32_t weight_of(struct bytes key)
{
    uint32_t weight = 0;
    for (size_t i = 0; i < key.len; i++) {
        if (key.ptr[i] < '0' || key.ptr[i] > '9' || i == MAX_WEIGHT_DIGITS)
            return 0;
        weight = 10 * weight + (key.ptr[i] - '0');
    }
    return weight;
}

enum status hash_ring_check_binding(struct bytes key, struct amqp_error *err)
{
    if (weight_of(key) > 0)
        return ST_OK;
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                       "The binding key must be an integer greater than 0, the destination's "
                       "weight: '%.*s'",
                       BYTES_FORMAT(key));
}

void hash_ring_add(struct hash_ring *ring, const void *handle, struct bytes key, struct bytes name,
                   void *target)
{
    arrput(ring->contenders,
           ((struct contender){handle, target, XXH3_64bits(name.ptr, name.len), weight_of(key)}));
    forget_winners(ring);
}

void hash_ring_remove(struct hash_ring *ring, const void *handle)
{
    size_t at = 0;
    while (ring->contenders[at].handle != handle)
        at++;
    arrdel(ring->contenders, at);
    forget_winners(ring);
}

static void *winner(const struct hash_ring *ring, uint32_t bucket)
{
    uint8_t name[4];
    store_be32(name, bucket);
    void *best = nullptr;
    double best_time = INFINITY;
    ARRAY_FOREACH (c, ring->contenders) {
        /* The first of several exponential waits ends in proportion to its rate. */
        double uniform = (double)((XXH3_64bits_withSeed(name, sizeof name, c->seed) >> 11) + 1);
        double time = -log(uniform * 0x1p-53) / c->weight;
        if (time < best_time) {
            best_time = time;
            best = c->target;
        }
    }
    return best;
}

void *hash_ring_pick(struct hash_ring *ring, struct bytes key, const struct properties *properties)
{
    uint8_t number[8];
    struct field field;
    int64_t integer = (int64_t)properties->timestamp;
    bool is_number = bytes_is(ring->property, "timestamp");
    if (ring->hashes_header) {
        bool found = table_find_bytes(properties->headers, ring->header, &field);
        is_number = found && field_integer(&field, &integer);
        key = found ? field.value : BYTES_LITERAL("");
    } else if (ring->property.len > 0) {
        key = bytes_is(ring->property, "message_id") ? properties->message_id
                                                     : properties->correlation_id;
    }
    if (is_number) {
        store_be64(number, (uint64_t)integer);
        key = (struct bytes){number, sizeof number};
    }

    if (!ring->winners)
        ring->winners = must_calloc(BUCKETS, sizeof *ring->winners);
    uint32_t bucket = XXH3_64bits(key.ptr, key.len) % BUCKETS;
    if (!ring->winners[bucket])
        ring->winners[bucket] = winner(ring, bucket);
    return ring->winners[bucket];
}
