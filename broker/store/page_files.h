/* broker/store/page_files.h: the files that hold all pages but the smallest. They are only ever
 * appended to and removed, and the database says what is where. In RocksDB's own blob files a byte
 * is copied five times and its checksum is slow, which took half of a backlog's CPU time. */
#pragma once
#include "broker/store/files.h"
#include "proto/buffer.h"

#include <limits.h>

struct page_place {
    uint64_t file; /* 0 for a page that is in the database. */
    uint64_t offset, checksum;
};

struct page_files {
    const char *data_dir;
    char path[PATH_MAX + 8];
    int dir_fd, direct_flag;
    uint64_t full_bytes;

    /* The file that is being filled, for the writing thread alone. */
    uint64_t number, written_bytes;
    int fd; /* -1 while all is synced. */
    struct writer unwritten;
    struct XXH3_state_s *checksum;
};

void page_files_open(struct page_files *files, const char *data_dir, uint64_t full_bytes);
void page_files_close(struct page_files *files);

/* These three are for the writing thread. A page, given in two pieces, may be read once it has
 * been synced. */
struct page_place page_files_append(struct page_files *files, struct bytes head, struct bytes rest);
void page_files_sync(struct page_files *files);
/* Has later pages go to later files, and returns the number of the last until now. */
uint64_t page_files_cut(struct page_files *files);

enum { PAGE_PROBLEM_SIZE = 256 };
/* nullptr if it is missing or damaged, and `problem` then says how. */
struct buffer *page_files_read(const struct page_files *files, struct page_place place, size_t size,
                               char problem[PAGE_PROBLEM_SIZE]);

struct page_file {
    uint64_t number, bytes;
    uint64_t live_bytes; /* For the caller to count. */
};

/* Those up to number `last`, in order, as an stb_ds array. */
struct page_file *page_files_list(const struct page_files *files, uint64_t last);
void page_files_remove(const struct page_files *files, uint64_t number);
