#include "broker/ctl/output.h"

#include "broker/ctl/text.h"

#include <ctype.h>
#include <float.h>

enum { COLUMN_GAP = 2 };

json_t *output_joined(const json_t *strings, const char *separator)
{
    struct writer joined = {};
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

static json_t *value_at(const json_t *row, const char *key)
{
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
        row = json_object_getn(row, key, (size_t)(dot - key));
    return json_object_get(row, key);
}

/* Returns a string, or nullptr if there is nothing to show. */
static json_t *text_of(json_t *value)
{
    bool is_container = json_is_array(value) || json_is_object(value);
    if (json_is_string(value))
        return json_string_length(value) ? json_incref(value) : nullptr;
    if (!value || json_is_null(value) ||
        (is_container && json_array_size(value) + json_object_size(value) == 0))
        return nullptr;
    if (json_is_integer(value))
        return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_string(json_array_get(value, 0)))
        return output_joined(value, ",");
    char *dumped = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *text = json_string(dumped);
    free(dumped);
    return text;
}

static json_t *cell_of(const struct column *column, const json_t *row)
{
    json_t *value = column->cell ? column->cell(row) : json_incref(value_at(row, column->key));
    json_t *cell = text_of(value);
    json_decref(value);
    return cell;
}

/* 0 for a column that is left out. */
static size_t width_of(const struct column *column, const json_t *rows)
{
    size_t width = 0;
    bool is_needed = !column->is_optional;
    JSON_FOREACH (row, rows) {
        json_t *cell = cell_of(column, row);
        size_t columns = text_write(nullptr, bytes_of_json(cell), SIZE_MAX);
        width = MAX(width, columns);
        is_needed |= columns && !(column->usual && bytes_is(bytes_of_json(cell), column->usual));
        json_decref(cell);
    }
    return is_needed ? MAX(width, strlen(column->heading)) : 0;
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
        size_t padding = widths[i] - text_write(nullptr, text, SIZE_MAX);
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
    print_row(columns, widths, nullptr);
    JSON_FOREACH (row, rows)
        print_row(columns, widths, row);
    free(widths);
}

/* Takes the next word off `words`, which it writes into. */
static struct column next_column(char **words)
{
    char *key = strsep(words, " "), *heading = strsep(&key, "=");
    char *mark = strchr(key ? key : heading, '?');
    if (mark)
        *mark = '\0';
    return (struct column){heading, key ? key : heading, .is_optional = mark != nullptr};
}

void output_columns(const char *words, const json_t *rows)
{
    char *keys = text_format("%s", words), *headings = text_format("%s", words);
    for (char *c = headings; *c; c++)
        *c = (char)toupper(*c);
    struct column *columns = must_calloc(strlen(words) + 1, sizeof *columns), *column = columns;
    for (char *next_key = keys, *next_heading = headings; next_key; column++) {
        *column = next_column(&next_key);
        column->heading = next_column(&next_heading).heading;
        column->is_amount = json_is_number(value_at(json_array_get(rows, 0), column->key));
    }
    output_table(columns, rows);
    free(columns);
    free(headings);
    free(keys);
}

char *output_column_keys(const char *words)
{
    char *copy = text_format("%s", words), *keys = must_calloc(strlen(words) + 1, 1), *end = keys;
    for (char *rest = copy; rest;)
        end = stpcpy(stpcpy(end, end > keys ? "," : ""), next_column(&rest).key);
    free(copy);
    return keys;
}

static void print_fields(const char *prefix, json_t *object)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        char *name = text_format("%s%s%s", prefix, *prefix ? "." : "", key);
        json_t *text = json_is_object(value) ? nullptr : text_of(value);
        if (text) {
            text_write(stdout, bytes_of_string(name), SIZE_MAX);
            fputs(": ", stdout);
            text_write(stdout, bytes_of_json(text), SIZE_MAX);
            putchar('\n');
        }
        print_fields(name, value);
        json_decref(text);
        free(name);
    }
}

void output_fields(json_t *object)
{
    print_fields("", object);
}

void output_json(const json_t *value)
{
    /* In ASCII, because JSON lets the C1 controls through as they are. */
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(DBL_DIG));
    putchar('\n');
}
