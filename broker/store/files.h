/* broker/store/files.h: what the log and the page files have in common: a folder of numbered
 * files, and direct I/O. */
#pragma once
#include "proto/bytes.h"

enum { DISK_BLOCK_BYTES = 4096 };

struct file_name {
    char text[32];
};

struct file_name file_name(uint64_t number, const char *suffix);
/* The numbers of the files that have the suffix, in order, as an stb_ds array. */
uint64_t *folder_list(int dir_fd, const char *path, const char *suffix);
/* Then rests, so it is for a thread of its own. The file may be missing. */
void folder_remove(int dir_fd, const char *path, struct file_name name);
/* Before that, for a large one: cuts it short bit by bit, with the same rests. */
void file_wear_down(int fd);
/* Makes it durably if need be. `path` is a folder of `data_dir`. */
int folder_open(const char *data_dir, const char *path);

/* An empty writer whose memory suits direct I/O for as long as it does not grow. */
struct writer direct_writer(size_t capacity);
