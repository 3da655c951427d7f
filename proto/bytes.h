/* proto/bytes.h: borrowed bytes, a bounds-checked reader and a growing writer.
 * Integers are big-endian, on the wire and on disk. */
#pragma once
#include "proto/base.h"

#include <endian.h>

struct bytes {
    const uint8_t *ptr;
    size_t len;
};

#define BYTES_LITERAL(text) ((struct bytes){(const uint8_t *)(text), sizeof(text) - 1})
/* The arguments for a "%.*s". */
#define BYTES_FORMAT(b) (int)(b).len, (b).len ? (const char *)(b).ptr : ""

static inline struct bytes bytes_of_string(const char *text)
{
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static inline struct bytes bytes_slice(struct bytes b, size_t from, size_t len)
{
    return (struct bytes){b.ptr + from, len};
}

static inline struct bytes bytes_from(struct bytes b, size_t from)
{
    return from ? bytes_slice(b, from, b.len - from) : b;
}

static inline bool bytes_equal(struct bytes a, struct bytes b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

static inline bool bytes_is(struct bytes b, const char *text)
{
    return bytes_equal(b, bytes_of_string(text));
}

static inline bool bytes_has_prefix(struct bytes b, struct bytes prefix)
{
    return b.len >= prefix.len && bytes_equal((struct bytes){b.ptr, prefix.len}, prefix);
}

/* Copies `b` to `to` and returns where it ends. */
static inline uint8_t *bytes_store(uint8_t *to, struct bytes b)
{
    if (b.len)
        memcpy(to, b.ptr, b.len);
    return to + b.len;
}

/* An owned copy, for bytes_free. */
static inline struct bytes bytes_copy(struct bytes b)
{
    uint8_t *copy = must_realloc(nullptr, b.len);
    bytes_store(copy, b);
    return (struct bytes){copy, b.len};
}

static inline void bytes_free(struct bytes b)
{
    free((void *)b.ptr);
}

/* Reading past the end yields zeros and sets `failed`, so a parser checks once, when done. */
struct reader {
    struct bytes rest;
    bool failed;
};

static inline struct bytes read_bytes(struct reader *r, size_t len)
{
    if (len > r->rest.len) {
        r->failed = true;
        r->rest.len = 0;
        return r->rest;
    }
    struct bytes taken = {r->rest.ptr, len};
    r->rest = bytes_from(r->rest, len);
    return taken;
}

struct writer {
    uint8_t *data;
    size_t len, capacity;
};

/* Makes room for `len` more bytes, in a writer that will hold no more than `limit`. */
static inline void writer_reserve_within(struct writer *w, size_t len, size_t limit)
{
    if (__builtin_expect(w->data == nullptr || len > w->capacity - w->len, 0)) {
        w->capacity = MAX(w->len + len, MIN(2 * w->capacity + 64, limit));
        w->data = must_realloc(w->data, w->capacity);
    }
}

static inline void writer_reserve(struct writer *w, size_t len)
{
    writer_reserve_within(w, len, SIZE_MAX);
}

/* Appends `len` bytes for the caller to fill. */
static inline uint8_t *writer_extend(struct writer *w, size_t len)
{
    writer_reserve(w, len);
    w->len += len;
    return w->data + w->len - len;
}

static inline struct bytes writer_bytes(const struct writer *w)
{
    return (struct bytes){w->data, w->len};
}

static inline void writer_free(struct writer *w)
{
    free(w->data);
    *w = (struct writer){};
}

static inline void write_bytes(struct writer *w, struct bytes b)
{
    bytes_store(writer_extend(w, b.len), b);
}

#define htobe8(value) (value)
#define be8toh(value) (value)

/* Defines load_beN, store_beN (which returns where it ends), read_uN and write_uN. */
#define DEFINE_INTEGER_ACCESS(bits)                                                                \
    static inline uint##bits##_t load_be##bits(const uint8_t *from)                                \
    {                                                                                              \
        uint##bits##_t value;                                                                      \
        memcpy(&value, from, sizeof value);                                                        \
        return be##bits##toh(value);                                                               \
    }                                                                                              \
    static inline uint8_t *store_be##bits(uint8_t *to, uint##bits##_t value)                       \
    {                                                                                              \
        value = htobe##bits(value);                                                                \
        memcpy(to, &value, sizeof value);                                                          \
        return to + sizeof value;                                                                  \
    }                                                                                              \
    static inline uint##bits##_t read_u##bits(struct reader *r)                                    \
    {                                                                                              \
        struct bytes field = read_bytes(r, (bits) / 8);                                            \
        return field.len ? load_be##bits(field.ptr) : 0;                                           \
    }                                                                                              \
    static inline void write_u##bits(struct writer *w, uint##bits##_t value)                       \
    {                                                                                              \
        store_be##bits(writer_extend(w, sizeof value), value);                                     \
    }

DEFINE_INTEGER_ACCESS(8)
DEFINE_INTEGER_ACCESS(16)
DEFINE_INTEGER_ACCESS(32)
DEFINE_INTEGER_ACCESS(64)

/* A short string follows a one-byte length, a long one a four-byte length. */
static inline struct bytes read_short_string(struct reader *r)
{
    return read_bytes(r, read_u8(r));
}

static inline struct bytes read_long_string(struct reader *r)
{
    return read_bytes(r, read_u32(r));
}

static inline uint8_t *store_short_string(uint8_t *to, struct bytes text)
{
    INVARIANT(text.len <= UINT8_MAX);
    return bytes_store(store_be8(to, (uint8_t)text.len), text);
}

static inline void write_short_string(struct writer *w, struct bytes text)
{
    store_short_string(writer_extend(w, 1 + text.len), text);
}

static inline void write_long_string(struct writer *w, struct bytes text)
{
    write_u32(w, (uint32_t)text.len);
    write_bytes(w, text);
}

/* Fills the four bytes before `start` with the length of what has been written from there on. */
static inline void writer_fill_length(struct writer *w, size_t start)
{
    store_be32(w->data + start - sizeof(uint32_t), (uint32_t)(w->len - start));
}
