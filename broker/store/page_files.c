#include "broker/store/page_files.h"

#include "broker/store/checksum.h"
#include "broker/store/data_dir.h"
#include "broker/store/failure.h"
#include "proto/containers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* On a busy disk, each write and sync of the log waits behind one of these. */
enum { WRITE_BYTES = 512 * KIB };

static const char SUFFIX[] = ".pages";

void page_files_open(struct page_files *files, const char *data_dir, uint64_t full_bytes)
{
    *files = (struct page_files){.data_dir = data_dir, .full_bytes = full_bytes, .fd = -1};
    snprintf(files->path, sizeof files->path, "%s/pages", data_dir);
    files->dir_fd = folder_open(data_dir, files->path);
    INVARIANT((files->checksum = XXH3_createState()) != nullptr);
    /* Most replicas never read what they write, and a queue reads it once. */
    files->direct_flag = data_dir_allows_direct_io(data_dir) ? O_DIRECT : 0;
    uint64_t *numbers = folder_list(files->dir_fd, files->path, SUFFIX);
    files->number = numbers ? arrlast(numbers) : 0;
    arrfree(numbers);
}

void page_files_close(struct page_files *files)
{
    writer_free(&files->unwritten);
    XXH3_freeState(files->checksum);
    close(files->dir_fd);
}

static int open_file(const struct page_files *files, uint64_t number, int mode)
{
    return openat(files->dir_fd, file_name(number, SUFFIX).text,
                  mode | files->direct_flag | O_CLOEXEC, 0600);
}

/* False if the file is full, or no longer as we left it. */
static bool reopen_file(struct page_files *files)
{
    if (files->written_bytes == 0 || files->written_bytes >= files->full_bytes ||
        (files->fd = open_file(files, files->number, O_WRONLY)) < 0)
        return false;
    struct stat info;
    if (fstat(files->fd, &info) == 0 && (uint64_t)info.st_size == files->written_bytes)
        return true;
    close(files->fd);
    return false;
}

static void begin_file(struct page_files *files)
{
    files->number++;
    files->written_bytes = 0;
    do {
        files->fd = open_file(files, files->number, O_WRONLY | O_CREAT | O_TRUNC);
        if (files->fd < 0 && errno == ENOENT)
            disk_damaged(files->data_dir, "the folder pages is missing");
    } while (disk_must_retry(files->fd >= 0, "create a file in", files->path));
    disk_check(fsync(files->dir_fd) == 0, "sync", files->path);
}

static void write_out(struct page_files *files)
{
    struct writer *w = &files->unwritten;
    ssize_t written;
    do {
        errno = ENOSPC; /* What a short write means. */
        written = pwrite(files->fd, w->data, w->len, (off_t)files->written_bytes);
    } while (disk_must_retry(written == (ssize_t)w->len, "write to", files->path));
    files->written_bytes += w->len;
    w->len = 0;
}

static void write_piece(struct page_files *files, struct bytes piece)
{
    struct writer *w = &files->unwritten;
    XXH3_64bits_update(files->checksum, piece.ptr, piece.len);
    while (piece.len > 0) {
        if (w->len == WRITE_BYTES)
            write_out(files);
        size_t len = MIN(piece.len, WRITE_BYTES - w->len);
        bytes_store(w->data + w->len, bytes_slice(piece, 0, len));
        w->len += len;
        piece = bytes_from(piece, len);
    }
}

struct page_place page_files_append(struct page_files *files, struct bytes head, struct bytes rest)
{
    struct writer *w = &files->unwritten;
    if (!w->data)
        *w = direct_writer(WRITE_BYTES);
    if (files->written_bytes + w->len >= files->full_bytes)
        page_files_sync(files);
    if (files->fd < 0 && !reopen_file(files))
        begin_file(files);

    struct page_place place = {files->number, .offset = files->written_bytes + w->len};
    XXH3_64bits_reset(files->checksum);
    write_piece(files, head);
    write_piece(files, rest);
    place.checksum = XXH3_64bits_digest(files->checksum);
    size_t padded = roundup(w->len, DISK_BLOCK_BYTES);
    memset(w->data + w->len, 0, padded - w->len);
    w->len = padded;
    return place;
}

void page_files_sync(struct page_files *files)
{
    if (files->fd < 0)
        return;
    write_out(files);
    disk_check(fdatasync(files->fd) == 0, "sync", files->path);
    close(files->fd);
    files->fd = -1;
}

uint64_t page_files_cut(struct page_files *files)
{
    INVARIANT(files->fd < 0);
    files->written_bytes = 0;
    return files->number;
}

struct buffer *page_files_read(const struct page_files *files, struct page_place place, size_t size,
                               char problem[PAGE_PROBLEM_SIZE])
{
    size_t padded = roundup(size, DISK_BLOCK_BYTES);
    struct buffer *page = buffer_adopt(aligned_alloc(DISK_BLOCK_BYTES, padded), size);
    INVARIANT(page->data != nullptr);
    int fd = open_file(files, place.file, O_RDONLY);
    ssize_t got = fd >= 0 ? pread(fd, page->data, padded, (off_t)place.offset) : -1;
    disk_check(got >= 0 || errno_is_damage(), "read a file in", files->path);
    if (fd >= 0)
        close(fd);
    if (got >= (ssize_t)size && XXH3_64bits(page->data, size) == place.checksum)
        return page;
    snprintf(problem, PAGE_PROBLEM_SIZE, "pages/%s %s", file_name(place.file, SUFFIX).text,
             got < 0               ? "is missing or cannot be read"
             : got < (ssize_t)size ? "has been cut short"
                                   : "fails its checksum");
    buffer_unref(page);
    return nullptr;
}

struct page_file *page_files_list(const struct page_files *files, uint64_t last)
{
    struct page_file *list = nullptr;
    uint64_t *numbers = folder_list(files->dir_fd, files->path, SUFFIX);
    ARRAY_FOREACH (number, numbers) {
        struct stat info;
        int fd = *number <= last ? open_file(files, *number, O_RDONLY) : -1;
        if (fd < 0)
            continue;
        if (fstat(fd, &info) == 0)
            arrput(list, ((struct page_file){*number, (uint64_t)info.st_size, 0}));
        close(fd);
    }
    arrfree(numbers);
    return list;
}

void page_files_remove(const struct page_files *files, uint64_t number)
{
    int fd = open_file(files, number, O_WRONLY);
    if (fd >= 0) {
        file_wear_down(fd);
        close(fd);
    }
    folder_remove(files->dir_fd, files->path, file_name(number, SUFFIX));
}
