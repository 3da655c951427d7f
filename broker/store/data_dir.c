#include "broker/store/data_dir.h"

#include "broker/logger.h"
#include "proto/base.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FORMAT "tercet 1"
#define FORMAT_FILE "FORMAT"
#define FORMAT_DRAFT "FORMAT.new"

void disk_check(bool ok, const char *action, const char *path)
{
    if (!ok)
        log_fatal("cannot %s %s: %s", action, path, strerror(errno));
}

static void make_directories(const char *path)
{
    char *prefix = strdup(path);
    INVARIANT(prefix != NULL);
    for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(prefix, 0755); /* A failure shows below. */
        *slash = '/';
    }
    free(prefix);
    disk_check(mkdir(path, 0700) == 0 || errno == EEXIST, "create the data directory", path);
}

static int is_our_data(const struct dirent *entry)
{
    return strcmp(entry->d_name, "log") == 0 || strcmp(entry->d_name, "db") == 0;
}

static void stamp(int dir_fd, const char *path)
{
    struct dirent **found;
    int count = scandirat(dir_fd, ".", &found, is_our_data, NULL);
    disk_check(count >= 0, "list", path);
    if (count > 0)
        log_fatal("data directory %s holds '%s' but no " FORMAT_FILE " file, so its format is "
                  "unknown; restore the file or choose another data-dir",
                  path, found[0]->d_name);
    free(found);

    int fd = openat(dir_fd, FORMAT_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    disk_check(fd >= 0 && dprintf(fd, FORMAT "\n") > 0 && fsync(fd) == 0 && close(fd) == 0 &&
                   renameat(dir_fd, FORMAT_DRAFT, dir_fd, FORMAT_FILE) == 0 && fsync(dir_fd) == 0,
               "write the format version in", path);
    int parent = openat(dir_fd, "..", O_RDONLY | O_CLOEXEC);
    disk_check(parent >= 0 && fsync(parent) == 0 && close(parent) == 0, "sync the parent of", path);
}

static void check_format(int fd, const char *path)
{
    char found[64] = "";
    disk_check(read(fd, found, sizeof found - 1) >= 0, "read the format version in", path);
    close(fd);
    found[strcspn(found, "\r\n")] = '\0';
    if (strcmp(found, FORMAT) != 0)
        log_fatal("data directory %s has the format '%s', and this release knows only '" FORMAT
                  "'; run the release that wrote it, or a later one",
                  path, found);
}

int data_dir_open(const char *path)
{
    make_directories(path);
    int dir_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    disk_check(dir_fd >= 0, "open the data directory", path);
    if (flock(dir_fd, LOCK_EX | LOCK_NB) != 0) {
        disk_check(errno == EWOULDBLOCK, "lock", path);
        log_fatal("data directory %s is in use by another tercetd", path);
    }

    int fd = openat(dir_fd, FORMAT_FILE, O_RDONLY | O_CLOEXEC);
    disk_check(fd >= 0 || errno == ENOENT, "read the format version in", path);
    if (fd >= 0)
        check_format(fd, path);
    else
        stamp(dir_fd, path);
    return dir_fd;
}

bool data_dir_allows_direct_io(const char *path)
{
    char file[PATH_MAX + sizeof FORMAT_FILE];
    snprintf(file, sizeof file, "%s/" FORMAT_FILE, path);
    int fd = open(file, O_RDONLY | O_DIRECT | O_CLOEXEC);
    return fd >= 0 && close(fd) == 0;
}

uint64_t data_dir_free_bytes(int dir_fd)
{
    struct statvfs disk;
    disk_check(fstatvfs(dir_fd, &disk) == 0, "measure", "the data directory");
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}
