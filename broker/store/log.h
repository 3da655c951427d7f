/* broker/store/log.h: the node's one write-ahead log, shared by all its Raft groups.
 *
 * Records gather in the open frame; log_flush writes and syncs it. Frames are numbered from 1,
 * and lie in segment files that are named after their first frame and recycled. */
#pragma once
#include "broker/histogram.h"
#include "broker/store/log_frame.h"
#include "proto/buffer.h"

/* Where a record is. */
struct log_position {
    uint64_t frame;
    uint64_t seed;
    uint64_t offset; /* In the frame's segment. */
};

struct log_options {
    const char *data_dir;
    uint64_t salt, generation;
    uint64_t segment_bytes;
    int wake_fd; /* Written when log_collect has something to do. */
};

struct log;

struct log *log_open(const struct log_options *options);
void log_close(struct log *log);

bool log_has_segments(const struct log *log);

typedef void log_replay_fn(void *context, const struct log_record *record,
                           struct log_position position);
/* Called once, first. Replays every record from frame `from` on, and cuts off a torn last frame.
 * Any other fault is damage, as is a log that ends before frame `must_reach`. */
void log_recover(struct log *log, uint64_t from, uint64_t must_reach, log_replay_fn *replay,
                 void *context);

struct log_position log_append(struct log *log, const struct log_record *record);
/* Writes the open frame, unless it is empty or a write is under way. While syncs are fast it
 * returns with the frame durable; otherwise a thread takes over. */
void log_flush(struct log *log);
/* Follows the last frame with an empty one, so that damage to it cannot pass for a torn write. */
void log_seal(struct log *log);
/* Straight after recovery: writes an empty frame, which shows this boot, durably on return. */
void log_note_boot(struct log *log);
void log_collect(struct log *log);

uint64_t log_open_frame(const struct log *log);
uint64_t log_synced_frame(const struct log *log);
/* Whether every frame but the open one is durable. */
bool log_is_settled(const struct log *log);
/* Whether log_flush would write. */
bool log_wants_flush(const struct log *log);
size_t log_unsynced_bytes(const struct log *log);
/* How long a sync usually takes, while they run on the loop; otherwise 0. */
uint64_t log_inline_sync_us(const struct log *log);
uint64_t log_bytes_written(const struct log *log); /* Since it was opened. */
const struct histogram *log_syncs_us(const struct log *log);

/* Reads back the payload, of `size` bytes, of a record in a durable frame. */
struct span log_read(struct log *log, struct log_position position, size_t size);

/* The first frame of the oldest segment needed to keep the last `bytes` of the log. */
uint64_t log_frame_bytes_ago(const struct log *log, uint64_t bytes);
/* The first frame of the segment that holds `frame`. */
uint64_t log_segment_start(const struct log *log, uint64_t frame);
/* Frees the segments that end before `frame`. */
void log_trim(struct log *log, uint64_t frame);

/* Checks one segment in the background: the first after `*frame`, which is moved on. Returns its
 * size, or 0 if there is none. One at a time. */
uint64_t log_scrub(struct log *log, uint64_t *frame);
bool log_is_scrubbing(const struct log *log);
