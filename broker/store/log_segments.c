/* The log's segment files: naming, finding, recycling and removing them. */
#include "broker/store/failure.h"
#include "broker/store/log_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SPARES = 24 };

static const char SUFFIX[] = ".seg";

struct file_name segment_name(uint64_t first_frame)
{
    return file_name(first_frame, SUFFIX);
}

uint64_t *segments_list(const struct log *log)
{
    return folder_list(log->dir_fd, log->path, SUFFIX);
}

bool log_has_segments(const struct log *log)
{
    uint64_t *names = segments_list(log);
    bool any = names != nullptr;
    arrfree(names);
    return any;
}

static size_t segment_of(const struct log *log, uint64_t frame)
{
    size_t at = arrlenu(log->segments) - 1;
    while (at > 0 && log->segments[at].first_frame > frame)
        at--;
    return at;
}

static bool lengthen(int fd, uint64_t size, uint64_t *file_bytes)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return false;
    uint64_t present = (uint64_t)info.st_size;
    uint64_t blocks_end = MAX(roundup(size, DISK_BLOCK_BYTES) + DISK_BLOCK_BYTES,
                              present - present % DISK_BLOCK_BYTES);
    uint64_t wanted = blocks_end + SEGMENT_TAIL_BYTES;
    if (wanted != present && (ftruncate(fd, (off_t)wanted) != 0 || fsync(fd) != 0))
        return false;
    *file_bytes = blocks_end;
    return true;
}

void segments_upgrade(const char *path)
{
    int dir_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return;
    uint64_t *names = folder_list(dir_fd, path, SUFFIX);
    ARRAY_FOREACH (name, names) {
        int fd = openat(dir_fd, segment_name(*name).text, O_WRONLY | O_CLOEXEC);
        struct stat info;
        disk_check(fd >= 0 && fstat(fd, &info) == 0 &&
                       lengthen(fd, (uint64_t)info.st_size, &(uint64_t){}),
                   "upgrade a segment in", path);
        close(fd);
    }
    arrfree(names);
    close(dir_fd);
}

/* A segment ends with the frame that fills it, for which there is usually room too. */
static uint64_t usual_size(const struct log *log)
{
    return log->options.segment_bytes + log->options.segment_bytes / 8;
}

bool segment_reserve(struct log *log, uint64_t size)
{
    return size + DISK_BLOCK_BYTES <= log->write_file_bytes ||
           lengthen(log->write_fd, size, &log->write_file_bytes);
}

bool segment_create(struct log *log, uint64_t first_frame, uint64_t recycle)
{
    /* It gets its name only once it has its tail. */
    struct file_name name = segment_name(first_frame);
    struct file_name draft = recycle ? segment_name(recycle) : (struct file_name){"draft"};
    if (log->write_fd >= 0)
        close(log->write_fd);
    /* A draft that a killed process left may have a size that was never synced. */
    int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (recycle ? 0 : O_TRUNC);
    log->write_fd = openat(log->dir_fd, draft.text, flags, 0600);
    if (log->write_fd < 0 || !lengthen(log->write_fd, usual_size(log), &log->write_file_bytes) ||
        renameat(log->dir_fd, draft.text, log->dir_fd, name.text) != 0 || fsync(log->dir_fd) != 0)
        return false;
    /* The page cache would only add a copy. Where direct writes are refused, it stays in use. */
    fcntl(log->write_fd, F_SETFL, O_DIRECT);
    log->write_segment = first_frame;
    return true;
}

bool segment_link(const struct log *log, struct segment segment, uint64_t next_frame)
{
    /* To recovery, any header beyond the frame that it expects shows that there was more. */
    uint8_t block[DISK_BLOCK_BYTES] = {};
    log_frame_store(block, log->options.salt, &(struct log_frame){.sequence = next_frame + 1});
    int fd = segment_open(log, segment.first_frame, O_WRONLY);
    if (fd < 0)
        segment_damaged(log, segment.first_frame, "is missing or has been cut short");
    bool linked = pwrite(fd, block, sizeof block, (off_t)segment.size) > 0 && fdatasync(fd) == 0;
    close(fd);
    return linked;
}

int segment_open(const struct log *log, uint64_t first_frame, int mode)
{
    int fd = openat(log->dir_fd, segment_name(first_frame).text, mode | O_CLOEXEC);
    struct stat info;
    bool opened = fd >= 0 && fstat(fd, &info) == 0;
    disk_check(opened || errno_is_damage(), "open a segment in", log->path);
    if (opened && info.st_size % DISK_BLOCK_BYTES == SEGMENT_TAIL_BYTES)
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

void segment_damaged(const struct log *log, uint64_t first_frame, const char *how)
{
    disk_damaged(log->options.data_dir, "log/%s %s", segment_name(first_frame).text, how);
}

uint64_t log_segment_start(const struct log *log, uint64_t frame)
{
    return log->segments[segment_of(log, frame)].first_frame;
}

uint64_t log_frame_bytes_ago(const struct log *log, uint64_t bytes)
{
    size_t at = arrlenu(log->segments) - 1;
    for (uint64_t kept = log->segments[at].size; at > 0 && kept < bytes;)
        kept += log->segments[--at].size;
    return log->segments[at].first_frame;
}

struct removal {
    struct job job;
    const struct log *log;
    uint64_t name;
};

static void run_removal(struct job *job)
{
    const struct removal *r = CONTAINER_OF(job, struct removal, job);
    folder_remove(r->log->dir_fd, r->log->path, segment_name(r->name));
}

static void end_removal(struct job *job)
{
    free(CONTAINER_OF(job, struct removal, job));
}

void log_trim(struct log *log, uint64_t frame)
{
    /* Recovery has to find the last frame, to know where the log goes on. */
    size_t count = segment_of(log, MIN(frame, log->synced_frame));
    for (size_t i = 0; i < count; i++) {
        struct segment freed = log->segments[i];
        freed.size = MAX(MAX(freed.size, freed.earlier_size), usual_size(log));
        uint64_t spare_bytes = freed.size;
        ARRAY_FOREACH (spare, log->spares)
            spare_bytes += spare->size;
        if (spare_bytes <= MAX_SPARES * usual_size(log)) {
            arrput(log->spares, freed);
            continue;
        }
        struct removal *r = NEW(struct removal);
        *r = (struct removal){{.run = run_removal, .done = end_removal}, log, freed.first_frame};
        worker_submit(log->cleaner, &r->job);
    }
    arrdeln(log->segments, 0, count);
}
