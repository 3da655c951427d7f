/* For LD_PRELOAD: makes each sync take SLOW_SYNC_US, as on a slower disk. */
#include "proto/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_slowly(long call, int fd)
{
    const char *wanted = getenv("SLOW_SYNC_US");
    uint64_t due_us = monotonic_us() + (wanted ? strtoull(wanted, nullptr, 10) : 0);
    int result = (int)syscall(call, fd);
    struct timespec due = {(time_t)(due_us / 1000000), (long)(due_us % 1000000) * 1000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, nullptr) == EINTR)
        continue;
    return result;
}

int fsync(int fd)
{
    return sync_slowly(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return sync_slowly(SYS_fdatasync, fildes);
}
