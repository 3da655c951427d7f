#include "broker/store/files.h"

#include "broker/store/failure.h"
#include "proto/clock.h"
#include "proto/containers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_DIGITS = 16, MIN_HUGE_BYTES = 256 * KIB };

struct file_name file_name(uint64_t number, const char *suffix)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%0*" PRIx64 "%.8s", NAME_DIGITS, number, suffix);
    return name;
}

uint64_t *folder_list(int dir_fd, const char *path, const char *suffix)
{
    struct dirent **found;
    int count = scandirat(dir_fd, ".", &found, nullptr, alphasort);
    disk_check(count >= 0, "list", path);
    uint64_t *numbers = nullptr;
    for (int i = 0; i < count; i++) {
        const char *name = found[i]->d_name;
        if (strspn(name, "0123456789abcdef") == NAME_DIGITS &&
            strcmp(name + NAME_DIGITS, suffix) == 0)
            arrput(numbers, strtoull(name, nullptr, 16));
        free(found[i]);
    }
    free(found);
    return numbers;
}

int folder_open(const char *data_dir, const char *path)
{
    disk_make_directory("create", path);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int parent = open(data_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    disk_check(fd >= 0 && parent >= 0 && fsync(parent) == 0, "open", path);
    close(parent);
    return fd;
}

/* Where the file system discards the blocks that are freed, the log's syncs wait behind that. */
static void rest_after_freeing(uint64_t began_us)
{
    enum { REST_PER_WORK = 6, MAX_REST_US = 8 * 1000 };
    usleep((useconds_t)MIN(REST_PER_WORK * (monotonic_us() - began_us), MAX_REST_US));
}

void folder_remove(int dir_fd, const char *path, struct file_name name)
{
    uint64_t began_us = monotonic_us();
    disk_check(unlinkat(dir_fd, name.text, 0) == 0 || errno == ENOENT, "remove a file in", path);
    rest_after_freeing(began_us);
}

void file_wear_down(int fd)
{
    enum { STEP_BYTES = 4 * MIB };
    struct stat info;
    for (off_t size = fstat(fd, &info) == 0 ? info.st_size : 0; size > STEP_BYTES;) {
        uint64_t began_us = monotonic_us();
        if (ftruncate(fd, size -= STEP_BYTES) != 0)
            return;
        rest_after_freeing(began_us);
    }
}

/* A huge page reaches the disk as one piece instead of 512, in half the time. */
struct writer direct_writer(size_t capacity)
{
    size_t alignment = capacity >= MIN_HUGE_BYTES ? HUGE_PAGE_BYTES : DISK_BLOCK_BYTES;
    struct writer w = {.capacity = roundup(capacity, alignment)};
    INVARIANT((w.data = aligned_alloc(alignment, w.capacity)) != nullptr);
    if (alignment == HUGE_PAGE_BYTES) {
        madvise(w.data, w.capacity, MADV_DONTNEED); /* Small pages that are there would stay. */
        prefer_huge_pages(w.data, w.capacity);
    }
    return w;
}
