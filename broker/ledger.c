#include "broker/ledger.h"

void ledger_free(struct ledger *l)
{
    free(l->items);
    *l = (struct ledger){};
}

/* Closes the holes and leaves as much room as there are items, so appends stay O(1) on average. */
static void repack(struct ledger *l)
{
    size_t kept = 0;
    for (size_t i = l->head; i < l->end; i++)
        if (l->items[i].owner)
            l->items[kept++] = l->items[i];
    l->head = 0;
    l->end = kept;
    size_t wanted = 2 * kept + 2;
    if (wanted > l->capacity || l->capacity > MAX(4 * wanted, 4096)) {
        l->capacity = wanted;
        l->items = must_realloc(l->items, wanted * sizeof *l->items);
    }
}

void ledger_append(struct ledger *l, struct ledger_item item)
{
    if (l->end == l->capacity)
        repack(l);
    l->items[l->end++] = item;
    l->count++;
}

static struct ledger_item *first_from(const struct ledger *l, size_t at)
{
    while (at < l->end && !l->items[at].owner)
        at++;
    return at < l->end ? &l->items[at] : nullptr;
}

struct ledger_item *ledger_seek(const struct ledger *l, uint64_t key)
{
    if (l->count == 0 || key > l->items[l->end - 1].key)
        return nullptr;
    if (key <= l->items[l->head].key)
        return &l->items[l->head];

    /* Recent keys are consecutive, so counting back from the end usually finds the place. */
    size_t low = l->head, high = l->end - 1;
    uint64_t back = l->items[high].key - key;
    if (back <= high - low && l->items[high - back].key == key)
        return first_from(l, high - back);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (l->items[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return first_from(l, low);
}

struct ledger_item *ledger_next(const struct ledger *l, struct ledger_item *item)
{
    return first_from(l, MAX((size_t)(item - l->items) + 1, l->head));
}

void ledger_remove(struct ledger *l, struct ledger_item *item)
{
    item->owner = nullptr;
    if (--l->count == 0) {
        l->head = l->end = 0;
        return;
    }
    while (!l->items[l->head].owner)
        l->head++;
    while (!l->items[l->end - 1].owner)
        l->end--;
}
