#include "broker/admin/sorter.h"

enum { STEP_ITEMS = 4096, SHORT_RANGE_ITEMS = 512 };

static void swap(uint32_t *a, uint32_t *b)
{
    uint32_t was = *a;
    *a = *b;
    *b = was;
}

static void postpone(struct sorter *s, size_t from, size_t to)
{
    if (from + 1 < to && from < s->wanted.to && to > s->wanted.from)
        arrput(s->pending, ((struct sorter_range){from, to}));
}

void sorter_begin(struct sorter *s, size_t count)
{
    postpone(s, 0, count);
}

bool sorter_step(struct sorter *s)
{
    if (arrlenu(s->pending) == 0)
        return false;
    struct sorter_range range = arrlast(s->pending);
    uint32_t *items = s->order + range.from;
    size_t last = range.to - range.from - 1;
    if (last < SHORT_RANGE_ITEMS) {
        qsort_r(items, last + 1, sizeof *items, s->compare, s->context);
        (void)arrpop(s->pending);
        return true;
    }
    if (s->scanned == 0)
        swap(&items[arc4random_uniform((uint32_t)last)], &items[last]);
    for (size_t end = MIN(s->scanned + STEP_ITEMS, last); s->scanned < end; s->scanned++)
        if (s->compare(&items[s->scanned], &items[last], s->context) < 0)
            swap(&items[s->scanned], &items[s->smaller++]);
    if (s->scanned < last)
        return true;
    swap(&items[s->smaller], &items[last]);
    (void)arrpop(s->pending);
    postpone(s, range.from, range.from + s->smaller);
    postpone(s, range.from + s->smaller + 1, range.to);
    s->scanned = s->smaller = 0;
    return true;
}

void sorter_free(struct sorter *s)
{
    arrfree(s->pending);
}
