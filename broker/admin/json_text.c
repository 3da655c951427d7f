#include "broker/admin/json_text.h"

#include "broker/admin/request.h"

#include <math.h>

static int append(const char *text, size_t len, void *w)
{
    write_bytes(w, (struct bytes){(const uint8_t *)text, len});
    return 0;
}

/* Takes over the value. */
static void leave_to_jansson(struct writer *w, json_t *value)
{
    INVARIANT(json_dump_callback(value, append, w, ANSWER_JSON_FLAGS) == 0);
    json_decref(value);
}

static bool is_plain(struct bytes text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] < ' ' || text.ptr[i] > '~' || text.ptr[i] == '"' || text.ptr[i] == '\\')
            return false;
    return true;
}

void write_json_string(struct writer *w, struct bytes text)
{
    if (is_plain(text))
        store_be8(bytes_store(store_be8(writer_extend(w, text.len + 2), '"'), text), '"');
    else
        leave_to_jansson(w, json_of_bytes(text));
}

void write_json_integer(struct writer *w, json_int_t value)
{
    uint8_t digits[sizeof "-9223372036854775808"];
    size_t first = sizeof digits;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        digits[--first] = '0' + rest % 10;
    while ((rest /= 10) > 0);
    if (value < 0)
        digits[--first] = '-';
    write_bytes(w, (struct bytes){digits + first, sizeof digits - first});
}

/* Most are rates, which are in tenths. */
void write_json_real(struct writer *w, double value)
{
    const double max_exact = 1e14;
    double tenths = round(10 * value);
    if (signbit(value) || value >= max_exact || tenths / 10 != value) {
        leave_to_jansson(w, json_real(value));
        return;
    }
    write_json_integer(w, (json_int_t)tenths / 10);
    write_u8(w, '.');
    write_json_integer(w, (json_int_t)tenths % 10);
}

void write_json_key(struct writer *w, struct bytes name)
{
    if (w->data[w->len - 1] != '{')
        write_u8(w, ',');
    write_json_string(w, name);
    write_u8(w, ':');
}

/* Jansson's parser and valid tables both bound the depth. NOLINTBEGIN(misc-no-recursion) */
static void write_object(struct writer *w, json_t *object)
{
    write_u8(w, '{');
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        write_json_key(w, (struct bytes){(const uint8_t *)json_object_iter_key(at),
                                         json_object_iter_key_len(at)});
        write_json(w, json_object_iter_value(at));
    }
    write_u8(w, '}');
}

static void write_array(struct writer *w, const json_t *array)
{
    write_u8(w, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            write_u8(w, ',');
        write_json(w, json_array_get(array, i));
    }
    write_u8(w, ']');
}

void write_json(struct writer *w, const json_t *value)
{
    INVARIANT(value != nullptr);
    if (json_is_string(value))
        write_json_string(w, bytes_of_json(value));
    else if (json_is_integer(value))
        write_json_integer(w, json_integer_value(value));
    else if (json_is_real(value))
        write_json_real(w, json_real_value(value));
    else if (json_is_boolean(value))
        write_bytes(w, json_is_true(value) ? BYTES_LITERAL("true") : BYTES_LITERAL("false"));
    else if (json_is_object(value))
        write_object(w, (json_t *)value);
    else if (json_is_array(value))
        write_array(w, value);
    else
        write_bytes(w, BYTES_LITERAL("null"));
}
/* NOLINTEND(misc-no-recursion) */
