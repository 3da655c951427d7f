#include "proto/spares.h"

#include "proto/buffer.h"

/* Coarse, so that messages of about one size get blocks that need no resizing. */
static size_t block_size(size_t len)
{
    enum { STEP_BYTES = 256 * KIB };
    return len < MIN_SPARE_BYTES ? len : roundup(len, STEP_BYTES);
}

static void free_oldest(struct spares *s)
{
    s->bytes -= s->blocks[0].capacity;
    s->stale -= s->stale > 0;
    writer_free(&s->blocks[0]);
    memmove(s->blocks, s->blocks + 1, --s->count * sizeof *s->blocks);
}

void spares_age(struct spares *s, uint64_t now_ms)
{
    enum { PERIOD_MS = 1000 };
    if (now_ms < s->aged_ms + PERIOD_MS)
        return;
    s->aged_ms = now_ms;
    while (s->stale > 0)
        free_oldest(s);
    s->stale = s->count;
}

void spares_free(struct spares *s)
{
    while (s->count > 0)
        free_oldest(s);
}

void spares_keep(struct spares *s, struct writer *w)
{
    if (w->capacity < MIN_SPARE_BYTES || w->capacity > MAX_SPARES_BYTES) {
        writer_free(w);
        return;
    }
    while (s->bytes + w->capacity > MAX_SPARES_BYTES)
        free_oldest(s);
    s->blocks[s->count++] = (struct writer){w->data, .capacity = w->capacity};
    s->bytes += w->capacity;
    *w = (struct writer){};
}

static void resize(struct writer *w, size_t capacity)
{
    if (!w->data || w->capacity != capacity)
        w->data = must_realloc(w->data, w->capacity = capacity);
}

/* Any block will do, so none lies unused while another is made. */
void spares_reserve(struct spares *s, struct writer *w, size_t len)
{
    if (w->data && len <= w->capacity - w->len)
        return;
    size_t capacity = block_size(w->len + len);
    if (capacity < MIN_SPARE_BYTES || s->count == 0 || w->len > len) {
        resize(w, capacity);
        return;
    }
    struct writer block = s->blocks[--s->count];
    s->bytes -= block.capacity;
    s->stale = MIN(s->stale, s->count);
    resize(&block, capacity);
    write_bytes(&block, writer_bytes(w));
    writer_free(w);
    *w = block;
}

struct buffer *spares_new_buffer(struct spares *s, size_t len)
{
    struct writer w = {};
    spares_reserve(s, &w, len);
    w.len = len;
    return spares_span_of_writer(s, &w).buffer;
}

struct span spares_span_of_writer(struct spares *s, struct writer *w)
{
    resize(w, block_size(w->len));
    struct buffer *b = buffer_adopt(w->data, w->len);
    b->home = w->len >= MIN_SPARE_BYTES ? s : nullptr;
    *w = (struct writer){};
    return span_of_buffer(b);
}

void spares_take_back(struct buffer *b)
{
    spares_keep(b->home, &(struct writer){b->data, .capacity = block_size(b->len)});
}
