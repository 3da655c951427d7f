/* Reading the log at start-up, and telling a torn last write from damage. */
#include "broker/store/failure.h"
#include "broker/store/log_internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

struct recovery {
    struct frame_reader reader;
    uint64_t from;
    log_replay_fn *replay;
    void *context;
};

/* Appends to r->bytes. False if the file is shorter. */
static bool read_at(struct frame_reader *r, uint64_t offset, size_t len)
{
    ssize_t got = pread(r->fd, writer_extend(&r->bytes, len), len, (off_t)offset);
    if (got < 0 && errno_is_damage())
        disk_damaged(r->log->options.data_dir, "frame %" PRIu64 " of the log cannot be read",
                     r->next_frame);
    disk_check(got >= 0, "read", r->log->path);
    return (size_t)got == len;
}

static bool read_header(struct frame_reader *r, uint64_t offset, bool *is_intact)
{
    r->bytes.len = 0;
    bool is_there = read_at(r, offset, LOG_FRAME_HEADER_SIZE);
    *is_intact =
        is_there && log_frame_parse(writer_bytes(&r->bytes), r->log->options.salt, &r->frame);
    return is_there;
}

/* Checks the records of the frame that has just been read, and hands them on if there is a taker.
 */
static bool walk_records(const struct frame_reader *r, uint64_t offset, log_replay_fn *take,
                         void *context)
{
    uint64_t seed = log_frame_seed(r->log->options.salt, &r->frame);
    struct reader records = {.rest = bytes_from(writer_bytes(&r->bytes), LOG_FRAME_HEADER_SIZE)};
    while (records.rest.len > 0) {
        struct log_position position = {r->frame.sequence, seed,
                                        offset + (uint64_t)(records.rest.ptr - r->bytes.data)};
        struct log_record record;
        if (!log_record_read(&records, seed, &record))
            return false;
        if (take)
            take(context, &record, position);
    }
    return true;
}

bool frame_reader_next(struct frame_reader *r, bool with_records)
{
    bool is_intact;
    if (!read_header(r, r->offset, &is_intact) || !is_intact ||
        r->frame.sequence != r->next_frame || r->frame.size < LOG_FRAME_HEADER_SIZE)
        return false;
    if (with_records &&
        !(read_at(r, r->offset + LOG_FRAME_HEADER_SIZE, r->frame.size - LOG_FRAME_HEADER_SIZE) &&
          walk_records(r, r->offset, nullptr, nullptr)))
        return false;
    r->offset += roundup(r->frame.size, DISK_BLOCK_BYTES);
    r->next_frame++;
    return true;
}

/* A frame is begun only once the one before is durable, so a later header proves damage. */
static bool has_later_frame(struct frame_reader *r)
{
    bool is_intact;
    for (uint64_t offset = r->offset; read_header(r, offset, &is_intact);
         offset += DISK_BLOCK_BYTES)
        if (is_intact && r->frame.sequence > r->next_frame)
            return true;
    return false;
}

/* `end_frame` is the first of the next segment, or UINT64_MAX. Returns the size in use. */
static uint64_t replay_segment(struct log *log, struct recovery *recovery, uint64_t name,
                               uint64_t end_frame)
{
    struct frame_reader *r = &recovery->reader;
    r->next_frame = name;
    r->offset = 0;
    if ((r->fd = segment_open(log, name, O_RDONLY)) < 0)
        segment_damaged(log, name, "has been cut short");
    /* What a killed process left in the page cache is about to count as durable. */
    while (disk_must_retry(fdatasync(r->fd) == 0, "sync", log->path))
        continue;
    for (uint64_t offset = 0;
         r->next_frame < end_frame && frame_reader_next(r, r->next_frame >= recovery->from);
         offset = r->offset) {
        if (r->frame.generation >= log->options.generation)
            disk_damaged(log->options.data_dir, "db is older than the log");
        walk_records(r, offset, recovery->replay, recovery->context);
        log->sealed = r->frame.size == LOG_FRAME_HEADER_SIZE;
    }
    if (end_frame == UINT64_MAX ? has_later_frame(r) : r->next_frame != end_frame)
        segment_damaged(log, name,
                        "has a frame that cannot be read, or the next segment is missing");
    close(r->fd);
    return r->offset;
}

void log_recover(struct log *log, uint64_t from, uint64_t must_reach, log_replay_fn *replay,
                 void *context)
{
    struct recovery recovery = {{.log = log, .next_frame = from}, from, replay, context};
    /* A killed process may have named a segment without syncing the name. */
    while (disk_must_retry(fsync(log->dir_fd) == 0, "sync", log->path))
        continue;
    uint64_t *names = segments_list(log);
    size_t count = arrlenu(names);
    log->sealed = true;
    if (count > 0 ? names[0] > from : from > 1)
        disk_damaged(log->options.data_dir, "the log segment with frame %" PRIu64 " is missing",
                     from);
    for (size_t i = 0; i < count; i++) {
        uint64_t end_frame = i + 1 < count ? names[i + 1] : UINT64_MAX;
        struct segment segment = {.first_frame = names[i]};
        if (end_frame > from)
            segment.size = replay_segment(log, &recovery, names[i], end_frame);
        arrput(log->segments, segment);
    }
    arrfree(names);
    writer_free(&recovery.reader.bytes);
    uint64_t next_frame = recovery.reader.next_frame;
    if (next_frame < must_reach)
        disk_damaged(log->options.data_dir,
                     "frame %" PRIu64
                     " of the log is missing, though a checkpoint was made after it",
                     next_frame);

    /* A fresh segment leaves the remains of a torn frame behind. */
    if (count == 0 || arrlast(log->segments).first_frame != next_frame)
        arrput(log->segments, ((struct segment){.first_frame = next_frame}));
    log->synced_frame = next_frame - 1;
    log_begin_frame(log, next_frame);
}
