/* proto/base.h: what every module needs: invariants, allocation and small arithmetic. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h> /* MIN, MAX, roundup */

/* Catches our own mistakes, in release builds too. Bad input gets an error instead. */
#define INVARIANT(condition)                                                                       \
    (__builtin_expect(!!(condition), 1) ? (void)0                                                  \
                                        : invariant_failed(#condition, __FILE__, __LINE__))

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

enum { KIB = 1024, MIB = 1024 * 1024, MEMORY_PAGE_BYTES = 4 * KIB, HUGE_PAGE_BYTES = 2 * MIB };

enum status { ST_OK, ST_AGAIN, ST_REFUSED };

[[noreturn]] static inline void invariant_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: invariant failed: %s\n", file, line, condition);
    abort();
}

/* Faulting a large message in by pages of 4 KiB takes longer than all the work on it. */
static inline void prefer_huge_pages(void *memory, size_t size)
{
    size_t lead = (uintptr_t)memory % MEMORY_PAGE_BYTES;
    madvise((char *)memory - lead, lead + size, MADV_HUGEPAGE);
}

/* Running out of memory stops the node: its peers carry on, and its log is already synced. */
static inline void *must_realloc(void *memory, size_t size)
{
    void *resized = realloc(memory, size ? size : 1);
    INVARIANT(resized != nullptr);
    if (size > (size_t)2 * HUGE_PAGE_BYTES)
        prefer_huge_pages(resized, size);
    return resized;
}

static inline void *must_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    INVARIANT(memory != nullptr);
    return memory;
}

#define NEW(type) ((type *)must_calloc(1, sizeof(type)))
