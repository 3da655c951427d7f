#include "broker/store/data_dir.h"

#include "broker/logger.h"
#include "broker/store/failure.h"
#include "broker/store/log_internal.h"
#include "proto/containers.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define FORMAT "tercet 2"
#define FORMAT_WITHOUT_ROSTER "tercet 1"
#define FORMAT_FILE "FORMAT"
#define MEMBERS_FILE "MEMBERS"
#define START_OVER_FILE "START-OVER"
#define SET_ASIDE "set-aside"

static const char *const DATA[] = {"log", "db", "pages"};

struct path {
    char text[PATH_MAX + 32];
};

static struct path path_in(const char *directory, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%.*s/%.30s", PATH_MAX, directory, name);
    return path;
}

static void make_directories(const char *path)
{
    char *prefix = strdup(path);
    INVARIANT(prefix != nullptr);
    for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(prefix, 0755); /* A failure shows below. */
        *slash = '/';
    }
    free(prefix);
    disk_make_directory("create the data directory", path);
}

static void sync_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    disk_check(fd >= 0 && fsync(fd) == 0 && close(fd) == 0, "sync", path);
}

static bool write_file(const char *path, struct bytes contents)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    errno = ENOSPC; /* What a short write means. */
    bool written = write(fd, contents.ptr, contents.len) == (ssize_t)contents.len && fsync(fd) == 0;
    close(fd);
    return written;
}

static void replace_file(const char *directory, const char *name, struct bytes contents)
{
    struct path draft = path_in(directory, "draft"), path = path_in(directory, name);
    while (disk_must_retry(write_file(draft.text, contents) && rename(draft.text, path.text) == 0,
                           "write", path.text))
        continue;
    sync_directory(directory);
}

/* False if there is no such file, or it is damaged. */
static bool read_file(const char *directory, const char *name, struct writer *out)
{
    enum { MAX_FILE_BYTES = 256 * KIB };
    struct path path = path_in(directory, name);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);

    writer_reserve(out, MAX_FILE_BYTES);
    ssize_t got = fd >= 0 ? read(fd, out->data, MAX_FILE_BYTES) : -1;
    disk_check(got >= 0 || errno_is_damage(), "read", path.text);
    if (fd >= 0)
        close(fd);
    out->len = (size_t)MAX(got, 0);
    return got >= 0;
}

static bool exists(const char *directory, const char *name)
{
    return access(path_in(directory, name).text, F_OK) == 0;
}

static bool has_data(const char *path)
{
    return exists(path, DATA[0]) || exists(path, DATA[1]);
}

bool data_dir_has_log(const char *path)
{
    return exists(path, "log");
}

static bool names_a_format(const char *text)
{
    static const char PREFIX[] = "tercet ";
    if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
        return false;
    const char *number = text + strlen(PREFIX);
    return number[0] && number[strspn(number, "0123456789")] == '\0';
}

static void check_format(const char *path)
{
    struct writer file = {};
    bool stamped = read_file(path, FORMAT_FILE, &file);
    write_u8(&file, 0);
    char *found = (char *)file.data;
    found[strcspn(found, "\r\n")] = '\0';
    if (!names_a_format(found) && has_data(path))
        disk_damaged(path, "its " FORMAT_FILE " file %s, so the format of the rest is unknown",
                     stamped ? "makes no sense" : "is missing");
    if (strcmp(found, FORMAT_WITHOUT_ROSTER) == 0)
        segments_upgrade(path_in(path, "log").text);
    else if (names_a_format(found) && strcmp(found, FORMAT) != 0)
        log_fatal("data directory %s has the format '%.60s', and this release knows none after "
                  "'" FORMAT "'; run the release that wrote it, or a later one",
                  path, found);
    /* The stamp comes before the database's migration, so that no earlier release opens half of it.
     */
    if (strcmp(found, FORMAT) != 0) {
        replace_file(path, FORMAT_FILE, BYTES_LITERAL(FORMAT "\n"));
        sync_directory(path_in(path, "..").text);
    }
    writer_free(&file);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

static void remove_tree(const char *path)
{
    disk_check(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT, "remove",
               path);
}

void data_dir_drop_set_aside(const char *path)
{
    remove_tree(path_in(path, SET_ASIDE).text);
}

void data_dir_start_over(const char *path)
{
    while (disk_must_retry(write_file(path_in(path, START_OVER_FILE).text, BYTES_LITERAL("")),
                           "start over in", path))
        continue;
    sync_directory(path);
}

static void set_data_aside(const char *path)
{
    struct path aside = path_in(path, SET_ASIDE);
    disk_make_directory("create", aside.text);
    for (size_t i = 0; i < ARRAY_LEN(DATA); i++) {
        if (!exists(path, DATA[i]))
            continue;
        struct path from = path_in(path, DATA[i]), to = path_in(aside.text, DATA[i]);
        remove_tree(to.text);
        disk_check(rename(from.text, to.text) == 0, "set aside", from.text);
    }
    sync_directory(aside.text);
    sync_directory(path);
    disk_check(unlink(path_in(path, START_OVER_FILE).text) == 0, "start over in", path);
    sync_directory(path);
}

void data_dir_write_members(const char *path, struct bytes members)
{
    if (members.len == 0) {
        disk_check(unlink(path_in(path, MEMBERS_FILE).text) == 0 || errno == ENOENT,
                   "remove " MEMBERS_FILE " from", path);
        sync_directory(path);
        return;
    }
    struct writer file = {};
    write_u64(&file, XXH3_64bits(members.ptr, members.len));
    write_bytes(&file, members);
    replace_file(path, MEMBERS_FILE, writer_bytes(&file));
    writer_free(&file);
}

void data_dir_read_members(const char *path, struct writer *out)
{
    struct writer file = {};
    if (!read_file(path, MEMBERS_FILE, &file)) {
        writer_free(&file);
        return;
    }
    struct reader r = {.rest = writer_bytes(&file)};
    uint64_t checksum = read_u64(&r);
    if (checksum == XXH3_64bits(r.rest.ptr, r.rest.len))
        write_bytes(out, r.rest);
    else
        log_warn("%s/" MEMBERS_FILE " is damaged; finding the members again", path);
    writer_free(&file);
}

bool data_dir_knows_members(const char *path)
{
    return exists(path, MEMBERS_FILE);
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

    if (exists(path, START_OVER_FILE))
        set_data_aside(path);
    check_format(path);
    return dir_fd;
}

bool data_dir_allows_direct_io(const char *path)
{
    int fd = open(path_in(path, FORMAT_FILE).text, O_RDONLY | O_DIRECT | O_CLOEXEC);
    return fd >= 0 && close(fd) == 0;
}

uint64_t data_dir_free_bytes(const char *path)
{
    struct statvfs disk;
    disk_check(statvfs(path, &disk) == 0, "measure", path);
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}
