/* Checkpoints, pages, tidying and snapshot transfer. */
#include "broker/store/store_testkit.h"
#include "proto/page.h"

enum { LANE = 0x100, SMALL = 10, LARGE = 100 * KIB, RECORD_TYPE = 1 };

static struct keyspace space_of(const struct disk *disk, uint32_t group, uint32_t generation)
{
    return (struct keyspace){disk->store, group, generation};
}

/* Offsets `first` up to `end`; each message is filled with its offset. */
static void add_messages(struct checkpoint *cp, struct keyspace space, uint64_t lane,
                         uint64_t first, uint64_t end, size_t size)
{
    for (uint64_t offset = first; offset < end; offset++) {
        struct buffer *message = buffer_new(size);
        memset(message->data, (uint8_t)offset, size);
        checkpoint_add_message(cp, space.group, lane, offset, span_of_buffer(message));
        buffer_unref(message);
    }
}

/* A lane's first block, of `len` messages, of which those before `first_live` are gone. */
static void put_block(struct checkpoint *cp, struct keyspace space, uint64_t lane,
                      size_t first_live, size_t len, bool sweep)
{
    uint8_t states[BLOCK_SLOTS] = {};
    memset(states + first_live, 1, len - first_live);
    Pb__Block block = PB__BLOCK__INIT;
    block.states = pb_of_bytes((struct bytes){states, len});
    checkpoint_put_block(cp, space, lane, 0, &block, sweep);
}

static void put_record(struct checkpoint *cp, struct keyspace space, uint8_t type, uint64_t id)
{
    Pb__Session record = PB__SESSION__INIT;
    record.epoch = id;
    checkpoint_put(cp, space, (struct record_key){type, id, id + 1}, &record.base);
}

/* A whole checkpoint, as of entry `end`, that adds messages to a lane. */
static void grow(const struct disk *disk, struct keyspace space, uint64_t lane, uint64_t first,
                 uint64_t end, size_t size)
{
    struct checkpoint *cp = checkpoint_new(disk->store);
    add_messages(cp, space, lane, first, end, size);
    put_block(cp, space, lane, 0, end, false);
    put_group(cp, space, end);
    disk_write(disk, cp);
}

/* What a checkpoint has written before it comes to its state. */
static void write_only_pages(const struct disk *disk, struct keyspace space, uint64_t lane,
                             uint64_t first, uint64_t end)
{
    struct checkpoint *cp = checkpoint_new(disk->store);
    add_messages(cp, space, lane, first, end, SMALL);
    disk_write(disk, cp);
}

struct found {
    bool done, has_offset;
    size_t pages, messages;
};

static void inspect_pages(void *context, uint64_t, uint64_t offset, struct buffer **pages)
{
    struct found *found = context;
    found->done = true;
    found->pages = arrlenu(pages);
    ARRAY_FOREACH (page, pages) {
        struct page_item item;
        for (struct reader r = {.rest = span_of_buffer(*page).bytes}; page_next(&r, &item);) {
            assert_int_equal(item.message.ptr[0], (uint8_t)item.offset);
            assert_memory_equal(item.message.ptr, item.message.ptr + 1, item.message.len - 1);
            found->has_offset |= item.offset == offset;
            found->messages++;
        }
    }
}

static struct found read_at(const struct disk *disk, struct keyspace space, uint64_t lane,
                            uint64_t offset, size_t ahead_bytes)
{
    struct found found = {};
    store_read_pages(space, lane, offset, ahead_bytes, inspect_pages, &found);
    disk_await(disk, &found.done);
    return found;
}

static void assert_stored(const struct disk *disk, struct keyspace space, uint64_t lane,
                          uint64_t first, uint64_t end)
{
    disk_settle(disk);
    for (uint64_t offset = first; offset < end; offset++)
        if (!read_at(disk, space, lane, offset, 0).has_offset)
            fail_msg("message %d is not stored", (int)offset);
}

static void assert_page_count(const struct disk *disk, struct keyspace space, size_t count)
{
    disk_settle(disk);
    assert_int_equal(count_keys(KEY_MARKER, space), count);
    assert_in_range(count_keys(KEY_PAGE, space), 0, count);
}

static void list_record(void *context, struct record_key key, struct bytes value)
{
    Pb__Session *record = protobuf_unpack(&pb__session__descriptor, value);
    assert_true(record->epoch == key.id && key.part == key.id + 1);
    protobuf_free(record);
    char *list = context;
    sprintf(list + strlen(list), "%d;", (int)key.id);
}

static void assert_records(struct keyspace space, const char *want)
{
    char list[64] = "";
    store_scan_records(space, RECORD_TYPE, list_record, list);
    assert_string_equal(list, want);
}

static void test_a_checkpoint_outlives_the_process(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    assert_null(store_get_node(disk->store));
    assert_null(store_get_group(disk->store, 1));
    Pb__NodeState node = PB__NODE_STATE__INIT;
    node.boot = 9;
    store_put_node(disk->store, &node);
    struct checkpoint *cp = checkpoint_new(disk->store);
    put_record(cp, space, RECORD_TYPE, 256);
    put_record(cp, space, RECORD_TYPE, 3);
    put_record(cp, space, RECORD_TYPE, 4);
    put_record(cp, space, RECORD_TYPE + 1, 5);
    put_record(cp, space_of(disk, 1, 1), RECORD_TYPE, 6);
    put_record(cp, space_of(disk, 2, 0), RECORD_TYPE, 7);
    checkpoint_delete(cp, space, (struct record_key){RECORD_TYPE, 4, 5});
    disk_write(disk, cp);
    grow(disk, space, LANE, 0, 20, SMALL);

    /* A second opening sees only what is in files, as a restart after a crash would. */
    char path[PATH_MAX], *error = nullptr;
    snprintf(path, sizeof path, "%s/db", disk->dir);
    rocksdb_options_t *options = rocksdb_options_create();
    struct store files = {.db = rocksdb_open_for_read_only(options, path, 0, &error),
                          .latest = disk->store->latest};
    assert_null(error);
    space.store = &files;
    Pb__NodeState *stored_node = store_get_node(&files);
    Pb__GroupState *group = store_get_group(&files, 1);
    Pb__Block *block = store_get_block(space, LANE, 0);
    assert_true(stored_node && stored_node->boot == 9);
    assert_true(group && group->applied->index == 20);
    assert_true(block && block->states.len == 20);
    assert_int_equal(count_keys(KEY_PAGE, space), 1);
    assert_records(space, "3;256;");
    protobuf_free(stored_node);
    protobuf_free(group);
    protobuf_free(block);
    rocksdb_close(files.db);
    rocksdb_options_destroy(options);
}

static void test_pages_end_with_their_block_or_size_and_are_read_ahead(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    struct checkpoint *cp = checkpoint_new(disk->store);
    add_messages(cp, space, LANE, BLOCK_SLOTS - 3, BLOCK_SLOTS + 5, SMALL);
    add_messages(cp, space, LANE + 1, BLOCK_SLOTS + 5, BLOCK_SLOTS + 13, LARGE);
    add_messages(cp, space_of(disk, 2, 0), LANE + 1, BLOCK_SLOTS + 13, BLOCK_SLOTS + 14, SMALL);
    disk_write(disk, cp);
    assert_page_count(disk, space, 2 + 4);
    assert_stored(disk, space, LANE + 1, BLOCK_SLOTS + 5, BLOCK_SLOTS + 13);
    assert_int_equal(read_at(disk, space, LANE, BLOCK_SLOTS - 1, 0).messages, 3);
    assert_int_equal(read_at(disk, space, LANE, BLOCK_SLOTS - 1, MIB).messages, 8);
    assert_int_equal(read_at(disk, space, LANE + 1, BLOCK_SLOTS + 5, (size_t)5 * LARGE).pages, 3);
    assert_int_equal(read_at(disk, space, LANE, 0, 0).pages, 0);
    assert_int_equal(read_at(disk, space, LANE + 1, BLOCK_SLOTS + 13, MIB).pages, 0);
}

static void test_a_message_larger_than_a_page_has_one_to_itself(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    struct checkpoint *cp = checkpoint_new(disk->store);
    add_messages(cp, space, LANE, 0, 2, SMALL);
    add_messages(cp, space, LANE, 2, 3, PAGE_TARGET_BYTES + 1);
    add_messages(cp, space, LANE, 3, 4, (size_t)5 * MIB);
    add_messages(cp, space, LANE, 4, 6, SMALL);
    disk_write(disk, cp);
    assert_page_count(disk, space, 4);
    assert_stored(disk, space, LANE, 0, 6);
    assert_int_equal(read_at(disk, space, LANE, 3, 0).messages, 1);
}

static void test_sweeping_rewrites_mostly_dead_pages_and_deletes_dead_ones(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    grow(disk, space, LANE, 0, 100, SMALL);
    grow(disk, space, LANE, 100, 200, SMALL);
    grow(disk, space, LANE + 1, 0, 10, SMALL);
    const struct {
        size_t first_live, messages_left;
    } steps[] = {{74, 200}, {75, 125}, {90, 125}, {99, 101}, {100, 100}, {199, 1}};
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        struct checkpoint *cp = checkpoint_new(disk->store);
        put_block(cp, space, LANE, steps[i].first_live, 200, true);
        disk_write(disk, cp);
        assert_int_equal(read_at(disk, space, LANE, 0, MIB).messages, steps[i].messages_left);
        assert_stored(disk, space, LANE, steps[i].first_live, 200);
    }
    struct checkpoint *cp = checkpoint_new(disk->store);
    checkpoint_delete_block(cp, space, LANE, 0);
    disk_write(disk, cp);
    assert_null(store_get_block(space, LANE, 0));
    assert_page_count(disk, space, 1);
    assert_stored(disk, space, LANE + 1, 0, 10);
}

static void test_tidying_removes_only_what_the_live_records_lack(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 1), stale = space_of(disk, 1, 0);
    grow(disk, space, LANE, 0, 10, SMALL);
    grow(disk, space, LANE, 10, 20, SMALL);
    write_only_pages(disk, space, LANE, 20, 21);
    write_only_pages(disk, space, LANE + 1, 0, 5);
    write_only_pages(disk, space_of(disk, 2, 0), LANE, 0, 5);
    struct checkpoint *cp = checkpoint_new(disk->store);
    put_block(cp, space, LANE, 10, 20, false);
    put_record(cp, space, RECORD_TYPE, 1);
    put_block(cp, stale, LANE + 1, 0, 5, false);
    put_record(cp, stale, RECORD_TYPE, 2);
    disk_write(disk, cp);

    store_tidy(space);
    assert_page_count(disk, space, 1);
    assert_page_count(disk, space_of(disk, 2, 0), 1);
    assert_stored(disk, space, LANE, 10, 20);
    assert_records(space, "1;");
    assert_records(stale, "");
    assert_int_equal(count_keys(KEY_BLOCK, stale), 0);
}

/* After every round of reclaiming that is due. */
static uint64_t filed_bytes(const struct disk *disk)
{
    while (disk->store->reclaiming) {
        disk_await_wake(disk);
        store_collect(disk->store);
    }
    uint64_t bytes = 0;
    struct page_file *files = page_files_list(&disk->store->files, UINT64_MAX);
    ARRAY_FOREACH (file, files)
        bytes += file->bytes;
    arrfree(files);
    return bytes;
}

static void drop_lane(const struct disk *disk, struct keyspace space, uint64_t lane)
{
    struct checkpoint *cp = checkpoint_new(disk->store);
    checkpoint_delete_block(cp, space, lane, 0);
    disk_write(disk, cp);
}

static void test_survivors_move_out_of_files_that_are_mostly_dead(void **state)
{
    enum { ROUNDS = 20, SURVIVOR = 3 * KIB };
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        grow(disk, space, LANE, 4 * round, 4 * round + 4, LARGE);
        grow(disk, space, LANE + 1, round, round + 1, SURVIVOR);
    }
    assert_true(filed_bytes(disk) > (uint64_t)ROUNDS * 4 * LARGE);
    drop_lane(disk, space, LANE);
    assert_int_equal(filed_bytes(disk), ROUNDS * DISK_BLOCK_BYTES);
    assert_stored(disk, space, LANE + 1, 0, ROUNDS);
}

static void test_files_stay_while_a_snapshot_may_need_them(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    grow(disk, space, LANE, 0, 15, LARGE);
    struct snapshot_source *source = snapshot_source_new(disk->store, 1, 0, nullptr, 0);
    drop_lane(disk, space, LANE);
    assert_true(filed_bytes(disk) > (uint64_t)15 * LARGE);
    snapshot_source_free(source);
    assert_int_equal(filed_bytes(disk), 0);
}

static void tidy(void *space)
{
    store_tidy(*(struct keyspace *)space);
}

/* As when a node is stopped during the checkpoint that switches to a snapshot. */
static void test_the_last_checkpoint_may_ask_for_tidying(void **state)
{
    struct disk *disk = *state;
    struct keyspace space = space_of(disk, 1, 0);
    checkpoint_write(checkpoint_new(disk->store), tidy, &space);
    store_close(disk->store);
    disk->store = nullptr;
}

static void test_a_snapshot_is_staged_beside_the_live_state(void **state)
{
    struct disk *disk = *state;
    struct keyspace source = space_of(disk, 1, 1), live = space_of(disk, 2, 0);
    struct transfer t = {.from = 1, .staging = space_of(disk, 2, 1)};
    grow(disk, source, LANE, 0, 30, SMALL);
    grow(disk, live, LANE, 0, 10, SMALL);
    grow(disk, live, LANE + 1, 0, 10, SMALL);
    struct checkpoint *cp = checkpoint_new(disk->store);
    put_record(cp, source, RECORD_TYPE, 1);
    put_record(cp, live, RECORD_TYPE, 2);
    put_record(cp, t.staging, RECORD_TYPE, 3);
    disk_write(disk, cp);

    disk_transfer(disk, &t);
    assert_int_equal(t.index, 30);
    assert_records(live, "2;");
    assert_stored(disk, live, LANE + 1, 0, 10);

    disk_switch(disk, &t);
    assert_stored(disk, t.staging, LANE, 0, 30);
    assert_false(read_at(disk, t.staging, LANE + 1, 0, 0).has_offset);
    assert_records(t.staging, "1;");
    assert_records(live, "");
}

static void test_a_checkpoint_that_is_too_old_is_not_sent(void **state)
{
    struct disk *disk = *state;
    grow(disk, space_of(disk, 1, 0), LANE, 0, 30, SMALL);
    struct transfer cases[] = {{.from = 1, .min_index = 31}, {.from = 3}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        cases[i].staging = space_of(disk, 2, 1);
        disk_transfer(disk, &cases[i]);
        assert_true(cases[i].index == 0 && cases[i].bytes == 0);
    }
}

static void test_a_transfer_resumes_and_sends_only_what_is_missing(void **state)
{
    struct disk *disk = *state;
    struct keyspace staging = space_of(disk, 3, 1);
    /* Each of the three cuts its pages at other offsets. */
    for (uint32_t group = 1; group <= 2; group++) {
        grow(disk, space_of(disk, group, 0), LANE + 1, 0, 4, LARGE);
        grow(disk, space_of(disk, group, 0), LANE, 0, group, LARGE);
        grow(disk, space_of(disk, group, 0), LANE, group, 70, LARGE);
    }
    grow(disk, space_of(disk, 3, 0), LANE, 0, 20, LARGE);

    struct transfer first = {.from = 1, .staging = staging, .max_chunks = 1};
    disk_transfer(disk, &first);
    assert_false(first.complete);
    struct transfer second = {.from = 2, .staging = staging, .min_index = first.index};
    disk_transfer(disk, &second);
    assert_true(second.chunks > 1);
    assert_in_range((first.bytes + second.bytes) / LARGE, 54, 56);
    disk_switch(disk, &second);
    assert_stored(disk, staging, LANE, 0, 70);
    assert_stored(disk, staging, LANE + 1, 0, 4);
}

static void test_resuming_does_not_count_on_an_unfinished_checkpoint(void **state)
{
    struct disk *disk = *state;
    struct keyspace staging = space_of(disk, 3, 1);
    grow(disk, space_of(disk, 1, 0), LANE, 0, 20, SMALL);
    write_only_pages(disk, space_of(disk, 1, 0), LANE, 20, 40);
    grow(disk, space_of(disk, 2, 0), LANE, 0, 30, SMALL);

    struct transfer first = {.from = 1, .staging = staging};
    disk_transfer(disk, &first);
    struct transfer second = {.from = 2, .staging = staging, .min_index = first.index};
    disk_transfer(disk, &second);
    disk_switch(disk, &second);
    assert_stored(disk, staging, LANE, 0, 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DISK_TEST(test_a_checkpoint_outlives_the_process),
        DISK_TEST(test_pages_end_with_their_block_or_size_and_are_read_ahead),
        DISK_TEST(test_a_message_larger_than_a_page_has_one_to_itself),
        DISK_TEST(test_sweeping_rewrites_mostly_dead_pages_and_deletes_dead_ones),
        DISK_TEST(test_tidying_removes_only_what_the_live_records_lack),
        DISK_TEST(test_survivors_move_out_of_files_that_are_mostly_dead),
        DISK_TEST(test_files_stay_while_a_snapshot_may_need_them),
        DISK_TEST(test_a_snapshot_is_staged_beside_the_live_state),
        DISK_TEST(test_a_checkpoint_that_is_too_old_is_not_sent),
        DISK_TEST(test_a_transfer_resumes_and_sends_only_what_is_missing),
        DISK_TEST(test_resuming_does_not_count_on_an_unfinished_checkpoint),
        DISK_TEST(test_the_last_checkpoint_may_ask_for_tidying),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
