#include "broker/store/log_internal.h"
#include "broker/store/store_testkit.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { SALT = 7, SEGMENT_BYTES = 8 * DISK_BLOCK_BYTES, MAX_PAYLOAD = 3 * DISK_BLOCK_BYTES };

struct written {
    struct log_position position;
    size_t size;
    uint64_t boot;
};

/* A log, and what it ought to hold. A record's index is its place in `records`. */
struct bench {
    struct disk *disk;
    struct log *log;
    uint64_t boot;
    struct written *records;
    size_t replayed; /* The index after the last one replayed. */
};

static struct bytes payload_of(uint64_t index, struct written w, uint8_t storage[MAX_PAYLOAD])
{
    for (size_t i = 0; i < w.size; i++)
        storage[i] = (uint8_t)(1 + (index * 31 + w.boot * 17 + i) % 251);
    return (struct bytes){storage, w.size};
}

static void check_replayed(void *context, const struct log_record *record,
                           struct log_position position)
{
    struct bench *b = context;
    uint8_t storage[MAX_PAYLOAD];
    assert_int_equal(record->index, b->replayed++);
    assert_true(record->index < arrlenu(b->records));
    struct written w = b->records[record->index];
    assert_memory_equal(&position, &w.position, sizeof position);
    assert_true(record->type == LOG_ENTRY && record->kind == 2 && record->group == 3);
    assert_true(record->term == w.boot && record->time_ms == 5);
    assert_true(bytes_equal(record->payload, payload_of(record->index, w, storage)));
}

static void open_log(struct bench *b)
{
    b->log = log_open(
        &(struct log_options){b->disk->dir, SALT, ++b->boot, SEGMENT_BYTES, b->disk->wake_fd});
}

/* Expects every record from frame `from` on. */
static void recover(struct bench *b, uint64_t from)
{
    b->replayed = 0;
    while (b->replayed < arrlenu(b->records) && b->records[b->replayed].position.frame < from)
        b->replayed++;
    open_log(b);
    log_recover(b->log, from, from, check_replayed, b);
    assert_int_equal(b->replayed, arrlenu(b->records));
}

static struct bench start(struct disk *disk)
{
    struct bench b = {.disk = disk};
    recover(&b, 1);
    return b;
}

/* Needs the log closed. */
static void discard(struct bench *b)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/log", b->disk->dir);
    assert_int_equal(remove_tree(path), 0);
    arrfree(b->records);
}

static void append(struct bench *b, size_t size)
{
    uint8_t storage[MAX_PAYLOAD];
    uint64_t index = arrlenu(b->records);
    struct written w = {.size = size, .boot = b->boot};
    w.position = log_append(b->log, &(struct log_record){LOG_ENTRY, 2, 3, b->boot, index, 5,
                                                         payload_of(index, w, storage)});
    arrput(b->records, w);
}

static void settle(struct bench *b)
{
    while (!log_is_settled(b->log)) {
        disk_await_wake(b->disk);
        log_collect(b->log);
    }
}

static void flush(struct bench *b)
{
    log_flush(b->log);
    settle(b);
    assert_int_equal(log_synced_frame(b->log), log_open_frame(b->log) - 1);
}

/* Each takes one block. */
static void write_small_frames(struct bench *b, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        append(b, 100);
        flush(b);
    }
}

static void check_read_back(struct bench *b, uint64_t from)
{
    uint8_t storage[MAX_PAYLOAD];
    ARRAY_FOREACH (w, b->records) {
        if (w->position.frame < from)
            continue;
        struct span got = log_read(b->log, w->position, w->size);
        assert_true(bytes_equal(got.bytes, payload_of((uint64_t)(w - b->records), *w, storage)));
        buffer_unref(got.buffer);
    }
}

static const char *segment_path(const struct bench *b, uint64_t segment, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/log/%s", b->disk->dir, segment_name(segment).text);
    return path;
}

static void flip_bytes(const struct bench *b, uint64_t segment, size_t offset, size_t len)
{
    char path[PATH_MAX];
    uint8_t data[SEGMENT_BYTES];
    int fd = open(segment_path(b, segment, path), O_RDWR);
    assert_int_equal(pread(fd, data, len, (off_t)offset), len);
    for (size_t i = 0; i < len; i++)
        data[i] ^= 0x10;
    assert_int_equal(pwrite(fd, data, len, (off_t)offset), len);
    close(fd);
}

static size_t count_files(const struct bench *b)
{
    uint64_t *names = segments_list(b->log);
    size_t count = arrlenu(names);
    arrfree(names);
    return count;
}

static void test_random_histories_replay_and_read_back(void **state)
{
    for (unsigned seed = 1; seed <= 4; seed++) {
        unsigned rng = seed;
        struct bench b = start(*state);
        uint64_t from = 1;
        for (int step = 0; step < 120; step++) {
            for (int left = rand_r(&rng) % 4; left > 0; left--)
                append(&b, (size_t)rand_r(&rng) % (rand_r(&rng) % 4 ? 50 : MAX_PAYLOAD));
            flush(&b);
            int choice = rand_r(&rng) % 16;
            if (choice < 3) {
                from += (uint64_t)rand_r(&rng) % (log_open_frame(b.log) - from + 1);
                log_trim(b.log, from);
            } else if (choice == 3) {
                log_seal(b.log);
                settle(&b);
            } else if (choice == 4) {
                log_close(b.log);
                recover(&b, from);
            }
            check_read_back(&b, from);
        }
        log_close(b.log);
        discard(&b);
    }
}

static void test_records_gather_during_a_slow_write(void **state)
{
    struct bench b = start(*state);
    b.log->typical_sync_us = 1000 * 1000;
    for (uint64_t frame = 1; frame <= 12; frame++) {
        append(&b, 5000);
        log_flush(b.log);
        append(&b, 10);
        assert_false(log_wants_flush(b.log));
        assert_int_equal(log_synced_frame(b.log), frame - 1);
        settle(&b);
        assert_true(log_wants_flush(b.log));
    }
    flush(&b);
    log_close(b.log);
    recover(&b, 1);
    log_close(b.log);
    discard(&b);
}

static void test_trimmed_segments_are_recycled_or_removed(void **state)
{
    enum { FRAMES_PER_SEGMENT = SEGMENT_BYTES / DISK_BLOCK_BYTES, SEGMENTS = 40 };
    struct bench b = start(*state);
    write_small_frames(&b, (size_t)SEGMENTS * FRAMES_PER_SEGMENT);
    uint64_t from = log_frame_bytes_ago(b.log, SEGMENT_BYTES + 1);
    assert_int_equal(from, (SEGMENTS - 2) * FRAMES_PER_SEGMENT + 1);
    assert_int_equal(log_segment_start(b.log, from + FRAMES_PER_SEGMENT - 1), from);
    log_trim(b.log, from);
    size_t kept = 2 + arrlenu(b.log->spares);
    assert_in_range(kept, 3, SEGMENTS - 1);

    /* The last file ends up with new frames followed by those of its earlier life. */
    write_small_frames(&b, 2 * FRAMES_PER_SEGMENT + 3);
    log_close(b.log);
    recover(&b, from);
    assert_int_equal(count_files(&b), kept);
    check_read_back(&b, from);
    log_close(b.log);
    discard(&b);
}

enum tear { TEAR_REST_IS_STALE, TEAR_ONE_BYTE, TEARS };

static void tear_and_recover(struct disk *disk, size_t frames_before, size_t cut, enum tear tear)
{
    struct bench b = start(disk);
    write_small_frames(&b, frames_before);
    append(&b, 100);
    append(&b, (size_t)2 * DISK_BLOCK_BYTES);
    flush(&b);
    uint64_t segment = log_segment_start(b.log, frames_before + 1);
    size_t at = b.records[frames_before].position.offset - LOG_FRAME_HEADER_SIZE + cut;
    size_t end =
        arrlast(b.records).position.offset + LOG_RECORD_HEADER_SIZE + arrlast(b.records).size;
    log_close(b.log);

    flip_bytes(&b, segment, at, tear == TEAR_ONE_BYTE ? 1 : end - at);

    arrsetlen(b.records, frames_before);
    recover(&b, 1);
    assert_int_equal(log_open_frame(b.log), frames_before + 1);
    write_small_frames(&b, 1);
    log_close(b.log);
    recover(&b, 1);
    log_close(b.log);
    discard(&b);
}

static void test_a_torn_last_frame_is_cut_off_whole(void **state)
{
    enum {
        FIRST_END = LOG_FRAME_HEADER_SIZE + LOG_RECORD_HEADER_SIZE + 100,
        END = FIRST_END + LOG_RECORD_HEADER_SIZE + 2 * DISK_BLOCK_BYTES,
    };
    const size_t cuts[] = {0, 7, 8, 24, 31, 32, 40, 73, 74, FIRST_END, 512, 4096, 8192, END - 1};
    /* The torn frame is the log's first, lies within a segment, or starts one. */
    const size_t frames_before[] = {0, 2, SEGMENT_BYTES / DISK_BLOCK_BYTES};
    for (size_t i = 0; i < ARRAY_LEN(frames_before); i++)
        for (size_t j = 0; j < ARRAY_LEN(cuts); j++)
            for (enum tear tear = 0; tear < TEARS; tear++)
                tear_and_recover(*state, frames_before[i], cuts[j], tear);
}

static void ignore_record(void *, const struct log_record *, struct log_position)
{
}

/* Recovers in a child process. With `read`, it then damages that record and reads it back. */
static bool is_fatal(struct bench *b, uint64_t from, uint64_t must_reach,
                     const struct written *read)
{
    int errors[2], status;
    assert_int_equal(pipe(errors), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(errors[1], STDERR_FILENO);
        open_log(b);
        log_recover(b->log, from, must_reach, ignore_record, nullptr);
        if (read) {
            flip_bytes(b, 1, read->position.offset + LOG_RECORD_HEADER_SIZE, 1);
            log_read(b->log, read->position, read->size);
        }
        _exit(0);
    }
    char said[1024] = "";
    close(errors[1]);
    FILE *stream = fdopen(errors[0], "r");
    INVARIANT(stream != nullptr);
    bool explained = fgets(said, sizeof said, stream) && strstr(said, "is damaged");
    assert_int_equal(waitpid(child, &status, 0), child);
    fclose(stream);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), explained);
    return explained;
}

static void test_other_damage_stops_the_node(void **state)
{
    /* Frames 1 to 20, of a block each, lie in segments 1, 9 and 17. */
    enum { BLOCK = DISK_BLOCK_BYTES, REMOVE = -1, CUT = -2 };
    const struct {
        const char *name;
        uint64_t segment;
        int offset;
        uint64_t from, must_reach;
        bool seal, fatal;
    } cases[] = {
        {"header, in the last segment", 17, BLOCK + 9, 1, 1, false, true},
        {"record, in the last segment", 17, 2 * BLOCK + 90, 1, 1, false, true},
        {"start of the last segment", 17, 0, 1, 1, false, true},
        {"end of an earlier segment", 9, 7 * BLOCK + 90, 1, 1, false, true},
        {"last frame", 17, 3 * BLOCK + 90, 1, 1, false, false},
        {"last frame, sealed", 17, 3 * BLOCK + 90, 1, 1, true, true},
        {"last frame, passed by a checkpoint", 17, 3 * BLOCK + 90, 1, 21, false, true},
        {"padding", 9, BLOCK - 1, 1, 21, true, false},
        {"a segment that is not needed", 1, 9, 9, 9, false, false},
        {"first segment missing", 1, REMOVE, 8, 8, false, true},
        {"first segment missing, not needed", 1, REMOVE, 9, 9, false, false},
        {"middle segment missing", 9, REMOVE, 1, 1, false, true},
        {"segment missing, an older one left", 9, REMOVE, 12, 12, false, true},
        {"last segment missing", 17, REMOVE, 1, 1, false, true},
        {"last segment cut between frames", 17, CUT, 1, 1, false, true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        char path[PATH_MAX];
        struct bench b = start(*state);
        write_small_frames(&b, 20);
        if (cases[i].seal)
            log_seal(b.log);
        settle(&b);
        log_close(b.log);
        if (cases[i].offset == REMOVE)
            assert_int_equal(unlink(segment_path(&b, cases[i].segment, path)), 0);
        else if (cases[i].offset == CUT)
            assert_int_equal(truncate(segment_path(&b, cases[i].segment, path), 2 * (off_t)BLOCK),
                             0);
        else
            flip_bytes(&b, cases[i].segment, (size_t)cases[i].offset, 1);
        if (is_fatal(&b, cases[i].from, cases[i].must_reach, nullptr) != cases[i].fatal)
            fail_msg("%s: %s", cases[i].name, cases[i].fatal ? "went unnoticed" : "was fatal");
        discard(&b);
    }
}

static void test_a_lost_log_or_a_record_that_rots_stops_the_node(void **state)
{
    struct bench b = start(*state);
    write_small_frames(&b, 3);
    log_close(b.log);
    assert_true(is_fatal(&b, 1, 1, &b.records[1]));
    discard(&b);
    assert_true(is_fatal(&b, 2, 2, nullptr));
}

#define LOG_TEST(test) cmocka_unit_test_setup_teardown(test, disk_set_up_empty, disk_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOG_TEST(test_random_histories_replay_and_read_back),
        LOG_TEST(test_records_gather_during_a_slow_write),
        LOG_TEST(test_trimmed_segments_are_recycled_or_removed),
        LOG_TEST(test_a_torn_last_frame_is_cut_off_whole),
        LOG_TEST(test_other_damage_stops_the_node),
        LOG_TEST(test_a_lost_log_or_a_record_that_rots_stops_the_node),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
