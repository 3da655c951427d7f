/* proto/soundness.h: checks bytes that another node made, before they are stored or applied.
 * What passes cannot break an invariant of the code that reads it, whatever that code's state. */
#pragma once
#include "proto/bytes.h"

/* Of a password hash: half a second's work. */
enum { MAX_HASH_ITERATIONS = 2 * 1000 * 1000 };

bool message_is_sound(struct bytes stored);
/* What follows the header of a link's batch to a shard. */
bool operations_are_sound(struct bytes operations);
/* The same, to the catalog. */
bool catalog_commands_are_sound(struct bytes commands, uint32_t sender);
bool deliveries_are_sound(struct bytes deliveries);
/* `last` is the offset that it is stored under. */
bool page_is_sound(struct bytes page, uint64_t last);
bool chunk_is_sound(struct bytes chunk);
