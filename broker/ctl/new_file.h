/* broker/ctl/new_file.h: writes a file that is private to its owner, and appears only when it is
 * whole and on disk. The path - is the standard output. */
#pragma once
#include "broker/ctl/outcome.h"

struct new_file {
    FILE *stream;
    const char *path;
    char *draft_path;
};

/* Refuses a path that exists. Only one may be open at a time. */
enum outcome new_file_open(const char *path, struct new_file *out, struct failure *failure);
/* Keeps the file if `outcome` is CTL_OK and all could be written. Returns the outcome of it all. */
enum outcome new_file_close(struct new_file *file, enum outcome outcome, struct failure *failure);
