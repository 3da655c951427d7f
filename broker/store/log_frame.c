#include "broker/store/log_frame.h"

#include "broker/store/checksum.h"

enum { CHECKSUM_SIZE = 8 };

/* Headers and records start with the checksum of the rest. */
static uint64_t checksum(const uint8_t *start, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(start + CHECKSUM_SIZE, size - CHECKSUM_SIZE, seed);
}

uint64_t log_frame_seed(uint64_t salt, const struct log_frame *frame)
{
    uint8_t name[16];
    store_be64(store_be64(name, frame->sequence), frame->generation);
    return XXH3_64bits_withSeed(name, sizeof name, salt);
}

void log_frame_store(uint8_t *to, uint64_t salt, const struct log_frame *frame)
{
    uint8_t *field = store_be64(to + CHECKSUM_SIZE, frame->sequence);
    store_be64(store_be64(field, frame->generation), frame->size);
    store_be64(to, checksum(to, LOG_FRAME_HEADER_SIZE, salt));
}

bool log_frame_parse(struct bytes in, uint64_t salt, struct log_frame *out)
{
    struct reader r = {.rest = in};
    uint64_t stored = read_u64(&r);
    out->sequence = read_u64(&r);
    out->generation = read_u64(&r);
    out->size = read_u64(&r);
    return !r.failed && stored == checksum(in.ptr, LOG_FRAME_HEADER_SIZE, salt);
}

void log_record_write(struct writer *w, uint64_t seed, const struct log_record *record)
{
    size_t size = LOG_RECORD_HEADER_SIZE + record->payload.len;
    uint8_t *start = writer_extend(w, size);
    uint8_t *to = store_be8(store_be8(start + CHECKSUM_SIZE, record->type), record->kind);
    to = store_be64(store_be64(store_be32(to, record->group), record->term), record->index);
    to = store_be32(store_be64(to, record->time_ms), (uint32_t)record->payload.len);
    bytes_store(to, record->payload);
    store_be64(start, checksum(start, size, seed));
}

bool log_record_read(struct reader *r, uint64_t seed, struct log_record *out)
{
    const uint8_t *start = r->rest.ptr;
    uint64_t stored = read_u64(r);
    out->type = read_u8(r);
    out->kind = read_u8(r);
    out->group = read_u32(r);
    out->term = read_u64(r);
    out->index = read_u64(r);
    out->time_ms = read_u64(r);
    out->payload = read_long_string(r);
    return !r->failed && stored == checksum(start, LOG_RECORD_HEADER_SIZE + out->payload.len, seed);
}
