/* broker/store/data_dir.h: the node's data directory: its lock and its format version. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Makes the directory if need be, and returns a descriptor that holds its lock. Stops the node
 * if another holds the lock, or if the contents are not ours or of an unknown format. */
int data_dir_open(const char *path);
/* False on some file systems in memory. */
bool data_dir_allows_direct_io(const char *path);
uint64_t data_dir_free_bytes(int dir_fd);

/* Stops the node, naming errno, unless `ok`. After a failed write or sync nothing says what the
 * disk holds, so going on could confirm what is lost. */
void disk_check(bool ok, const char *action, const char *path);
