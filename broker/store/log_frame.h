/* broker/store/log_frame.h: the bytes of the log. No I/O.
 *
 * A frame is what one sync writes: a header, records, and zeros up to a block boundary. Each
 * record has its own checksum, seeded by its frame, so it can be read back alone and nothing left
 * in a recycled file can pass for it. */
#pragma once
#include "broker/store/files.h"

enum { LOG_FRAME_HEADER_SIZE = 32, LOG_RECORD_HEADER_SIZE = 42 };

enum log_record_type { LOG_ENTRY = 1, LOG_VOTE = 2, LOG_CHECKPOINT = 3 };

struct log_record {
    uint8_t type;
    uint8_t kind; /* Of an entry. */
    uint32_t group;
    uint64_t term;
    uint64_t index; /* In a vote, whom it is for. In a checkpoint, its number. */
    uint64_t time_ms;
    struct bytes payload;
};

struct log_frame {
    uint64_t sequence;
    uint64_t generation; /* The boot that wrote it: a torn frame's sequence is used again. */
    uint64_t size;       /* With the header, without the padding. */
};

uint64_t log_frame_seed(uint64_t salt, const struct log_frame *frame);
void log_frame_store(uint8_t *to, uint64_t salt, const struct log_frame *frame);
/* False unless `in` starts with an intact header. */
bool log_frame_parse(struct bytes in, uint64_t salt, struct log_frame *out);

void log_record_write(struct writer *w, uint64_t seed, const struct log_record *record);
/* False unless an intact record comes next. */
bool log_record_read(struct reader *r, uint64_t seed, struct log_record *out);
