/* Sessions: each batch of a link counts once, and its answers stay until the link has them. */
#include "broker/replica/machine.h"
#include "broker/store/store_testkit.h"

/* Notes each batch by its one letter and each closed session by a dot, and answers every batch. */
struct recorder {
    struct machine machine;
    char seen[16];
};

static void note(struct machine *m, char what)
{
    char *seen = CONTAINER_OF(m, struct recorder, machine)->seen;
    seen[strlen(seen)] = what;
}

static void record_batch(struct machine *m, uint32_t node, struct span operations)
{
    note(m, (char)operations.bytes.ptr[0]);
    machine_emit_text(m, node, PB__EVENT_KIND__DONE, 7, 8, operations.bytes);
}

static void record_close(struct machine *m, uint32_t)
{
    note(m, '.');
}

static void save_nothing(struct machine *, struct checkpoint *)
{
}

static void reload_nothing(struct machine *)
{
}

static const struct machine_ops RECORDER_OPS = {.apply_batch = record_batch,
                                                .close_session = record_close,
                                                .save = save_nothing,
                                                .reload = reload_nothing};

#define BATCH(node, epoch, number) {0, COMMAND_BATCH, node, epoch, number, 0, 0}
#define CLOSE(node, epoch) {0, COMMAND_CLOSE_LINK, node, epoch, 0, 0, 0}

static void apply(struct recorder *r, struct command_header header, char letter, uint64_t time_ms)
{
    struct buffer *command = buffer_new(COMMAND_HEADER_SIZE + 1);
    command_header_store(command->data, &header);
    command->data[COMMAND_HEADER_SIZE] = (uint8_t)letter;
    machine_apply(&r->machine, time_ms, span_of_buffer(command));
    buffer_unref(command);
}

static void save_and_reload(const struct disk *disk, struct recorder *r)
{
    struct checkpoint *cp = checkpoint_new(disk->store);
    machine_save(&r->machine, cp);
    disk_write(disk, cp);
    machine_reload(&r->machine, r->machine.space, r->machine.time_ms);
}

static void test_each_batch_counts_once_and_in_order(void **state)
{
    const struct disk *disk = *state;
    /* The commands carry the letters a, b, c and so on. */
    const struct {
        const char *name, *want;
        struct command_header commands[5];
    } cases[] = {
        {"repeats",
         "abe",
         {BATCH(1, 5, 1), BATCH(1, 5, 2), BATCH(1, 5, 1), BATCH(1, 5, 2), BATCH(1, 5, 3)}},
        {"a gap", "acd", {BATCH(1, 5, 1), BATCH(1, 5, 3), BATCH(1, 5, 2), BATCH(1, 5, 3)}},
        {"no first batch", "b", {BATCH(1, 5, 2), BATCH(1, 5, 1)}},
        {"a new epoch", "a.bd", {BATCH(1, 5, 1), BATCH(1, 6, 1), BATCH(1, 5, 2), BATCH(1, 6, 2)}},
        {"a new epoch, after a gap", "ac", {BATCH(1, 5, 1), BATCH(1, 6, 2), BATCH(1, 5, 2)}},
        {"an old epoch", "a", {BATCH(1, 6, 1), BATCH(1, 5, 1)}},
        {"closed", "a.", {BATCH(1, 5, 1), CLOSE(1, 5), BATCH(1, 5, 2), BATCH(1, 5, 1)}},
        {"closed once", "a.d", {BATCH(1, 5, 1), CLOSE(1, 5), CLOSE(1, 5), BATCH(1, 6, 1)}},
        {"a late close", "a.bd", {BATCH(1, 5, 1), BATCH(1, 6, 1), CLOSE(1, 5), BATCH(1, 6, 2)}},
        {"two nodes",
         "ab.d",
         {BATCH(1, 5, 1), BATCH(MAX_NODES, 5, 1), CLOSE(1, 5), BATCH(MAX_NODES, 5, 2)}},
    };
    for (uint32_t run = 0; run < 2 * ARRAY_LEN(cases); run++) {
        uint32_t i = run / 2;
        bool reloading = run % 2;
        struct recorder r = {.machine = {.ops = &RECORDER_OPS, .space = {disk->store, run, 0}}};
        for (size_t at = 0; at < ARRAY_LEN(cases[i].commands) && cases[i].commands[at].kind; at++) {
            apply(&r, cases[i].commands[at], (char)('a' + at), 0);
            if (reloading)
                save_and_reload(disk, &r);
        }
        machine_free_sessions(&r.machine);
        if (strcmp(r.seen, cases[i].want) != 0)
            fail_msg("%s%s: got %s", cases[i].name, reloading ? ", reloading" : "", r.seen);
    }
}

static void test_events_stay_until_they_are_acknowledged(void **state)
{
    const struct disk *disk = *state;
    struct recorder r = {.machine = {.ops = &RECORDER_OPS, .space = {disk->store, 1, 0}}};
    const struct session *session = &r.machine.sessions[1];
    const struct {
        uint64_t epoch, number, next_event, want_first;
        const char *want;
    } steps[] = {
        {5, 1, 0, 0, "a"},  {5, 2, 0, 0, "ab"},  {5, 3, 1, 1, "bc"},
        {5, 5, 3, 1, "bc"}, {5, 4, 0, 1, "bce"}, {6, 1, 0, 0, "f"},
    };
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        struct command_header header = BATCH(1, steps[i].epoch, steps[i].number);
        header.next_event = steps[i].next_event;
        apply(&r, header, (char)('a' + i), 0);
        save_and_reload(disk, &r);
        assert_int_equal(session->first_event, steps[i].want_first);
        assert_int_equal(arrlenu(session->events), strlen(steps[i].want));
        for (size_t at = 0; steps[i].want[at]; at++)
            assert_int_equal(session->events[at].text.data[0], steps[i].want[at]);
    }
    machine_free_sessions(&r.machine);
}

static void test_the_clock_never_goes_back(void **)
{
    struct recorder r = {.machine.ops = &RECORDER_OPS};
    apply(&r, (struct command_header)BATCH(1, 5, 1), 'a', 200);
    apply(&r, (struct command_header)BATCH(1, 5, 2), 'b', 100);
    assert_int_equal(r.machine.time_ms, 200);
    machine_free_sessions(&r.machine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DISK_TEST(test_each_batch_counts_once_and_in_order),
        DISK_TEST(test_events_stay_until_they_are_acknowledged),
        cmocka_unit_test(test_the_clock_never_goes_back),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
