/* Fields as text, for errors. */
#include "proto/table.h"

#include <inttypes.h>
#include <stdarg.h>

[[gnu::format(printf, 2, 3)]]
static void append(struct field_text *out, const char *format, ...)
{
    size_t len = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->text + len, sizeof out->text - len, format, arguments);
    va_end(arguments);
}

static void append_value(struct field_text *out, const struct field *field);

static void append_container(struct field_text *out, const struct field *container)
{
    bool is_table = container->type == FIELD_TABLE;
    bool (*next)(struct bytes *, struct field *) = is_table ? table_next : table_array_next;
    const char *separator = "";
    struct bytes rest = container->value;
    append(out, is_table ? "{" : "[");
    for (struct field field; next(&rest, &field); separator = ",") {
        append(out, "%s%.*s%s", separator, BYTES_FORMAT(field.name), is_table ? "=" : "");
        append_value(out, &field);
    }
    append(out, is_table ? "}" : "]");
}

static void append_value(struct field_text *out, const struct field *field)
{
    int64_t integer;
    uint64_t seconds;
    double real;
    bool flag;
    struct bytes text;
    if (field_integer(field, &integer))
        append(out, "%" PRId64, integer);
    else if (field_timestamp(field, &seconds))
        append(out, "%" PRIu64, seconds);
    else if (field_real(field, &real))
        append(out, "%.15g", real);
    else if (field_bool(field, &flag))
        append(out, flag ? "true" : "false");
    else if (field_string(field, &text))
        append(out, "%.*s", BYTES_FORMAT(text));
    else if (field->type == FIELD_DECIMAL)
        append(out, "{%u,%" PRIu32 "}", field->value.ptr[0], load_be32(field->value.ptr + 1));
    else if (field_is_container(field))
        append_container(out, field);
    else
        append(out, "undefined");
}

struct field_text field_format(const struct field *field)
{
    struct field_text out = {""};
    append_value(&out, field);
    return out;
}

struct field_text field_describe(const struct field *field)
{
    if (!field)
        return (struct field_text){"none"};
    struct field_text out = {"the value '"};
    append_value(&out, field);
    append(&out, "' of type '%s'", field_type_name(field->type));
    return out;
}
