/* broker/catalog/hash_ring.h: the bindings of an x-consistent-hash exchange. A binding's key is its
 * weight. Adding or removing a destination moves only the keys that go to it or went to it, and
 * the choice depends on names alone, so every node makes the same one. */
#pragma once
#include "proto/properties.h"

struct hash_ring;

/* Borrows the exchange's arguments, which say what to hash. */
struct hash_ring *hash_ring_new(struct bytes arguments);
void hash_ring_free(struct hash_ring *ring);

/* Refuses with 406. */
enum status hash_ring_check_binding(struct bytes key, struct amqp_error *err);
/* `handle` names the binding for hash_ring_remove. */
void hash_ring_add(struct hash_ring *ring, const void *handle, struct bytes key, struct bytes name,
                   void *target);
void hash_ring_remove(struct hash_ring *ring, const void *handle);
/* nullptr if there is no binding. */
void *hash_ring_pick(struct hash_ring *ring, struct bytes key, const struct properties *properties);
