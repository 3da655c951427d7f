/* broker/queue/id_cache.h: a shortcut to the items of a hash table whose keys mostly count up.
 * Among thousands of queues each step along a chain misses the processor's cache. This takes none,
 * so an item can also be fetched before it is needed. */
#pragma once
#include "proto/base.h"

struct id_cache {
    struct id_entry {
        uint64_t id;
        void *item;
    } *entries;
    size_t size; /* A power of two. */
};

/* nullptr says nothing about the table. */
static inline void *id_cache_find(const struct id_cache *c, uint64_t id)
{
    const struct id_entry *entry = c->size ? &c->entries[id & (c->size - 1)] : nullptr;
    return entry && entry->id == id ? entry->item : nullptr;
}

/* `count` is how many items the table has. */
static inline void id_cache_note(struct id_cache *c, uint64_t id, void *item, size_t count)
{
    if (c->size < 2 * count) {
        free(c->entries);
        c->size = (size_t)4 << (63 - __builtin_clzll(count));
        c->entries = must_calloc(c->size, sizeof *c->entries);
    }
    c->entries[id & (c->size - 1)] = (struct id_entry){id, item};
}

static inline void id_cache_forget(struct id_cache *c, uint64_t id)
{
    if (id_cache_find(c, id))
        c->entries[id & (c->size - 1)].item = nullptr;
}

static inline void id_cache_free(struct id_cache *c)
{
    free(c->entries);
    *c = (struct id_cache){};
}
