/* broker/settings_values.h: reads the kinds of value that settings take.
 * Each parser returns nullptr, or a constant text that says what is wrong. */
#pragma once
#include "broker/settings.h"

const char *settings_parse_count(const char *text, uint64_t *count);
const char *settings_parse_size(const char *text, uint64_t *bytes);
const char *settings_parse_duration(const char *text, uint64_t *ms);
const char *settings_parse_address(const char *text, struct address *out);
const char *settings_parse_addresses(const char *text, struct address_list *out);
/* The line that a file holds, without a byte order mark or the white space around it. */
const char *settings_read_secret(const char *path, char *text, size_t size);

/* Returned by value, so that `address_format(&address).text` can be the argument of a "%s". */
struct address_text {
    char text[sizeof(struct address) + 8];
};

/* The form that settings_parse_address reads. */
struct address_text address_format(const struct address *address);
