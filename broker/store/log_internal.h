/* broker/store/log_internal.h: shared by the log's writing, recovery and segment files. */
#pragma once
#include "broker/store/log.h"
#include "broker/store/worker.h"

#include <limits.h>

struct segment {
    uint64_t first_frame;
    uint64_t size;
};

/* One frame on its way to the disk. */
struct log_write {
    struct job job;
    struct writer bytes;
    uint64_t frame, offset;
    uint64_t recycle; /* If the frame starts a segment: the spare file to use, or 0. */
    uint64_t took_us;
};

struct log {
    struct log_options options;
    char path[PATH_MAX];
    int dir_fd, write_fd, read_fd;
    uint64_t read_segment;
    struct worker *writer, *cleaner;

    struct segment *segments; /* The last one takes the open frame. */
    uint64_t *spares;         /* Names of files to recycle. */

    struct writer open; /* Empty, or room for a frame header followed by records. */
    uint64_t open_frame, open_seed, synced_frame;
    uint64_t bytes_written;
    bool sealed;

    struct log_write write;
    bool writing;
    uint64_t typical_sync_us;
};

struct segment_name {
    char text[24];
};

struct segment_name segment_name(uint64_t first_frame);
/* The names of the segment files, in order, as an stb_ds array. */
uint64_t *segments_list(const struct log *log);
/* The position in log->segments of the one that holds `frame`. */
size_t segment_of(const struct log *log, uint64_t frame);
/* Makes or recycles the file of a new segment, durably, and returns its descriptor. */
int segment_create(const struct log *log, uint64_t first_frame, uint64_t recycle);
/* Makes one that is full of zeros. A sync takes twice as long in a file that it has to grow. */
void segment_prepare(const struct log *log, uint64_t first_frame);
int segment_open(const struct log *log, uint64_t first_frame);
void log_begin_frame(struct log *log, uint64_t frame);
