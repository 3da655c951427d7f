/* broker/ctl/backup.h: the commands that save what a cluster holds, and put it back. */
#pragma once
#include "broker/ctl/ctl.h"
#include "proto/backup.h"

enum outcome definitions_export(struct ctl *ctl);
enum outcome definitions_import(struct ctl *ctl);
enum outcome backup_save(struct ctl *ctl);
/* restore.c */
enum outcome backup_restore(struct ctl *ctl);

#define PARCEL_FOREACH(parcel, bytes)                                                              \
    for (struct reader parcel##_reader = {.rest = (bytes)}; parcel##_reader.rest.len > 0;          \
         parcel##_reader.rest.len = 0)                                                             \
        for (struct parcel parcel; parcel = parcel_read(&parcel##_reader), !parcel##_reader.failed;)

/* Hands all the cluster's messages to `take`, some parcels at a time, until that fails. With
 * `heads_only` it is one message of each queue, without its body. */
enum outcome backup_fetch(struct ctl *ctl, bool heads_only,
                          enum outcome (*take)(void *context, struct bytes parcels), void *context);
/* Says on `out` what a backup holds, as in "Saved 2 messages of 1 queue". */
void backup_report(const struct ctl *ctl, FILE *out, const char *verb, uint64_t messages,
                   const json_t *definitions, uint64_t file_bytes);
