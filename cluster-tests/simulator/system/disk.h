/* cluster-tests/simulator/system/disk.h: a host's file system, which knows what has been synced.
 * Changes to directories become durable in order, as with a journal. A file's sectors do not. */
#pragma once
#include "cluster-tests/simulator/system/scheduler.h"
#include "proto/bytes.h"

/* No real path can start so, in case the nodes should make a call that is not replaced. */
#define DATA_DIR "/dev/null/data"

struct name {
    char *text;
    struct inode *inode;
};

struct extent {
    size_t start, end;
};

struct inode {
    bool is_directory;
    struct name *names;
    struct inode *parent;

    struct writer cached, durable;
    struct extent *unsynced;
    size_t allocated;          /* Writing beyond this takes room. */
    size_t last_synced_write;  /* Where it began. */
    struct database *database; /* This file stands for all of RocksDB's. */
};

/* What undoes a change to a directory. */
struct change {
    struct inode *directory;
    struct name before;
    bool joined; /* It is atomic with the one before. */
};

struct disk {
    struct inode *root;
    struct inode **files;
    struct change *journal;
    uint64_t min_sync_us, max_sync_us;
    uint32_t stalls, fillings;
};

void disk_format(struct disk *disk);
/* Waits for as long as one request to the device takes. */
void disk_wait(const struct disk *disk);
/* The process has gone. */
void disk_drop_memory(struct disk *disk);
void disk_lose_power(struct disk *disk);

struct inode *directory_find(const struct inode *directory, const char *name);
struct inode *directory_create(struct disk *disk, struct inode *directory, const char *name,
                               bool is_directory);
/* With nullptr it removes the name. */
void directory_set(struct disk *disk, struct inode *directory, const char *name,
                   struct inode *inode, bool joined);

void file_write(struct inode *file, size_t offset, struct bytes bytes);
void inode_sync(struct disk *disk, struct inode *inode);

/* Where a path leads. `directory` is nullptr if a step before the last is missing. */
struct location {
    struct inode *directory, *inode;
    char name[256];
};

/* `start` is where a relative path begins. */
struct location disk_locate(const struct disk *disk, struct inode *start, const char *path);
