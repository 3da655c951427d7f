#include "cluster-tests/simulator/system/disk.h"

#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/database.h"

enum { SECTOR_BYTES = 512 };

void disk_format(struct disk *disk)
{
    disk->root = NEW(struct inode);
    *disk->root = (struct inode){.is_directory = true, .parent = disk->root};
    arrfree(disk->files);
    struct inode *dev = directory_create(disk, disk->root, "dev", true);
    directory_create(disk, dev, "null", true);
    arrfree(disk->journal);
}

void disk_wait(const struct disk *disk)
{
    do
        fiber_sleep(disk->stalls ? 5 * MS : random_scale(disk->min_sync_us, disk->max_sync_us));
    while (disk->stalls);
}

struct inode *directory_find(const struct inode *directory, const char *name)
{
    ARRAY_FOREACH (each, directory->names)
        if (strcmp(each->text, name) == 0)
            return each->inode;
    return nullptr;
}

static void put_name(struct inode *directory, struct name name)
{
    for (ptrdiff_t i = arrlen(directory->names) - 1; i >= 0; i--)
        if (strcmp(directory->names[i].text, name.text) == 0)
            arrdel(directory->names, i);
    if (name.inode) {
        name.inode->parent = directory;
        arrput(directory->names, name);
    }
}

void directory_set(struct disk *disk, struct inode *directory, const char *name,
                   struct inode *inode, bool joined)
{
    struct name before = {strdup(name), directory_find(directory, name)};
    arrput(disk->journal, ((struct change){directory, before, joined}));
    put_name(directory, (struct name){before.text, inode});
}

struct inode *directory_create(struct disk *disk, struct inode *directory, const char *name,
                               bool is_directory)
{
    struct inode *inode = NEW(struct inode);
    inode->is_directory = is_directory;
    if (!is_directory)
        arrput(disk->files, inode);
    directory_set(disk, directory, name, inode, false);
    return inode;
}

struct location disk_locate(const struct disk *disk, struct inode *start, const char *path)
{
    struct location at = {.inode = *path == '/' ? disk->root : start};
    at.directory = at.inode->parent;
    for (size_t len; *(path += strspn(path, "/")); path += len) {
        if (!at.inode || !at.inode->is_directory)
            return (struct location){};
        len = strcspn(path, "/");
        snprintf(at.name, sizeof at.name, "%.*s", (int)len, path);
        at.directory = at.inode;
        if (strcmp(at.name, "..") == 0)
            at.inode = at.directory->parent;
        else if (strcmp(at.name, ".") != 0)
            at.inode = directory_find(at.directory, at.name);
    }
    return at;
}

static void overwrite(struct writer *contents, size_t offset, struct bytes bytes)
{
    size_t old_len = contents->len;
    writer_extend(contents, MAX(old_len, offset + bytes.len) - old_len);
    if (offset > old_len)
        memset(contents->data + old_len, 0, offset - old_len);
    bytes_store(contents->data + offset, bytes);
}

void file_write(struct inode *file, size_t offset, struct bytes bytes)
{
    overwrite(&file->cached, offset, bytes);
    file->allocated = MAX(file->allocated, offset + bytes.len);
    arrput(file->unsynced, ((struct extent){offset, offset + bytes.len}));
}

static void persist(struct inode *file, size_t start, size_t end)
{
    end = MIN(end, file->cached.len);
    if (start < end)
        overwrite(&file->durable, start, (struct bytes){file->cached.data + start, end - start});
}

void inode_sync(struct disk *disk, struct inode *inode)
{
    ARRAY_FOREACH (extent, inode->unsynced) {
        persist(inode, extent->start, extent->end);
        inode->last_synced_write = extent->start;
    }
    if (inode->durable.len < inode->cached.len)
        overwrite(&inode->durable, inode->cached.len, (struct bytes){});
    ARRAY_CLEAR(inode->unsynced);
    inode->durable.len = MIN(inode->durable.len, inode->cached.len);

    size_t count = arrlenu(disk->journal);
    while (count > 0 && disk->journal[count - 1].directory != inode)
        count--;
    while (count > 0 && count < arrlenu(disk->journal) && disk->journal[count].joined)
        count++;
    if (count > 0)
        arrdeln(disk->journal, 0, count);
}

static void tear(struct inode *file, struct extent write)
{
    enum { NONE, ALL, A_PREFIX, ANY, FATES } survivors = random_below(FATES);
    size_t cut = write.start + random_below(write.end - write.start + 1), kept = 0, lost = 0;
    for (size_t at = write.start; at < write.end; at += SECTOR_BYTES) {
        bool survives = survivors == ANY        ? !one_in(4)
                        : survivors == A_PREFIX ? at < cut
                                                : survivors == ALL;
        if (survives)
            persist(file, at, at + SECTOR_BYTES);
        ++*(survives ? &kept : &lost);
    }
    if (lost > 0)
        tally(kept > 0 ? TALLY_TORN_WRITES : TALLY_LOST_WRITES);
}

void disk_drop_memory(struct disk *disk)
{
    ARRAY_FOREACH (file, disk->files)
        if ((*file)->database)
            database_crash((*file)->database);
}

void disk_lose_power(struct disk *disk)
{
    ARRAY_FOREACH (each, disk->files) {
        struct inode *file = *each;
        if (arrlen(file->unsynced) == 0)
            continue;
        ARRAY_FOREACH (extent, file->unsynced)
            tear(file, *extent);
        ARRAY_CLEAR(file->unsynced);
        file->cached.len = 0;
        write_bytes(&file->cached, writer_bytes(&file->durable));
    }

    size_t kept = random_below(arrlenu(disk->journal) + 1);
    while (kept < arrlenu(disk->journal) && disk->journal[kept].joined)
        kept++;
    while (arrlenu(disk->journal) > kept) {
        struct change change = arrpop(disk->journal);
        put_name(change.directory, change.before);
        tally(TALLY_LOST_NAMES);
    }
    ARRAY_CLEAR(disk->journal);
}
