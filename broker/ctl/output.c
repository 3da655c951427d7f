#include "broker/ctl/output.h"

#include "broker/ctl/text.h"

enum { COLUMN_GAP = 2 };

json_t *output_joined(const json_t *strings, const char *separator)
{
    struct writer joined = {0};
    writer_reserve(&joined, 0);
    JSON_FOREACH (string, strings) {
        if (joined.len)
            write_bytes(&joined, bytes_of_string(separator));
        write_bytes(&joined, bytes_of_json(string));
    }
    json_t *result = json_stringn_nocheck((const char *)joined.data, joined.len);
    writer_free(&joined);
    return result;
}

/* Returns a string, or NULL for an empty cell. */
static json_t *cell_of(const struct column *column, const json_t *row)
{
    json_t *value =
        column->cell ? column->cell(row) : json_incref(json_object_get(row, column->key));
    json_t *cell = NULL;
    if (json_is_integer(value))
        cell = json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_array_size(value))
        cell = output_joined(value, ",");
    else if (json_string_length(value))
        cell = json_incref(value);
    json_decref(value);
    return cell;
}

/* 0 for a column that is left out. */
static size_t width_of(const struct column *column, const json_t *rows)
{
    size_t width = 0;
    JSON_FOREACH (row, rows) {
        json_t *cell = cell_of(column, row);
        size_t columns = text_write(NULL, bytes_of_json(cell), SIZE_MAX);
        width = MAX(width, columns);
        json_decref(cell);
    }
    return width || !column->is_optional ? MAX(width, strlen(column->heading)) : 0;
}

/* With no `row`, prints the headings. */
static void print_row(const struct column *columns, const size_t *widths, const json_t *row)
{
    size_t spaces_owed = 0; /* Paid before the next cell, so that no line ends in spaces. */
    for (size_t i = 0; columns[i].heading; i++) {
        if (widths[i] == 0)
            continue;
        json_t *cell = row ? cell_of(&columns[i], row) : json_string(columns[i].heading);
        struct bytes text = cell ? bytes_of_json(cell) : BYTES_LITERAL("-");
        size_t padding = widths[i] - text_write(NULL, text, SIZE_MAX);
        size_t before = columns[i].is_amount ? padding : 0;
        printf("%*s", (int)(spaces_owed + before), "");
        text_write(stdout, text, SIZE_MAX);
        spaces_owed = padding - before + COLUMN_GAP;
        json_decref(cell);
    }
    putchar('\n');
}

void output_table(const struct column *columns, const json_t *rows)
{
    size_t count = 0;
    while (columns[count].heading)
        count++;
    size_t *widths = must_calloc(count, sizeof *widths);
    for (size_t i = 0; i < count; i++)
        widths[i] = width_of(&columns[i], rows);
    print_row(columns, widths, NULL);
    JSON_FOREACH (row, rows)
        print_row(columns, widths, row);
    free(widths);
}

void output_json(const json_t *value)
{
    /* In ASCII, because JSON lets the C1 controls through as they are. */
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}
