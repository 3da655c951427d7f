/* Writing the log, and reading single records back. */
#include "broker/store/failure.h"
#include "broker/store/log_internal.h"
#include "proto/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    /* Above these a write holds up the loop for longer than a hand-off to a thread costs. */
    MAX_INLINE_SYNC_US = 1000,
    MAX_INLINE_BYTES = 192 * KIB,
    ZEROS_AHEAD_BYTES = 128 * KIB,
    MAX_BUSY_BUFFER_BYTES = 24 * MIB,
    MAX_SLACK_BYTES = 2 * MIB,
};

struct log *log_open(const struct log_options *options)
{
    struct log *log = NEW(struct log);
    log->options = *options;
    snprintf(log->path, sizeof log->path, "%s/log", options->data_dir);
    log->dir_fd = folder_open(options->data_dir, log->path);
    log->write_fd = log->read_fd = -1;
    log->writer = worker_new("log-writer", options->wake_fd);
    log->cleaner = worker_new("log-cleaner", options->wake_fd);
    return log;
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

void log_close(struct log *log)
{
    worker_free(log->writer);
    worker_free(log->cleaner);
    close_if_open(log->write_fd);
    close_if_open(log->read_fd);
    close(log->dir_fd);
    writer_free(&log->open);
    writer_free(&log->write.bytes);
    arrfree(log->segments);
    arrfree(log->spares);
    free(log);
}

void log_begin_frame(struct log *log, uint64_t frame)
{
    log->open.len = 0;
    log->open_frame = frame;
    log->open_seed = log_frame_seed(
        log->options.salt,
        &(struct log_frame){.sequence = frame, .generation = log->options.generation});
}

/* Makes room for `len` more bytes and the padding, in memory that is aligned for direct writes. */
static void grow_frame(struct writer *frame, size_t len)
{
    size_t needed = roundup(MAX(frame->len, LOG_FRAME_HEADER_SIZE) + len, DISK_BLOCK_BYTES);
    if (needed > frame->capacity) {
        struct writer larger =
            direct_writer(MAX(needed + MIN(needed, MAX_SLACK_BYTES), 2 * frame->len));
        write_bytes(&larger, writer_bytes(frame));
        writer_free(frame);
        *frame = larger;
    }
    frame->len = MAX(frame->len, LOG_FRAME_HEADER_SIZE);
}

struct log_position log_append(struct log *log, const struct log_record *record)
{
    grow_frame(&log->open, LOG_RECORD_HEADER_SIZE + record->payload.len);
    struct log_position position = {log->open_frame, log->open_seed,
                                    arrlast(log->segments).size + log->open.len};
    log_record_write(&log->open, log->open_seed, record);
    return position;
}

/* If it fails for lack of room, all of it can be done again. */
static bool try_write(struct log *log)
{
    struct log_write *w = &log->write;
    if (log->write_segment != w->segment && !segment_create(log, w->segment, w->recycle))
        return false;
    if ((w->previous.size > 0 && !segment_link(log, w->previous, w->frame)) ||
        !segment_reserve(log, w->offset + w->bytes.len))
        return false;
    uint64_t started_us = monotonic_us();
    for (size_t done = 0; done < w->bytes.len;) {
        ssize_t written = pwrite(log->write_fd, w->bytes.data + done, w->bytes.len - done,
                                 (off_t)(w->offset + done));
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    bool synced = fdatasync(log->write_fd) == 0;
    w->took_us = monotonic_us() - started_us;
    return synced;
}

static void run_write(struct job *job)
{
    struct log *log = CONTAINER_OF(job, struct log, write.job);
    while (disk_must_retry(try_write(log), "write to", log->path))
        continue;
}

static void end_write(struct job *job)
{
    struct log *log = CONTAINER_OF(job, struct log, write.job);
    log->synced_frame = log->write.frame;
    log->writing = false;
    log->typical_sync_us = (15 * log->typical_sync_us + log->write.took_us) / 16;
    histogram_add(&log->syncs_us, SYNC_SCALE_US, log->write.took_us);
    if (log->write.bytes.capacity > MAX_BUSY_BUFFER_BYTES)
        writer_free(&log->write.bytes);
}

bool log_wants_flush(const struct log *log)
{
    return !log->writing && log->open.len > 0;
}

/* A sync takes twice as long where the file has no blocks yet, so in a new file small frames are
 * followed by zeros for the next ones to overwrite. */
static void write_zeros_ahead(struct log *log, struct segment *segment)
{
    struct writer *bytes = &log->write.bytes;
    if (segment->size <= segment->earlier_size || bytes->len > ZEROS_AHEAD_BYTES / 4 ||
        segment->size + ZEROS_AHEAD_BYTES > log->options.segment_bytes)
        return;
    grow_frame(bytes, ZEROS_AHEAD_BYTES);
    memset(writer_extend(bytes, ZEROS_AHEAD_BYTES), 0, ZEROS_AHEAD_BYTES);
    segment->earlier_size = segment->size + ZEROS_AHEAD_BYTES;
}

/* Makes the open frame log->write. */
static void close_frame(struct log *log)
{
    struct log_frame frame = {log->open_frame, log->options.generation, log->open.len};
    log_frame_store(log->open.data, log->options.salt, &frame);
    log->sealed = frame.size == LOG_FRAME_HEADER_SIZE;
    size_t padding = roundup(frame.size, DISK_BLOCK_BYTES) - frame.size;
    memset(writer_extend(&log->open, padding), 0, padding);

    struct segment *segment = &arrlast(log->segments);
    struct writer spare = log->write.bytes;
    log->write = (struct log_write){.job = {.run = run_write, .done = end_write},
                                    .bytes = log->open,
                                    .frame = frame.sequence,
                                    .segment = segment->first_frame,
                                    .offset = segment->size};
    if (segment->size == 0 && segment > log->segments)
        log->write.previous = segment[-1];
    if (segment->size == 0 && arrlenu(log->spares) > 0) {
        struct segment spare_file = arrpop(log->spares);
        log->write.recycle = spare_file.first_frame;
        segment->earlier_size = spare_file.size;
    }
    segment->size += log->open.len;
    log->bytes_written += log->open.len;
    write_zeros_ahead(log, segment);
    if (segment->size >= log->options.segment_bytes)
        arrput(log->segments, ((struct segment){.first_frame = frame.sequence + 1}));
    log->open = spare;
    log_begin_frame(log, frame.sequence + 1);

    log->writing = true;
    log->typical_bytes = (7 * log->typical_bytes + frame.size) / 8;
}

uint64_t log_inline_sync_us(const struct log *log)
{
    bool is_quick =
        log->typical_sync_us <= MAX_INLINE_SYNC_US && log->typical_bytes <= MAX_INLINE_BYTES;
    return is_quick ? MAX(log->typical_sync_us, 1) : 0;
}

void log_flush(struct log *log)
{
    if (!log_wants_flush(log))
        return;
    close_frame(log);
    /* Beginning a segment takes several syncs. */
    bool is_quick = log_inline_sync_us(log) && log->write.bytes.len <= MAX_INLINE_BYTES &&
                    log->write_segment == log->write.segment;
    if (is_quick && try_write(log)) {
        end_write(&log->write.job);
        /* One buffer is enough then, and it stays in the cache. */
        struct writer spare = log->open;
        log->open = log->write.bytes;
        log->open.len = 0;
        log->write.bytes = spare;
        return;
    }
    /* Only the thread may wait for room. */
    disk_check(!is_quick || errno_is_full_disk(), "write to", log->path);
    worker_submit(log->writer, &log->write.job);
}

void log_seal(struct log *log)
{
    if (log->sealed || log->writing || log->open.len > 0)
        return;
    /* The log is idle, so it needs no large buffers. */
    writer_free(&log->open);
    writer_free(&log->write.bytes);
    grow_frame(&log->open, 0);
    log_flush(log);
}

void log_note_boot(struct log *log)
{
    grow_frame(&log->open, 0);
    close_frame(log);
    run_write(&log->write.job);
    end_write(&log->write.job);
}

void log_collect(struct log *log)
{
    worker_collect(log->writer);
    worker_collect(log->cleaner);
}

uint64_t log_open_frame(const struct log *log)
{
    return log->open_frame;
}

uint64_t log_synced_frame(const struct log *log)
{
    return log->synced_frame;
}

bool log_is_settled(const struct log *log)
{
    return !log->writing;
}

size_t log_unsynced_bytes(const struct log *log)
{
    return log->open.len + (log->writing ? log->write.bytes.len : 0);
}

uint64_t log_bytes_written(const struct log *log)
{
    return log->bytes_written;
}

const struct histogram *log_syncs_us(const struct log *log)
{
    return &log->syncs_us;
}

struct span log_read(struct log *log, struct log_position position, size_t size)
{
    INVARIANT(position.frame <= log->synced_frame);
    uint64_t segment = log_segment_start(log, position.frame);
    if (segment != log->read_segment) {
        close_if_open(log->read_fd);
        log->read_fd = segment_open(log, segment, O_RDONLY);
        log->read_segment = segment;
    }
    struct buffer *stored = buffer_new(LOG_RECORD_HEADER_SIZE + size);
    ssize_t got = log->read_fd < 0
                      ? 0
                      : pread(log->read_fd, stored->data, stored->len, (off_t)position.offset);
    disk_check(got >= 0 || errno_is_damage(), "read", log->path);
    struct reader r = {.rest = {stored->data, (size_t)MAX(got, 0)}};
    struct log_record record;
    if (!log_record_read(&r, position.seed, &record))
        segment_damaged(log, segment, "has a record that cannot be read");
    return (struct span){stored, record.payload};
}
