/* The log's segment files: naming, finding, recycling and removing them. */
#include "broker/store/data_dir.h"
#include "broker/store/log_internal.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NAME_DIGITS = 16, MAX_SPARES = 24 };

struct segment_name segment_name(uint64_t first_frame)
{
    struct segment_name name;
    snprintf(name.text, sizeof name.text, "%0*" PRIx64 ".seg", NAME_DIGITS, first_frame);
    return name;
}

static int is_segment(const struct dirent *entry)
{
    return strspn(entry->d_name, "0123456789abcdef") == NAME_DIGITS &&
           strcmp(entry->d_name + NAME_DIGITS, ".seg") == 0;
}

uint64_t *segments_list(const struct log *log)
{
    struct dirent **found;
    int count = scandirat(log->dir_fd, ".", &found, is_segment, alphasort);
    disk_check(count >= 0, "list", log->path);
    uint64_t *names = NULL;
    for (int i = 0; i < count; i++) {
        arrput(names, strtoull(found[i]->d_name, NULL, 16));
        free(found[i]);
    }
    free(found);
    return names;
}

size_t segment_of(const struct log *log, uint64_t frame)
{
    size_t at = arrlenu(log->segments) - 1;
    while (at > 0 && log->segments[at].first_frame > frame)
        at--;
    return at;
}

int segment_create(const struct log *log, uint64_t first_frame, uint64_t recycle)
{
    struct segment_name name = segment_name(first_frame);
    if (recycle)
        disk_check(renameat(log->dir_fd, segment_name(recycle).text, log->dir_fd, name.text) == 0,
                   "recycle a segment in", log->path);
    int fd = openat(log->dir_fd, name.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    disk_check(fd >= 0 && fsync(log->dir_fd) == 0, "create a segment in", log->path);
    /* The page cache would only add a copy. Where direct writes are refused, it stays in use. */
    fcntl(fd, F_SETFL, O_DIRECT);
    return fd;
}

void segment_prepare(const struct log *log, uint64_t first_frame)
{
    size_t size = roundup(log->options.segment_bytes, LOG_BLOCK_BYTES);
    void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    INVARIANT(zeros != MAP_FAILED);
    int fd = segment_create(log, first_frame, 0);
    disk_check(write(fd, zeros, size) >= 0 && fdatasync(fd) == 0, "write to", log->path);
    close(fd);
    munmap(zeros, size);
}

int segment_open(const struct log *log, uint64_t first_frame)
{
    int fd = openat(log->dir_fd, segment_name(first_frame).text, O_RDONLY | O_CLOEXEC);
    disk_check(fd >= 0, "open a segment in", log->path);
    return fd;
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
    disk_check(unlinkat(r->log->dir_fd, segment_name(r->name).text, 0) == 0, "remove a segment in",
               r->log->path);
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
        if (arrlenu(log->spares) < MAX_SPARES && freed.size <= 2 * log->options.segment_bytes) {
            arrput(log->spares, freed.first_frame);
            continue;
        }
        struct removal *r = NEW(struct removal);
        *r = (struct removal){{.run = run_removal, .done = end_removal}, log, freed.first_frame};
        worker_submit(log->cleaner, &r->job);
    }
    arrdeln(log->segments, 0, count);
}
