/* broker/admin/sorter.h: a quicksort in short steps, of only the part of an array that is wanted.
 */
#pragma once
#include "proto/containers.h"

struct sorter_range {
    size_t from, to;
};

struct sorter {
    uint32_t *order;                                    /* No two may compare as equal. */
    int (*compare)(const void *, const void *, void *); /* As for qsort_r. */
    void *context;
    struct sorter_range wanted;

    struct sorter_range *pending; /* The last is being partitioned, about its last element. */
    size_t scanned, smaller;
};

/* The first four fields are the caller's to set. */
void sorter_begin(struct sorter *s, size_t count);
/* False once `wanted` holds what it would after a full sort. */
bool sorter_step(struct sorter *s);
void sorter_free(struct sorter *s);
