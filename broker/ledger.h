/* broker/ledger.h: unsettled deliveries, by a rising number. They mostly leave in order, which
 * costs O(1); one that stays for ever pins no memory but its own. */
#pragma once
#include "proto/base.h"

struct ledger_item {
    uint64_t key;
    void *owner; /* nullptr once removed. */
    uint64_t value, extra;
};

struct ledger {
    struct ledger_item *items;
    size_t head, end, capacity;
    size_t count;
};

void ledger_free(struct ledger *l);
/* The key must be the highest yet. Moves the items. */
void ledger_append(struct ledger *l, struct ledger_item item);
/* The first item whose key is at least `key`, or nullptr. */
struct ledger_item *ledger_seek(const struct ledger *l, uint64_t key);
/* The item after this one, which may just have been removed, or nullptr. */
struct ledger_item *ledger_next(const struct ledger *l, struct ledger_item *item);
void ledger_remove(struct ledger *l, struct ledger_item *item);

#define LEDGER_FOREACH(item, ledger, from)                                                         \
    for (struct ledger_item *item = ledger_seek(ledger, from); item;                               \
         item = ledger_next(ledger, item))
