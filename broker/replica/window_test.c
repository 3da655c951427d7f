#include "broker/replica/window.h"

#include "proto/codec_testkit.h"

enum { RUN_MS = 5000 };

/* It takes so many bytes each millisecond, in order, and answers them `delay_ms` later. */
struct path {
    uint64_t bytes_per_ms, delay_ms;
};

struct flood {
    struct window window;
    struct {
        size_t bytes;
        uint64_t sent_ms, due_ms;
    } batches[2 * RUN_MS + 1];
    uint64_t now_ms, sent, answered;
    size_t unanswered_bytes;
    double busy_until_ms;
};

struct result {
    double share_of_path, mean_wait_ms;
};

static void fill_window(struct flood *f, struct path path)
{
    if (f->unanswered_bytes >= window_bytes(&f->window))
        return;
    size_t bytes = MIN(window_bytes(&f->window) - f->unanswered_bytes, 512 * KIB);
    f->busy_until_ms =
        MAX(f->busy_until_ms, (double)f->now_ms) + (double)bytes / (double)path.bytes_per_ms;
    f->batches[++f->sent].bytes = bytes;
    f->batches[f->sent].sent_ms = f->now_ms;
    f->batches[f->sent].due_ms = (uint64_t)f->busy_until_ms + path.delay_ms;
    window_note_sent(&f->window, f->sent, bytes, f->unanswered_bytes, f->now_ms);
    f->unanswered_bytes += bytes;
}

/* The wait is that of the last fifth. */
static struct result run(struct flood *f, struct path path)
{
    uint64_t bytes = 0, waits_ms = 0, waits = 0;
    for (uint64_t ms = 0; ms < RUN_MS; ms++, f->now_ms++) {
        while (f->answered < f->sent && f->batches[f->answered + 1].due_ms <= f->now_ms) {
            size_t size = f->batches[++f->answered].bytes;
            window_note_answered(&f->window, f->answered, size, f->now_ms);
            f->unanswered_bytes -= size;
            bytes += size;
            if (ms < RUN_MS * 4 / 5)
                continue;
            waits_ms += f->now_ms - f->batches[f->answered].sent_ms;
            waits++;
        }
        fill_window(f, path);
    }
    return (struct result){(double)bytes / (double)(path.bytes_per_ms * RUN_MS),
                           (double)waits_ms / (double)waits};
}

static void test_it_fills_the_path_and_keeps_the_line_short(void **)
{
    const struct {
        const char *name;
        struct path before, path;
        double max_wait_ms;
    } cases[] = {
        {"quick", {200000, 1}, {200000, 1}, 7},
        {"slow syncs", {100000, 10}, {100000, 10}, 40},
        {"syncs that turn slow", {100000, 1}, {100000, 10}, 40},
        {"syncs that turn quick", {100000, 10}, {200000, 1}, 12},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct flood *f = NEW(struct flood);
        run(f, cases[i].before);
        struct result got = run(f, cases[i].path);
        free(f);
        if (got.share_of_path < 0.85 || got.mean_wait_ms > cases[i].max_wait_ms)
            fail_msg("%s: %.2f of the path, waiting %.1f ms", cases[i].name, got.share_of_path,
                     got.mean_wait_ms);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_it_fills_the_path_and_keeps_the_line_short),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
