/* broker/store/log_internal.h: shared by the log's writing, recovery and segment files. */
#pragma once
#include "broker/store/log.h"
#include "broker/store/worker.h"

#include <limits.h>

struct segment {
    uint64_t first_frame;
    uint64_t size;
    uint64_t earlier_size; /* How far its file has been written before. Files never shrink. */
};

/* One frame on its way to the disk. */
struct log_write {
    struct job job;
    struct writer bytes;
    uint64_t frame, segment, offset;
    uint64_t recycle;        /* If the frame starts a segment: the spare file to use, or 0. */
    struct segment previous; /* And the one before it, if its size is known. */
    uint64_t took_us;
};

struct log {
    struct log_options options;
    char path[PATH_MAX];
    int dir_fd, write_fd, read_fd;
    uint64_t write_segment, write_file_bytes, read_segment;
    struct worker *writer, *cleaner;

    struct segment *segments; /* The last one takes the open frame. */
    struct segment *spares;   /* Files to recycle. */

    struct writer open; /* Empty, or room for a frame header followed by records. */
    uint64_t open_frame, open_seed, synced_frame;
    uint64_t bytes_written;
    bool sealed;

    struct log_write write;
    bool writing;
    uint64_t typical_sync_us, typical_bytes;
    struct histogram syncs_us;

    bool scrubbing;
};

struct file_name segment_name(uint64_t first_frame);
/* The names of the segment files, in order, as an stb_ds array. */
uint64_t *segments_list(const struct log *log);

/* Files are made longer before they are written, and always end this far into a block. So one that
 * was cut short cannot pass for a torn write. */
enum { SEGMENT_TAIL_BYTES = 512 };

/* These three return false, with errno set, if the disk is full or fails. */
/* Makes or recycles the file of a new segment, durably, and opens it as log->write_fd. */
bool segment_create(struct log *log, uint64_t first_frame, uint64_t recycle);
/* Has the file of log->write_fd hold `size` bytes and one more block. */
bool segment_reserve(struct log *log, uint64_t size);
/* Notes in that block that another segment follows, whose loss would not show otherwise. */
bool segment_link(const struct log *log, struct segment segment, uint64_t next_frame);
/* Returns -1 if the file is damaged or missing. */
int segment_open(const struct log *log, uint64_t first_frame, int mode);
[[noreturn]] void segment_damaged(const struct log *log, uint64_t first_frame, const char *how);
/* Gives the files of format 1 their tails. */
void segments_upgrade(const char *path);

/* Walks the frames of one segment. */
struct frame_reader {
    const struct log *log;
    int fd;
    uint64_t offset, next_frame;
    struct log_frame frame;
    struct writer bytes;
};

/* False unless the next frame is there and intact. Its records are checked only if asked for. */
bool frame_reader_next(struct frame_reader *r, bool with_records);
void log_begin_frame(struct log *log, uint64_t frame);
