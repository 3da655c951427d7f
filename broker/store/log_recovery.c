/* Reading the log at start-up, and telling a torn last write from damage. */
#include "broker/logger.h"
#include "broker/store/data_dir.h"
#include "broker/store/log_internal.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct recovery {
    struct log *log;
    uint64_t from, next_frame;
    log_replay_fn *replay;
    void *context;
};

static _Noreturn void damaged(const struct recovery *r, const char *how)
{
    log_fatal("the log in %s is damaged: frame %" PRIu64 " %s. This node may have forgotten what "
              "it promised, so it will not start on this data",
              r->log->path, r->next_frame, how);
}

/* Checks the records of the frame at `offset`, and hands them on if asked to. */
static bool walk_records(const struct recovery *r, struct bytes file, size_t offset,
                         const struct log_frame *frame, bool hand_on)
{
    uint64_t seed = log_frame_seed(r->log->options.salt, frame);
    struct reader records = {.rest = bytes_slice(file, offset + LOG_FRAME_HEADER_SIZE,
                                                 frame->size - LOG_FRAME_HEADER_SIZE)};
    while (records.rest.len > 0) {
        struct log_position position = {frame->sequence, seed,
                                        (uint64_t)(records.rest.ptr - file.ptr)};
        struct log_record record;
        if (!log_record_read(&records, seed, &record))
            return false;
        if (hand_on)
            r->replay(r->context, &record, position);
    }
    return true;
}

/* Returns where the last good frame ends. */
static size_t replay_frames(struct recovery *r, struct bytes file, uint64_t end_frame)
{
    size_t offset = 0;
    struct log_frame frame;
    while (r->next_frame < end_frame && offset < file.len &&
           log_frame_parse(bytes_from(file, offset), r->log->options.salt, &frame) &&
           frame.sequence == r->next_frame && frame.size <= file.len - offset) {
        if (frame.sequence >= r->from) {
            if (!walk_records(r, file, offset, &frame, false))
                break;
            walk_records(r, file, offset, &frame, true);
        }
        r->log->sealed = frame.size == LOG_FRAME_HEADER_SIZE;
        r->next_frame++;
        offset += roundup(frame.size, LOG_BLOCK_BYTES);
    }
    return offset;
}

/* A frame is begun only once the one before is durable, so a later header proves damage. */
static bool has_later_frame(const struct recovery *r, struct bytes file, size_t offset)
{
    for (struct log_frame frame; offset < file.len; offset += LOG_BLOCK_BYTES)
        if (log_frame_parse(bytes_from(file, offset), r->log->options.salt, &frame) &&
            frame.sequence > r->next_frame)
            return true;
    return false;
}

/* `end_frame` is the first of the next segment, or UINT64_MAX. Returns the size in use. */
static uint64_t replay_segment(struct recovery *r, uint64_t end_frame)
{
    int fd = segment_open(r->log, r->next_frame);
    struct stat info;
    /* What a killed process left in the page cache is about to count as durable. */
    disk_check(fstat(fd, &info) == 0 && fdatasync(fd) == 0, "sync", r->log->path);
    size_t mapped = MAX((size_t)info.st_size, 1);
    void *map = mmap(NULL, mapped, PROT_READ, MAP_PRIVATE, fd, 0);
    disk_check(map != MAP_FAILED, "read", r->log->path);
    struct bytes file = {map, (size_t)info.st_size};

    size_t used = replay_frames(r, file, end_frame);
    if (end_frame == UINT64_MAX ? has_later_frame(r, file, used) : r->next_frame != end_frame)
        damaged(r, "cannot be read, though later frames were written");
    munmap(map, mapped);
    close(fd);
    return used;
}

void log_recover(struct log *log, uint64_t from, uint64_t must_reach, log_replay_fn *replay,
                 void *context)
{
    struct recovery r = {log, from, from, replay, context};
    uint64_t *names = segments_list(log);
    size_t count = arrlenu(names);
    log->sealed = true;
    if (count > 0 ? names[0] > from : from > 1)
        damaged(&r, "is in a segment file that is missing");

    for (size_t i = 0; i < count; i++) {
        uint64_t end_frame = i + 1 < count ? names[i + 1] : UINT64_MAX;
        struct segment segment = {names[i], 0};
        if (end_frame > from) {
            r.next_frame = names[i];
            segment.size = replay_segment(&r, end_frame);
        }
        arrput(log->segments, segment);
    }
    arrfree(names);
    if (r.next_frame < must_reach)
        damaged(&r, "is missing, though a checkpoint was made after it");

    /* A fresh segment leaves the remains of a torn frame behind. */
    if (count == 0 || arrlast(log->segments).first_frame != r.next_frame)
        arrput(log->segments, ((struct segment){.first_frame = r.next_frame}));
    if (count == 0)
        segment_prepare(log, r.next_frame); /* Until there is one to recycle. */
    log->synced_frame = r.next_frame - 1;
    log_begin_frame(log, r.next_frame);
}
