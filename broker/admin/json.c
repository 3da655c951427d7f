/* Our values as JSON. */
#include "broker/admin/request.h"
#include "proto/table.h"

#include <math.h>

json_t *json_of_bytes(struct bytes text)
{
    enum { MAX_CHARACTER_BYTES = 4 };
    json_t *valid = json_stringn(text.len ? (const char *)text.ptr : "", text.len);
    if (valid)
        return valid;
    struct writer mended = {0};
    while (text.len > 0) {
        size_t len = MIN(text.len, MAX_CHARACTER_BYTES);
        while (len > 0 && !amqp_text_is_valid(bytes_slice(text, 0, len)))
            len--;
        write_bytes(&mended, len ? bytes_slice(text, 0, len) : BYTES_LITERAL("\uFFFD"));
        text = bytes_from(text, MAX(len, 1));
    }
    valid = json_stringn((const char *)mended.data, mended.len);
    writer_free(&mended);
    return valid;
}

json_t *json_of_text(const char *text)
{
    return text ? json_of_bytes(bytes_of_string(text)) : json_null();
}

json_t *json_of_names(const char **names)
{
    json_t *array = json_array();
    ARRAY_FOREACH (name, names)
        json_array_append_new(array, json_of_text(*name));
    return array;
}

/* The depth of a valid table is bounded. NOLINTBEGIN(misc-no-recursion) */
static json_t *json_of_field(const struct field *field)
{
    int64_t integer;
    uint64_t seconds;
    double real;
    bool truth;
    struct bytes text;
    if (field_bool(field, &truth))
        return json_boolean(truth);
    if (field_integer(field, &integer))
        return json_integer(integer);
    if (field_timestamp(field, &seconds))
        return json_integer((json_int_t)seconds);
    if (field_real(field, &real) && isfinite(real))
        return json_real(real);
    if (field_string(field, &text))
        return json_of_bytes(text);
    if (field->type == FIELD_TABLE)
        return json_of_table(field->value);
    if (field->type != FIELD_ARRAY)
        return field->type == FIELD_VOID ? json_null() : json_of_text(field_format(field).text);

    json_t *array = json_array();
    struct field element;
    for (struct bytes rest = field->value; table_array_next(&rest, &element);)
        json_array_append_new(array, json_of_field(&element));
    return array;
}

json_t *json_of_table(struct bytes table)
{
    json_t *object = json_object();
    for (struct field field; table_next(&table, &field);) {
        json_t *name = json_of_bytes(field.name);
        if (!json_object_get(object, json_string_value(name)))
            json_object_set_new(object, json_string_value(name), json_of_field(&field));
        json_decref(name);
    }
    return object;
}
/* NOLINTEND(misc-no-recursion) */
