/* broker/ctl/output.h: prints results on stdout, as tables for people or as JSON for scripts. */
#pragma once
#include "broker/ctl/fields.h"

struct column {
    const char *heading; /* NULL ends a list of columns. */
    const char *key;
    /* Makes the cell, if it is not just the row's value at `key`. */
    json_t *(*cell)(const json_t *row);
    bool is_amount;   /* Aligned to the right. */
    bool is_optional; /* Left out if no row has anything in it. */
};

/* One line for each object in `rows`. */
void output_table(const struct column *columns, const json_t *rows);

void output_json(const json_t *value);

/* The strings of an array as one, for the caller to release. */
json_t *output_joined(const json_t *strings, const char *separator);
