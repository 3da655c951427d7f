/* The file system calls that nodes make. */
#include "cluster-tests/simulator/system/descriptor.h"
#include "cluster-tests/simulator/system/replace.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { FREE_MIBS = 100 * KIB };

struct open_file {
    struct descriptor descriptor;
    struct inode *inode;
    size_t offset;
};

static struct disk *own_disk(void)
{
    return &process_self()->host->disk;
}

static ssize_t read_at(const struct inode *file, void *to, size_t len, size_t offset)
{
    if (offset >= file->cached.len)
        return 0;
    len = MIN(len, file->cached.len - offset);
    memcpy(to, file->cached.data + offset, len);
    return (ssize_t)len;
}

static ssize_t write_at(struct inode *file, struct bytes bytes, size_t offset)
{
    if (own_disk()->fillings && offset + bytes.len > file->allocated) {
        if (offset >= file->allocated)
            return fail_with(ENOSPC);
        bytes.len = file->allocated - offset;
    }
    file_write(file, offset, bytes);
    return (ssize_t)bytes.len;
}

static ssize_t read_file(struct descriptor *d, void *to, size_t len)
{
    struct open_file *f = (struct open_file *)d;
    ssize_t got = read_at(f->inode, to, len, f->offset);
    f->offset += (size_t)got;
    return got;
}

static ssize_t write_file(struct descriptor *d, struct bytes bytes)
{
    struct open_file *f = (struct open_file *)d;
    ssize_t written = write_at(f->inode, bytes, f->offset);
    f->offset += (size_t)MAX(written, 0);
    return written;
}

static void close_file(struct descriptor *d)
{
    free(d);
}

static const struct descriptor_ops FILE_OPS = {read_file, write_file, .close = close_file};

static struct inode *inode_at(int fd)
{
    return ((struct open_file *)descriptor_get(fd, &FILE_OPS))->inode;
}

static struct location locate(int dir_fd, const char *path)
{
    return disk_locate(own_disk(), dir_fd == AT_FDCWD ? own_disk()->root : inode_at(dir_fd), path);
}

REPLACE(openat, int, int dir_fd, const char *path, int flags, ...)
{
    struct location at = locate(dir_fd, path);
    if (!at.inode && !(at.directory && flags & O_CREAT))
        return fail_with(ENOENT);
    if (!at.inode && own_disk()->fillings)
        return fail_with(ENOSPC);
    struct open_file *f = NEW(struct open_file);
    f->descriptor.ops = &FILE_OPS;
    f->inode = at.inode ? at.inode : directory_create(own_disk(), at.directory, at.name, false);
    if (flags & O_TRUNC)
        f->inode->cached.len = f->inode->allocated = 0;
    return descriptor_add(&f->descriptor);
}

REPLACE(open, int, const char *path, int flags, ...)
{
    return openat(AT_FDCWD, path, flags, 0);
}

REPLACE(mkdir, int, const char *path, mode_t)
{
    struct location at = locate(AT_FDCWD, path);
    if (at.inode || !at.directory)
        return fail_with(at.inode ? EEXIST : ENOENT);
    if (own_disk()->fillings)
        return fail_with(ENOSPC);
    directory_create(own_disk(), at.directory, at.name, true);
    return 0;
}

REPLACE(renameat, int, int from_fd, const char *from_path, int to_fd, const char *to_path)
{
    struct location from = locate(from_fd, from_path), to = locate(to_fd, to_path);
    if (!from.inode || !to.directory)
        return fail_with(ENOENT);
    if (to.inode && arrlen(to.inode->names) > 0)
        return fail_with(ENOTEMPTY);
    directory_set(own_disk(), from.directory, from.name, nullptr, false);
    directory_set(own_disk(), to.directory, to.name, from.inode, true);
    process_reach(AT_RENAME);
    return 0;
}

REPLACE(unlinkat, int, int dir_fd, const char *path, int)
{
    struct location at = locate(dir_fd, path);
    if (!at.inode || arrlen(at.inode->names) > 0)
        return fail_with(at.inode ? ENOTEMPTY : ENOENT);
    directory_set(own_disk(), at.directory, at.name, nullptr, false);
    process_reach(AT_RENAME);
    return 0;
}

REPLACE(rename, int, const char *from, const char *to)
{
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

REPLACE(unlink, int, const char *path)
{
    return unlinkat(AT_FDCWD, path, 0);
}

REPLACE(remove, int, const char *path)
{
    return unlink(path);
}

REPLACE(access, int, const char *path, int)
{
    return locate(AT_FDCWD, path).inode ? 0 : fail_with(ENOENT);
}

/* Only for removing a tree: what is deepest comes first, and each visit takes its entry away. */
REPLACE(nftw, int, const char *path, __nftw_func_t visit, int descriptors, int flags)
{
    INVARIANT(flags & FTW_DEPTH);
    const struct inode *inode = locate(AT_FDCWD, path).inode;
    if (!inode)
        return fail_with(ENOENT);
    while (arrlen(inode->names) > 0) {
        char inner[PATH_MAX];
        snprintf(inner, sizeof inner, "%s/%s", path, inode->names[0].text);
        if (nftw(inner, visit, descriptors, flags) != 0)
            return -1;
    }
    return visit(path, &(struct stat){}, inode->is_directory ? FTW_DP : FTW_F, &(struct FTW){});
}

REPLACE(scandirat, int, int dir_fd, const char *path, struct dirent ***out,
        int (*wanted)(const struct dirent *),
        int (*compare)(const struct dirent **, const struct dirent **))
{
    const struct inode *directory = locate(dir_fd, path).inode;
    if (!directory)
        return fail_with(ENOENT);
    int count = 0;
    *out = must_calloc(arrlenu(directory->names), sizeof **out);
    ARRAY_FOREACH (name, directory->names) {
        struct dirent *entry = NEW(struct dirent);
        snprintf(entry->d_name, sizeof entry->d_name, "%s", name->text);
        if (!wanted || wanted(entry))
            (*out)[count++] = entry;
        else
            free(entry);
    }
    if (compare)
        qsort(*out, (size_t)count, sizeof **out, (int (*)(const void *, const void *))compare);
    return count;
}

REPLACE(pread, ssize_t, int fd, void *to, size_t len, off_t offset)
{
    return fd < 0 ? fail_with(EBADF) : read_at(inode_at(fd), to, len, (size_t)offset);
}

REPLACE(pwrite, ssize_t, int fd, const void *from, size_t len, off_t offset)
{
    return write_at(inode_at(fd), (struct bytes){from, len}, (size_t)offset);
}

REPLACE(dprintf, int, int fd, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int len = vasprintf(&text, format, arguments);
    va_end(arguments);
    INVARIANT(len >= 0);
    len = (int)write(fd, text, (size_t)len);
    free(text);
    return len;
}

REPLACE(fsync, int, int fd)
{
    struct inode *inode = inode_at(fd);
    process_reach(AT_SYNC);
    disk_wait(own_disk());
    inode_sync(own_disk(), inode);
    return 0;
}

REPLACE(fdatasync, int, int fd)
{
    return fsync(fd);
}

/* It only ever lengthens a file, and leaves a hole. */
REPLACE(ftruncate, int, int fd, off_t size)
{
    struct inode *file = inode_at(fd);
    size_t allocated = file->allocated;
    file_write(file, (size_t)size, (struct bytes){});
    file->cached.len = (size_t)size;
    file->allocated = allocated;
    return 0;
}

REPLACE(posix_fadvise, int, int, off_t, off_t, int)
{
    return 0;
}

REPLACE(fstat, int, int fd, struct stat *out)
{
    *out = (struct stat){.st_size = (off_t)inode_at(fd)->cached.len};
    return 0;
}

REPLACE(statvfs, int, const char *, struct statvfs *out)
{
    *out = (struct statvfs){.f_frsize = MIB, .f_bavail = own_disk()->fillings ? 0 : FREE_MIBS};
    return 0;
}

REPLACE(mmap, void *, void *address, size_t len, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_ANONYMOUS)
        return REAL(mmap)(address, len, protection, flags, fd, offset);
    void *copy =
        REAL(mmap)(nullptr, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy != MAP_FAILED)
        read_at(inode_at(fd), copy, len, (size_t)offset);
    return copy;
}

REPLACE(flock, int, int, int)
{
    return 0;
}

REPLACE(fcntl, int, int, int, ...)
{
    return 0;
}
