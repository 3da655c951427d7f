/* proto/chunk.h: a part of a snapshot. It is a sequence of: kind (1 byte), key, value. */
#pragma once
#include "proto/bytes.h"

/* Each is the first letter of such keys in the database. */
enum chunk_kind { CHUNK_RECORD = 'R', CHUNK_BLOCK = 'B', CHUNK_PAGE = 'P' };

/* A record's key is its type, id and part; the others' are a lane, and a block or last offset. */
enum { RECORD_KEY_SIZE = 17, LANE_KEY_SIZE = 16 };

struct chunk_item {
    uint8_t kind;
    struct bytes key, value;
};

static inline void chunk_write(struct writer *chunk, struct chunk_item item)
{
    write_u8(chunk, item.kind);
    write_short_string(chunk, item.key);
    write_long_string(chunk, item.value);
}

static inline struct chunk_item chunk_read(struct reader *chunk)
{
    struct chunk_item item;
    item.kind = read_u8(chunk);
    item.key = read_short_string(chunk);
    item.value = read_long_string(chunk);
    return item;
}
