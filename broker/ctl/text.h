/* broker/ctl/text.h: puts text from the cluster or the user on a terminal, where it must stay text.
 * Control characters, invalid UTF-8 and marks that reorder a line are shown as \xNN.
 * The program must have chosen a UTF-8 locale for LC_CTYPE. */
#pragma once
#include "broker/spelling.h"
#include "proto/bytes.h"

/* Writes as much of `text` as fits `max_columns`, and returns the columns that it took.
 * With no `out` it only measures. */
size_t text_write(FILE *out, struct bytes text, size_t max_columns);

/* Whether text_write would write `text` unchanged. */
bool text_is_plain(struct bytes text);

/* One line, with its end. */
[[gnu::format(printf, 2, 3)]]
void text_line(FILE *out, const char *format, ...);

/* The caller frees the result. */
[[gnu::format(printf, 1, 2)]]
char *text_format(const char *format, ...);

/* Hides whatever looks like the password in user:password@host. The caller frees the result. */
char *text_without_password(const char *text);

struct short_text {
    char text[64];
};

/* "1.5 MB" */
struct short_text text_size(int64_t bytes);

/* "1 queue" or "2 queues" */
struct short_text text_count(int64_t count, const char *noun);
