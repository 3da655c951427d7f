#include "broker/logger.h"

#include "proto/base.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { PREFIX_LEN = sizeof "2000-01-01T00:00:00.000Z level " - 1 };

struct captured {
    char line[2 * PIPE_BUF];
    int exit_status;
};

/* Logs in a child, which exits with the errno that logging left behind. */
static struct captured capture(void (*log)(const char *, ...), const char *text)
{
    int ends[2], status;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        errno = ENOSPC;
        log("%s", text);
        _exit(errno);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    close(ends[1]);
    struct captured captured = {.exit_status = WEXITSTATUS(status)};
    assert_true(read(ends[0], captured.line, sizeof captured.line - 1) > 0);
    close(ends[0]);
    return captured;
}

static void test_a_line_has_a_time_and_a_level_and_only_fatal_exits(void **)
{
    const struct {
        void (*log)(const char *, ...);
        const char *pattern;
        int exit_status;
    } cases[] = {
        {log_info, "2*-*-*T??:??:??.???Z info  hello\n", ENOSPC},
        {log_warn, "*Z warn  hello\n", ENOSPC},
        {log_error, "*Z error hello\n", ENOSPC},
        {log_fatal, "*Z fatal hello\n", 1},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct captured got = capture(cases[i].log, "hello");
        if (fnmatch(cases[i].pattern, got.line, 0) != 0)
            fail_msg("%s: got %s", cases[i].pattern, got.line);
        assert_int_equal(got.exit_status, cases[i].exit_status);
    }
}

static void test_only_printable_utf8_passes_unescaped(void **)
{
    const struct {
        const char *text, *want;
    } cases[] = {
        {"é € 🐇", "é € 🐇\n"},
        {"a\nb\r\x1b[2J\x7f", "a\\x0ab\\x0d\\x1b[2J\\x7f\n"},
        {"C1 \xc2\x9b", "C1 \\xc2\\x9b\n"},
        {"stray \x80\xff", "stray \\x80\\xff\n"},
        {"cut \xe2\x82", "cut \\xe2\\x82\n"},
        {"overlong \xe0\x80\x8a", "overlong \\xe0\\x80\\x8a\n"},
        {"surrogate \xed\xa0\x80", "surrogate \\xed\\xa0\\x80\n"},
        {"too high \xf4\x90\x80\x80", "too high \\xf4\\x90\\x80\\x80\n"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct captured got = capture(log_info, cases[i].text);
        assert_string_equal(got.line + PREFIX_LEN, cases[i].want);
    }
}

static void test_a_long_text_is_cut_to_one_atomic_write(void **)
{
    for (const char *filler = "x\n"; *filler; filler++) {
        char text[3 * PIPE_BUF] = {};
        memset(text, *filler, sizeof text - 1);
        struct captured got = capture(log_info, text);
        assert_in_range(strlen(got.line), PIPE_BUF - 16, PIPE_BUF);
        assert_string_equal(strchr(got.line, '\n') - 3, "...\n");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_line_has_a_time_and_a_level_and_only_fatal_exits),
        cmocka_unit_test(test_only_printable_utf8_passes_unescaped),
        cmocka_unit_test(test_a_long_text_is_cut_to_one_atomic_write),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
