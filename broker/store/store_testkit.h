/* broker/store/store_testkit.h: a real store in a temporary directory, with its callbacks turned
 * into waits. It is all inline, so that the tests of other folders can use it too. */
#pragma once
#include "broker/store/checkpoint.h"
#include "broker/store/store_internal.h"
#include "broker/store/transfer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { WAKE_TIMEOUT_MS = 20 * 1000, CHECKPOINT_BYTES = 2 * MIB, UNUSED_GROUP = 1 << 30 };

struct disk {
    char dir[PATH_MAX / 2];
    int wake_fd;
    struct store *store; /* nullptr while closed. */
};

static inline int remove_found(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

static inline int remove_tree(const char *path)
{
    return nftw(path, remove_found, 8, FTW_DEPTH | FTW_PHYS);
}

static inline int disk_set_up_empty(void **state)
{
    struct disk *disk = *state = NEW(struct disk);
    const char *parent = getenv("TMPDIR");
    snprintf(disk->dir, sizeof disk->dir, "%s/tercet-test-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(disk->dir));
    disk->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return 0;
}

static inline int disk_set_up(void **state)
{
    disk_set_up_empty(state);
    struct disk *disk = *state;
    disk->store = store_open(disk->dir, CHECKPOINT_BYTES, disk->wake_fd);
    return 0;
}

static inline int disk_tear_down(void **state)
{
    struct disk *disk = *state;
    if (disk->store)
        store_close(disk->store);
    close(disk->wake_fd);
    int result = remove_tree(disk->dir);
    free(disk);
    return result;
}

#define DISK_TEST(test) cmocka_unit_test_setup_teardown(test, disk_set_up, disk_tear_down)

/* Waits until some job has run. */
static inline void disk_await_wake(const struct disk *disk)
{
    if (poll(&(struct pollfd){.fd = disk->wake_fd, .events = POLLIN}, 1, WAKE_TIMEOUT_MS) != 1)
        fail_msg("waiting for the disk, which has nothing to do");
    eventfd_read(disk->wake_fd, &(eventfd_t){});
}

static inline void set_flag(void *flag)
{
    *(bool *)flag = true;
}

static inline void disk_await(const struct disk *disk, const bool *flag)
{
    while (!*flag) {
        disk_await_wake(disk);
        store_collect(disk->store);
    }
}

static inline void disk_write(const struct disk *disk, struct checkpoint *cp)
{
    bool done = false;
    checkpoint_write(cp, set_flag, &done);
    disk_await(disk, &done);
}

struct survey_result {
    bool done;
    uint64_t *have;
};

static inline void keep_survey(void *context, uint64_t *have)
{
    struct survey_result *result = context;
    ARRAY_FOREACH (word, have)
        arrput(result->have, *word);
    result->done = true;
}

/* Returns an stb_ds array. */
static inline uint64_t *disk_survey(const struct disk *disk, struct keyspace staging)
{
    struct survey_result result = {};
    snapshot_stage_begin(staging, keep_survey, &result);
    disk_await(disk, &result.done);
    return result.have;
}

static inline void ignore_pages(void *flag, uint64_t, uint64_t, struct buffer **)
{
    set_flag(flag);
}

/* Waits for all reads and writes: each thread takes its jobs in order. */
static inline void disk_settle(const struct disk *disk)
{
    struct keyspace unused = {disk->store, UNUSED_GROUP, 0};
    bool done = false;
    store_read_pages(unused, 0, 0, 0, ignore_pages, &done);
    disk_await(disk, &done);
    assert_null(disk_survey(disk, unused));
}

static inline size_t count_keys(enum key_space kind, struct keyspace space)
{
    size_t count = 0;
    struct cursor c = cursor_open(space.store, space.store->latest, key_prefix(kind, space));
    for (bool found = cursor_seek(&c, c.prefix); found; found = cursor_next(&c))
        count++;
    cursor_close(&c);
    return count;
}

/* Makes `space` the live generation of its group, as of an entry. */
static inline void put_group(struct checkpoint *cp, struct keyspace space, uint64_t index)
{
    Pb__Applied applied = PB__APPLIED__INIT;
    Pb__GroupState state = PB__GROUP_STATE__INIT;
    applied.index = index;
    state.applied = &applied;
    state.generation = space.generation;
    checkpoint_put_group(cp, space.group, &state);
}

/* Chunks name no group, so two groups of one store can stand for two nodes. */
struct transfer {
    uint32_t from;
    struct keyspace staging;
    uint64_t min_index;
    size_t max_chunks; /* It breaks off after these; 0 for never. */

    uint64_t index; /* 0 if the source had nothing new enough. */
    size_t chunks, bytes;
    bool complete, staged;
};

static inline void stage_chunk(void *context, const Pb__Applied *applied, struct span chunk,
                               bool last)
{
    struct transfer *t = context;
    t->index = applied ? applied->index : 0;
    t->complete = applied && last;
    t->chunks++;
    t->bytes += chunk.bytes.len;
    snapshot_stage_chunk(t->staging, chunk, set_flag, &t->staged);
}

static inline void disk_transfer(const struct disk *disk, struct transfer *t)
{
    uint64_t *have = disk_survey(disk, t->staging);
    struct snapshot_source *source =
        snapshot_source_new(disk->store, t->from, t->min_index, have, arrlenu(have));
    arrfree(have);
    do {
        t->staged = false;
        snapshot_source_read(source, stage_chunk, t);
        disk_await(disk, &t->staged);
    } while (t->index && !t->complete && t->chunks != t->max_chunks);
    snapshot_source_free(source);
}

static inline void disk_switch(const struct disk *disk, const struct transfer *t)
{
    assert_true(t->complete);
    struct checkpoint *cp = checkpoint_new(disk->store);
    put_group(cp, t->staging, t->index);
    disk_write(disk, cp);
    store_tidy(t->staging);
}
