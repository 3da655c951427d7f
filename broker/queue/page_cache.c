#include "broker/queue/page_cache.h"

#include "proto/containers.h"
#include "proto/page.h"

enum {
    MAX_BYTES = 8 * MIB,
    MAX_PAGES = 256,
    /* Queues read on the same thread, and wait behind these. */
    MAX_FETCHES = 2,
    FETCH_BYTES = MIB,
    MAX_IDLE_TICKS = 20,
};

static struct cached_page *look_up(const struct page_cache *cache, uint64_t lane, uint64_t offset)
{
    ARRAY_FOREACH (page, cache->pages)
        if (page->lane == lane && page->first <= offset && offset <= page->last)
            return page;
    return nullptr;
}

static void drop(struct page_cache *cache, struct cached_page *page)
{
    cache->bytes -= page->buffer->len;
    buffer_unref(page->buffer);
    *page = arrpop(cache->pages);
}

static void add(struct page_cache *cache, uint64_t lane, struct buffer *buffer)
{
    struct cached_page new = {lane, load_be64(buffer->data), 0, buffer, ++cache->clock};
    struct page_item item;
    for (struct reader r = {.rest = span_of_buffer(buffer).bytes}; page_next(&r, &item);)
        new.last = item.offset;
    ARRAY_FOREACH (page, cache->pages)
        if (page->lane == lane && page->first <= new.first && new.last <= page->last)
            return;
    while (cache->bytes > 0 &&
           (cache->bytes + buffer->len > MAX_BYTES || arrlenu(cache->pages) == MAX_PAGES)) {
        struct cached_page *oldest = cache->pages;
        ARRAY_FOREACH (page, cache->pages)
            oldest = page->used < oldest->used ? page : oldest;
        drop(cache, oldest);
    }
    buffer->refs++;
    cache->bytes += buffer->len;
    arrput(cache->pages, new);
}

static struct page_fetch *find_fetch(const struct page_cache *cache, uint64_t lane, uint64_t offset)
{
    ARRAY_FOREACH (fetch, cache->fetches)
        if (fetch->lane == lane && fetch->offset / BLOCK_SLOTS == offset / BLOCK_SLOTS)
            return fetch;
    return nullptr;
}

static void on_pages(void *context, uint64_t lane, uint64_t offset, struct buffer **pages)
{
    struct page_cache *cache = context;
    /* Backwards, so that the one that is waited for is the last to be pushed out. */
    for (size_t i = arrlenu(pages); i-- > 0;)
        add(cache, lane, pages[i]);
    /* The page may be damaged, or the store ahead of us, with the message already dropped. */
    struct page_fetch *fetch = find_fetch(cache, lane, offset);
    fetch->missed = !look_up(cache, lane, offset);
    if (!fetch->missed)
        *fetch = arrpop(cache->fetches);
}

/* When many readers compete, what is read ahead is pushed out before its turn comes. */
static bool is_roomy(const struct page_cache *cache)
{
    size_t bytes = 0, count = 0;
    ARRAY_FOREACH (page, cache->pages) {
        bytes += page->used ? page->buffer->len : 0;
        count += page->used != 0;
    }
    return bytes < MAX_BYTES / 2 && count < MAX_PAGES / 2;
}

static void fetch(struct page_cache *cache, struct keyspace space, uint64_t lane, uint64_t offset)
{
    size_t running = 0;
    ARRAY_FOREACH (each, cache->fetches)
        running += !each->missed;
    if (running == MAX_FETCHES || find_fetch(cache, lane, offset))
        return;
    arrput(cache->fetches, ((struct page_fetch){lane, offset, false}));
    store_read_pages(space, lane, offset, is_roomy(cache) ? FETCH_BYTES : 0, on_pages, cache);
}

struct cached_page *page_cache_find(struct page_cache *cache, struct keyspace space, uint64_t lane,
                                    uint64_t offset)
{
    struct cached_page *page = look_up(cache, lane, offset);
    cache->idle_ticks = 0;
    if (page)
        page->used = ++cache->clock;
    else
        fetch(cache, space, lane, offset);
    return page;
}

void page_cache_tick(struct page_cache *cache)
{
    for (size_t i = arrlenu(cache->fetches); i-- > 0;)
        if (cache->fetches[i].missed)
            arrdelswap(cache->fetches, i);
    if (++cache->idle_ticks >= MAX_IDLE_TICKS)
        while (arrlenu(cache->pages) > 0)
            drop(cache, cache->pages);
}

void page_cache_free(struct page_cache *cache)
{
    ARRAY_FOREACH (page, cache->pages)
        buffer_unref(page->buffer);
    arrfree(cache->pages);
    arrfree(cache->fetches);
}
