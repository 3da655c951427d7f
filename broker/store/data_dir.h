/* broker/store/data_dir.h: the node's data directory: its lock and its format version. */
#pragma once
#include "proto/bytes.h"

/* Makes the directory if need be, and returns a descriptor that holds its lock. Stops the node
 * if another holds the lock, or if the contents are not ours or of an unknown format. */
int data_dir_open(const char *path);
/* Has the next data_dir_open move the log and the database to `set-aside/`, and start empty. */
void data_dir_start_over(const char *path);
/* Removes what was set aside. May take long. */
void data_dir_drop_set_aside(const char *path);

/* The other members' addresses have a file of their own, so that they outlast the database.
 * Reading leaves `out` empty if the file is missing or damaged. Writing is durable on return. */
void data_dir_read_members(const char *path, struct writer *out);
void data_dir_write_members(const char *path, struct bytes members);
/* A lone node has no such file, so even a damaged one shows that there are others. */
bool data_dir_knows_members(const char *path);

/* The log is made after the database, so with a log there has to be one. */
bool data_dir_has_log(const char *path);

/* False on some file systems in memory. */
bool data_dir_allows_direct_io(const char *path);
uint64_t data_dir_free_bytes(const char *path);
