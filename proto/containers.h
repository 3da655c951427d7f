/* proto/containers.h: growable arrays (stb_ds), hash tables (uthash) and lists (sys/queue). */
#pragma once
#include "proto/base.h"

#include <stb/stb_ds.h>
#include <sys/queue.h>
#include <xxhash.h>

#define HASH_FUNCTION(key, len, hash) ((hash) = (unsigned)XXH3_64bits(key, len))
#define uthash_fatal(message) invariant_failed(message, __FILE__, __LINE__)
#include <uthash.h>

/* A table grows once a chain is this long. Each step along one is a cache miss, so 10 is too many.
 */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U

/* uthash moves every item when a table grows, which takes 20 ms for 200,000. So one that can get
 * that large is an array of tables, and an item's hash says which it is in. */
enum { HASH_PARTS = 16 };
#define HASH_PART(tables, hash) ((tables)[(hash) >> 28])
#define HASH_PART_FIND(hh, tables, key, len, out)                                                  \
    do {                                                                                           \
        unsigned part_hash;                                                                        \
        HASH_VALUE(key, len, part_hash);                                                           \
        HASH_FIND_BYHASHVALUE(hh, HASH_PART(tables, part_hash), key, len, part_hash, out);         \
    } while (0)
#define HASH_PART_ADD(hh, tables, key, len, item)                                                  \
    do {                                                                                           \
        unsigned part_hash;                                                                        \
        HASH_VALUE(key, len, part_hash);                                                           \
        HASH_ADD_KEYPTR_BYHASHVALUE(hh, HASH_PART(tables, part_hash), key, len, part_hash, item);  \
    } while (0)
#define HASH_PART_DELETE(hh, tables, item)                                                         \
    HASH_DELETE(hh, HASH_PART(tables, (item)->hh.hashv), item)

/* `item` points at each element in turn. The array must not grow meanwhile. */
#define ARRAY_FOREACH(item, array)                                                                 \
    for (typeof(&*(array)) item = (array); item && item < (array) + arrlenu(array); item++)

/* Empties an array and keeps its memory. */
#define ARRAY_CLEAR(array) ((array) ? (void)(stbds_header(array)->length = 0) : (void)0)
