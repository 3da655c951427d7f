/* broker/queue/page_cache.h: the pages that a shard's stream readers are going through. It has a
 * budget of its own, so that replaying takes no memory from queues. Nothing here is replicated. */
#pragma once
#include "broker/store/store.h"

struct cached_page {
    uint64_t lane, first, last;
    struct buffer *buffer;
    uint64_t used; /* When, by the cache's own count; 0 once a reader has reached its end. */
};

struct page_fetch {
    uint64_t lane, offset;
    bool missed;
};

struct page_cache {
    struct cached_page *pages;
    struct page_fetch *fetches;
    size_t bytes;
    uint64_t clock, idle_ticks;
};

/* The page that holds a stored message, good until the loop next collects reads. nullptr if it is
 * not in memory; it is then on its way, or will be after a later call. */
struct cached_page *page_cache_find(struct page_cache *cache, struct keyspace space, uint64_t lane,
                                    uint64_t offset);
/* Call now and then: empties a cache that nobody uses, and lets failed reads be tried again. */
void page_cache_tick(struct page_cache *cache);
/* No read may be under way. */
void page_cache_free(struct page_cache *cache);
