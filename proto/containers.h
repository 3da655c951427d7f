/* proto/containers.h: growable arrays (stb_ds), hash tables (uthash) and lists (sys/queue). */
#pragma once
#include "proto/base.h"

#include <stb/stb_ds.h>
#include <sys/queue.h>
#include <xxhash.h>

#define HASH_FUNCTION(key, len, hash) ((hash) = (unsigned)XXH3_64bits(key, len))
#define uthash_fatal(message) invariant_failed(message, __FILE__, __LINE__)
#include <uthash.h>

/* `item` points at each element in turn. The array must not grow meanwhile. */
#define ARRAY_FOREACH(item, array)                                                                 \
    for (__typeof__(&*(array)) item = (array); item && item < (array) + arrlenu(array); item++)

/* Empties an array and keeps its memory. */
#define ARRAY_CLEAR(array) ((array) ? (void)(stbds_header(array)->length = 0) : (void)0)
