#include "cluster-tests/simulator/report.h"

#include "cluster-tests/simulator/system/scheduler.h"

#include <inttypes.h>
#include <stdarg.h>

#define TALLY_LABEL(name, label) label,
static const char *const LABELS[] = {FAULT_TALLIES(TALLY_LABEL) EVENT_TALLIES(TALLY_LABEL)};

static struct report *report;
static bool prints_trace;

void report_begin(struct report *shared, bool verbose)
{
    *(report = shared) = (struct report){};
    prints_trace = verbose;
}

void report_add(struct report *total, const struct report *part)
{
    for (size_t i = 0; i < TALLIES; i++)
        total->tallies[i] += part->tallies[i];
    total->simulated_us += part->simulated_us;
    total->digest += part->digest;
}

size_t report_print(const struct report *total)
{
    size_t rows = (TALLIES + 1) / 2, zeros = 0;
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = row; i < TALLIES; i += rows) {
            printf("%11" PRIu64 " %-*s", total->tallies[i], i == row ? 34 : 0, LABELS[i]);
            zeros += total->tallies[i] == 0;
        }
        putchar('\n');
    }
    return zeros;
}

void tally(enum tally which)
{
    report->tallies[which]++;
}

void trace_bytes(struct bytes bytes)
{
    report->digest = XXH3_64bits_withSeed(bytes.ptr, bytes.len, report->digest + now_us());
}

void trace(const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    trace_bytes(bytes_of_string(text));
    if (prints_trace)
        printf("%11.6f %s\n", (double)now_us() / SECOND, text);
}

/* What crashed nodes had allocated is never freed, so the leak checker must not run. */
[[noreturn]] static void end(int status)
{
    report->simulated_us = now_us();
    fflush(stdout);
    _Exit(status);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%11.6f VIOLATION: ", (double)now_us() / SECOND);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    end(1);
}

void pass(void)
{
    end(0);
}

const char *complaint(const char *format, ...)
{
    static char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}
