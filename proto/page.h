/* proto/page.h: a run of one lane's messages, as stored on disk and sent in snapshots.
 *
 * A lane's offsets are cut into blocks, which are the same on every replica. A page lies within
 * one block and skips the messages that were gone when it was written, so each replica has its
 * own. It is a sequence of: offset (8 bytes), size (4), message. */
#pragma once
#include "proto/bytes.h"

enum { BLOCK_SLOTS = 512, PAGE_TARGET_BYTES = 256 * KIB };

struct page_item {
    uint64_t offset;
    struct bytes message;
};

static inline void page_write_head(struct writer *page, struct page_item item)
{
    write_u64(page, item.offset);
    write_u32(page, (uint32_t)item.message.len);
}

static inline void page_write(struct writer *page, struct page_item item)
{
    page_write_head(page, item);
    write_bytes(page, item.message);
}

static inline bool page_next(struct reader *page, struct page_item *out)
{
    out->offset = read_u64(page);
    out->message = read_long_string(page);
    return !page->failed;
}
