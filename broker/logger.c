#include "broker/logger.h"

#include "proto/base.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

/* A write of up to PIPE_BUF bytes is never interleaved with another thread's. */
enum { LINE_SIZE = PIPE_BUF, ESCAPE_SIZE = sizeof "\\xff" };
static const char CUT_MARK[] = "...";

/* The length of the printable UTF-8 character that starts `text`, or 0. By hand because
 * mbrtowc depends on the locale, which a daemon seldom has. */
static size_t printable_length(const uint8_t *text)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7F;
    if (text[0] < 0xC2 || text[0] > 0xF4)
        return 0;

    size_t len = text[0] < 0xE0 ? 2 : text[0] < 0xF0 ? 3 : 4;
    uint32_t code = text[0] & (0x7F >> len);
    for (size_t i = 1; i < len; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    /* Below these lie overlong forms, and for two bytes the C1 controls. */
    static const uint32_t lowest[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= lowest[len] && code <= 0x10FFFF && !is_surrogate ? len : 0;
}

static size_t start_line(char line[LINE_SIZE], const char *level)
{
    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t len = strftime(line, LINE_SIZE, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    return len + snprintf(line + len, LINE_SIZE - len, ".%03ldZ %s ", now.tv_nsec / 1000000, level);
}

static size_t append_escaped(char line[LINE_SIZE], size_t len, const char *text)
{
    const uint8_t *next = (const uint8_t *)text;
    while (*next && len + ESCAPE_SIZE + sizeof CUT_MARK <= LINE_SIZE) {
        size_t printable = printable_length(next);
        if (printable) {
            memcpy(line + len, next, printable);
            len += printable;
            next += printable;
        } else {
            len += snprintf(line + len, ESCAPE_SIZE, "\\x%02x", *next++);
        }
    }
    if (*next)
        len += snprintf(line + len, sizeof CUT_MARK, "%s", CUT_MARK);
    return len;
}

[[gnu::format(printf, 2, 0)]]
static void log_line(const char *level, const char *format, va_list arguments)
{
    int caller_errno = errno;
    char text[LINE_SIZE], line[LINE_SIZE];
    vsnprintf(text, sizeof text, format, arguments);
    size_t len = append_escaped(line, start_line(line, level), text);
    line[len++] = '\n';
    /* Any other failure has nowhere to be reported. */
    while (write(STDERR_FILENO, line, len) < 0 && errno == EINTR)
        continue;
    errno = caller_errno;
}

#define LOG_ARGUMENTS(level, format)                                                               \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        log_line(level, format, arguments);                                                        \
        va_end(arguments);                                                                         \
    } while (0)

void log_info(const char *format, ...)
{
    LOG_ARGUMENTS("info ", format);
}

void log_warn(const char *format, ...)
{
    LOG_ARGUMENTS("warn ", format);
}

void log_error(const char *format, ...)
{
    LOG_ARGUMENTS("error", format);
}

void log_fatal(const char *format, ...)
{
    LOG_ARGUMENTS("fatal", format);
    _exit(1);
}

bool log_is_due(uint64_t *last_ms, uint64_t now_ms)
{
    enum { INTERVAL_MS = 5000 };
    if (*last_ms && now_ms < *last_ms + INTERVAL_MS)
        return false;
    *last_ms = now_ms;
    return true;
}
