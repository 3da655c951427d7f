/* broker/logger.h: one timestamped line on stderr per call, from any thread.
 * Control characters and invalid UTF-8 are escaped, so a name chosen by a client cannot forge a
 * line. A very long text is cut and ends in "...". errno is left as it was. */
#pragma once
#include <stdint.h>

[[gnu::format(printf, 1, 2)]]
void log_info(const char *format, ...);
[[gnu::format(printf, 1, 2)]]
void log_warn(const char *format, ...);
[[gnu::format(printf, 1, 2)]]
void log_error(const char *format, ...);

/* Exits with status 1 and runs no exit handlers, since other threads may still be at work. */
[[noreturn, gnu::format(printf, 1, 2)]]
void log_fatal(const char *format, ...);

/* For a complaint that would repeat: true, and `last_ms` set, at most once in five seconds. */
bool log_is_due(uint64_t *last_ms, uint64_t now_ms);
