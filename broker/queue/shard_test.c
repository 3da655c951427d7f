/* Replicas apply one random log, but checkpoint, evict, crash and take snapshots each at moments
 * of its own. None of that may show. An argument runs that many seeds instead of the usual few. */
#include "broker/queue/workload_testkit.h"
#include "broker/store/store_testkit.h"

enum { REPLICAS = 3, STEPS = 400 };

static unsigned seed_count = 5;

struct replica {
    const struct disk *disk;
    struct workload *workload;
    struct keyspace space;
    struct shard *shard;
    size_t resident_bytes;
    size_t applied, stored; /* Counts of entries. */
    bool idle;              /* No checkpoint is under way. */
};

static void load(struct replica *r)
{
    r->applied = r->stored;
    machine_reload(shard_machine(r->shard), r->space,
                   r->stored ? r->workload->log[r->stored - 1].time_ms : 0);
}

static void stop(struct replica *r)
{
    disk_settle(r->disk);
    shard_free(r->shard);
    assert_int_equal(r->resident_bytes, 0);
}

static void start(struct replica *r)
{
    r->shard = shard_new(&r->resident_bytes);
    load(r);
    store_tidy(r->space);
}

static void begin_checkpoint(struct replica *r)
{
    disk_await(r->disk, &r->idle);
    struct checkpoint *cp = checkpoint_new(r->disk->store);
    machine_save(shard_machine(r->shard), cp);
    put_group(cp, r->space, r->applied);
    r->stored = r->applied;
    r->idle = false;
    checkpoint_write(cp, set_flag, &r->idle);
}

static void evict(struct replica *r)
{
    disk_await(r->disk, &r->idle);
    struct machine *m = shard_machine(r->shard);
    m->ops->evict(m);
}

static void compare(struct replica *r)
{
    if (r->applied == 0)
        return;
    struct view want = r->workload->log[r->applied - 1].view, got;
    for (size_t before = SIZE_MAX;; before = r->resident_bytes) {
        got = workload_view(r->workload, r->shard);
        if (got.body_count >= want.body_count)
            break;
        disk_settle(r->disk);
        if (r->resident_bytes == before)
            break;
    }
    if (got.answers != want.answers || got.bodies != want.bodies)
        fail_msg("seed %u, entry %zu: other %s; it has %zu bodies of %zu", r->workload->seed,
                 r->applied, got.answers != want.answers ? "answers" : "bodies", got.body_count,
                 want.body_count);
}

static void apply_up_to(struct replica *r, size_t end)
{
    while (r->applied < end) {
        workload_apply(r->workload, r->applied++, r->shard);
        /* Looking reads things in, so it must not be the rule. */
        if (workload_random(r->workload, 5) == 0)
            compare(r);
    }
}

/* It may start with one source and go on with another, and may give up. */
static void fetch_snapshot(struct replica *r, struct replica *all)
{
    struct workload *w = r->workload;
    struct transfer t = {};
    begin_checkpoint(r);
    size_t min_index = r->applied + 1;
    do {
        disk_settle(r->disk);
        t = (struct transfer){.from = all[workload_random(w, REPLICAS)].space.group,
                              .staging = {r->space.store, r->space.group, !r->space.generation},
                              .min_index = min_index};
        disk_transfer(r->disk, &t);
        min_index = MAX(min_index, t.index);
    } while (workload_random(w, 3) == 0);

    if (!t.complete || workload_random(w, 4) == 0) {
        store_tidy(r->space);
        return;
    }
    disk_switch(r->disk, &t);
    r->space = t.staging;
    r->stored = t.index;
    load(r);
    compare(r);
}

static void act(struct replica *r, struct replica *all)
{
    struct workload *w = r->workload;
    uint64_t choice = workload_random(w, 40);
    if (choice < 12) {
        apply_up_to(r, r->applied + workload_random(w, arrlenu(w->log) - r->applied + 1));
    } else if (choice < 16) {
        begin_checkpoint(r);
    } else if (choice < 22) {
        evict(r);
    } else if (choice == 22) {
        stop(r);
        start(r);
    } else if (choice == 23) {
        fetch_snapshot(r, all);
    }
}

static void assert_nothing_is_left(struct replica *r)
{
    begin_checkpoint(r);
    disk_settle(r->disk);
    assert_int_equal(r->resident_bytes, 0);
    assert_int_equal(count_keys(KEY_BLOCK, r->space), 0);
    assert_int_equal(count_keys(KEY_MARKER, r->space), 0);
    assert_int_equal(count_keys(KEY_PAGE, r->space), 0);
    assert_int_equal(count_keys(KEY_RECORD, r->space), 1 + WORKLOAD_NODES + PLAIN_QUEUES);
}

static void run_seed(const struct disk *disk, unsigned seed)
{
    /* Static, because after a failure the store still calls back as it closes. */
    static struct workload w;
    static struct replica replicas[REPLICAS];
    workload_start(&w, seed);
    for (uint32_t i = 0; i < REPLICAS; i++) {
        replicas[i] =
            (struct replica){disk, &w, {disk->store, seed * REPLICAS + i, 0}, .idle = true};
        start(&replicas[i]);
    }
    for (int step = 0; step < STEPS; step++) {
        workload_step(&w);
        for (struct replica *r = replicas; r < replicas + REPLICAS; r++)
            act(r, replicas);
    }
    workload_finish(&w);
    for (struct replica *r = replicas; r < replicas + REPLICAS; r++) {
        while (r->applied < arrlenu(w.log)) {
            apply_up_to(r, r->applied + 1);
            compare(r);
        }
        assert_nothing_is_left(r);
        stop(r);
    }
    workload_free(&w);
}

static void test_replicas_agree_whatever_they_keep_in_memory(void **state)
{
    for (unsigned seed = 1; seed <= seed_count; seed++)
        run_seed(*state, seed);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        seed_count = (unsigned)strtoul(argv[1], nullptr, 10);
    const struct CMUnitTest tests[] = {DISK_TEST(test_replicas_agree_whatever_they_keep_in_memory)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
