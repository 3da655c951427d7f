/* Reading the log back while the node runs, to find damage before a restart or a follower does. */
#include "broker/store/log_internal.h"

#include <fcntl.h>
#include <unistd.h>

struct segment_check {
    struct job job;
    struct log *log;
    struct segment segment;
    bool is_intact;
};

static void run_check(struct job *job)
{
    struct segment_check *check = CONTAINER_OF(job, struct segment_check, job);
    struct frame_reader r = {.log = check->log, .next_frame = check->segment.first_frame};
    if ((r.fd = segment_open(check->log, r.next_frame, O_RDONLY)) < 0)
        return;
    while (r.offset < check->segment.size && frame_reader_next(&r, true))
        continue;
    check->is_intact = r.offset == check->segment.size;
    posix_fadvise(r.fd, 0, 0, POSIX_FADV_DONTNEED); /* So that the next check reads the disk. */
    close(r.fd);
    writer_free(&r.bytes);
}

static void end_check(struct job *job)
{
    struct segment_check *check = CONTAINER_OF(job, struct segment_check, job);
    struct log *log = check->log;
    /* One that was freed meanwhile may have been recycled under the reader. */
    if (!check->is_intact && check->segment.first_frame >= log->segments[0].first_frame)
        segment_damaged(log, check->segment.first_frame, "cannot be read back");
    log->scrubbing = false;
    free(check);
}

uint64_t log_scrub(struct log *log, uint64_t *frame)
{
    ARRAY_FOREACH (each, log->segments) {
        struct segment segment = *each;
        if (log->writing && log->write.segment == segment.first_frame)
            segment.size = log->write.offset;
        if (segment.first_frame <= *frame || segment.size == 0)
            continue;
        struct segment_check *check = NEW(struct segment_check);
        *check = (struct segment_check){{.run = run_check, .done = end_check}, log, segment, false};
        worker_submit(log->cleaner, &check->job);
        log->scrubbing = true;
        *frame = segment.first_frame;
        return segment.size;
    }
    return 0;
}

bool log_is_scrubbing(const struct log *log)
{
    return log->scrubbing;
}
