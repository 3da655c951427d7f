/* broker/ctl/output.h: prints results on stdout, as tables for people or as JSON for scripts. */
#pragma once
#include "broker/ctl/fields.h"

struct column {
    const char *heading; /* nullptr ends a list of columns. */
    const char *key;
    /* Makes the cell, if it is not just the row's value at `key`. */
    json_t *(*cell)(const json_t *row);
    bool is_amount;   /* Aligned to the right. */
    bool is_optional; /* Left out if no row has anything in it, other than `usual`. */
    const char *usual;
};

/* One line for each object in `rows`. */
void output_table(const struct column *columns, const json_t *rows);

/* The same with columns given as words. Each is a key, or HEADING=key; a key may be dotted; with a
 * question mark after it the column is optional. */
void output_columns(const char *words, const json_t *rows);
/* The keys of those, separated by commas, for the caller to free. */
char *output_column_keys(const char *words);

/* A line for each field of an object, with those of inner objects under dotted names. */
void output_fields(json_t *object);

void output_json(const json_t *value);

/* The strings of an array as one, for the caller to release. */
json_t *output_joined(const json_t *strings, const char *separator);
