#include "broker/ctl/progress.h"

#include "broker/ctl/text.h"

#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

enum { QUIET_MS = 1000, PIPE_NEWS_MS = 2000, PIPE_REPEAT_MS = 30000, USUAL_COLUMNS = 80 };

/* 0 if stderr cannot rewrite a line. */
static size_t terminal_columns(void)
{
    const char *kind = getenv("TERM");
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (kind && strcmp(kind, "dumb") == 0))
        return 0;
    return size.ws_col ? size.ws_col : USUAL_COLUMNS;
}

static bool is_due_in_pipe(const struct progress *progress, uint64_t elapsed_ms, const char *text)
{
    bool is_news = strncmp(text, progress->text, sizeof progress->text - 1) != 0;
    return !progress->printed_ms ||
           elapsed_ms - progress->printed_ms >= (is_news ? PIPE_NEWS_MS : PIPE_REPEAT_MS);
}

void progress_show(struct progress *progress, uint64_t elapsed_ms, const char *text)
{
    size_t columns = terminal_columns();
    if (elapsed_ms < QUIET_MS || (!columns && !is_due_in_pipe(progress, elapsed_ms, text)))
        return;
    uint64_t seconds = elapsed_ms / 1000;
    char *line = text_format("[%" PRIu64 ":%02" PRIu64 "] %s", seconds / 60, seconds % 60, text);
    if (columns) {
        fputs(ERASE_LINE, stderr);
        text_write(stderr, bytes_of_string(line), columns - 1); /* A wrapped line would stay. */
        fflush(stderr);
    } else {
        text_line(stderr, "%s", line);
    }
    free(line);
    snprintf(progress->text, sizeof progress->text, "%s", text);
    progress->printed_ms = elapsed_ms;
}

void progress_end(const struct progress *progress)
{
    if (progress->printed_ms && terminal_columns()) {
        fputs(ERASE_LINE, stderr);
        fflush(stderr);
    }
}
