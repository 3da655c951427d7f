/* Our values as JSON, and back. */
#include "broker/admin/request.h"
#include "proto/table.h"

#include <math.h>

json_t *json_of_bytes(struct bytes text)
{
    enum { MAX_CHARACTER_BYTES = 4 };
    json_t *valid = json_stringn(text.len ? (const char *)text.ptr : "", text.len);
    if (valid)
        return valid;
    struct writer mended = {};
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

json_t *json_of_pb(ProtobufCBinaryData text)
{
    return json_of_bytes(bytes_of_pb(text));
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

static enum status write_fields(struct writer *w, json_t *container, int depth,
                                struct amqp_error *err);

static enum status write_field(struct writer *w, const char *name, json_t *value, int depth,
                               struct amqp_error *err)
{
    if (name && strlen(name) > UINT8_MAX)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "the name of a field has more than %d bytes: %s", UINT8_MAX, name);
    if (json_is_string(value)) {
        table_write_string(w, name, bytes_of_json(value));
    } else if (json_is_integer(value)) {
        table_write_int64(w, name, json_integer_value(value));
    } else if (json_is_boolean(value)) {
        table_write_bool(w, name, json_is_true(value));
    } else if (json_is_null(value)) {
        table_write_value(w, name, FIELD_VOID, (struct bytes){});
    } else if (json_is_real(value)) {
        union {
            double real;
            uint64_t bits;
        } number = {json_real_value(value)};
        uint8_t stored[sizeof number];
        store_be64(stored, number.bits);
        table_write_value(w, name, FIELD_DOUBLE, (struct bytes){stored, sizeof stored});
    } else {
        size_t start =
            json_is_array(value) ? table_begin_array(w, name) : table_begin_table(w, name);
        if (write_fields(w, value, depth + 1, err) != ST_OK)
            return ST_REFUSED;
        table_end(w, start);
    }
    return ST_OK;
}

static enum status write_fields(struct writer *w, json_t *container, int depth,
                                struct amqp_error *err)
{
    if (depth > TABLE_DEPTH_MAX)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "fields are nested more than %d deep",
                           TABLE_DEPTH_MAX);
    for (size_t i = 0; i < json_array_size(container); i++)
        if (write_field(w, nullptr, json_array_get(container, i), depth, err) != ST_OK)
            return ST_REFUSED;
    for (void *at = json_object_iter(container); at; at = json_object_iter_next(container, at))
        if (write_field(w, json_object_iter_key(at), json_object_iter_value(at), depth, err))
            return ST_REFUSED;
    return ST_OK;
}
/* NOLINTEND(misc-no-recursion) */

enum status table_of_json(json_t *object, struct writer *out, struct amqp_error *err)
{
    return write_fields(out, object, 1, err);
}
