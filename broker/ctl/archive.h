/* broker/ctl/archive.h: the file of a backup. After its first line come frames: the kind (1 byte),
 * the size (4), the contents, and a checksum (8) that is seeded by the one before, so that frames
 * cannot be lost or swapped unnoticed. The frame of the definitions is the last. */
#pragma once
#include "broker/ctl/outcome.h"
#include "proto/bytes.h"

enum frame_kind {
    FRAME_PARCELS = 'P', /* See proto/backup.h. */
    FRAME_DEFINITIONS = 'D',
};

struct archive {
    FILE *stream;
    const char *path;
    uint64_t checksum;
    uint64_t size; /* So far. */
};

/* A failure shows in ferror. */
void archive_write(struct archive *a, enum frame_kind kind, struct bytes contents);
/* Replaces what is in `contents`. Refuses a file that is cut, damaged, or no backup. */
enum outcome archive_read(struct archive *a, enum frame_kind *kind, struct writer *contents,
                          struct failure *failure);
