/* proto/spares.h: the memory of large messages, kept a moment for the next. Fresh pages cost more
 * than a copy does, and the allocator can only keep them for good. Only the event loop may use it.
 */
#pragma once
#include "proto/bytes.h"

enum { MIN_SPARE_BYTES = 4 * MIB, MAX_SPARES_BYTES = 64 * MIB };

struct buffer;
struct span;

struct spares {
    struct writer blocks[MAX_SPARES_BYTES / MIN_SPARE_BYTES]; /* The oldest comes first. */
    size_t count, bytes;
    size_t stale; /* So many have lain here since before `aged_ms`. */
    uint64_t aged_ms;
};

/* Frees the blocks that have gone unused for a second or two. */
void spares_age(struct spares *s, uint64_t now_ms);
void spares_free(struct spares *s);

/* Like writer_free. */
void spares_keep(struct spares *s, struct writer *w);
/* Makes room for `len` more bytes, in a writer that is not expected to grow beyond them. */
void spares_reserve(struct spares *s, struct writer *w, size_t len);

/* Like buffer_new and span_of_writer, for memory that comes back here. `s` must outlive it. */
struct buffer *spares_new_buffer(struct spares *s, size_t len);
struct span spares_span_of_writer(struct spares *s, struct writer *w);
/* For buffer_unref. */
void spares_take_back(struct buffer *b);
