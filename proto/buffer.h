/* proto/buffer.h: bytes shared by reference count, such as a batch or a page.
 * Only the event loop counts; other threads read buffers that it holds for them. */
#pragma once
#include "proto/spares.h"

struct buffer {
    uint32_t refs;
    uint32_t pins; /* Queued messages that live in here. Together they hold one reference. */
    size_t len;
    uint8_t *data;
    struct spares *home; /* Where `data` goes in the end, or nullptr. */
};

/* Some bytes, and the buffer that keeps them alive. */
struct span {
    struct buffer *buffer;
    struct bytes bytes;
};

/* Takes over `data`, which came from malloc. */
static inline struct buffer *buffer_adopt(void *data, size_t len)
{
    struct buffer *b = NEW(struct buffer);
    *b = (struct buffer){.refs = 1, .len = len, .data = data};
    return b;
}

static inline struct buffer *buffer_new(size_t len)
{
    return buffer_adopt(must_realloc(nullptr, len), len);
}

static inline struct span span_of_buffer(struct buffer *b)
{
    return (struct span){b, {b->data, b->len}};
}

/* Empties the writer into a buffer of just its size. */
static inline struct span span_of_writer(struct writer *w)
{
    struct buffer *b = buffer_adopt(must_realloc(w->data, w->len), w->len);
    *w = (struct writer){};
    return span_of_buffer(b);
}

static inline struct span span_ref(struct span s)
{
    if (s.buffer)
        s.buffer->refs++;
    return s;
}

static inline void buffer_unref(struct buffer *b)
{
    if (b && --b->refs == 0) {
        if (b->home)
            spares_take_back(b);
        else
            free(b->data);
        free(b);
    }
}
