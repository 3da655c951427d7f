#include "proto/table.h"

#include "proto/containers.h"

#include <inttypes.h>
#include <stdarg.h>

enum { SIZE_PREFIXED = -1 };

static const struct {
    const char *name; /* NULL for a tag that is not in use. */
    int size;
} types[UINT8_MAX + 1] = {
    [FIELD_BOOL] = {"bool", 1},
    [FIELD_INT8] = {"byte", 1},
    [FIELD_UINT8] = {"unsignedbyte", 1},
    [FIELD_INT16] = {"short", 2},
    [FIELD_UINT16] = {"unsignedshort", 2},
    [FIELD_INT32] = {"signedint", 4},
    [FIELD_UINT32] = {"unsignedint", 4},
    [FIELD_INT64] = {"long", 8},
    [FIELD_INT64_SPEC] = {"long", 8},
    [FIELD_FLOAT] = {"float", 4},
    [FIELD_DOUBLE] = {"double", 8},
    [FIELD_DECIMAL] = {"decimal", 5},
    [FIELD_STRING] = {"longstr", SIZE_PREFIXED},
    [FIELD_BINARY] = {"binary", SIZE_PREFIXED},
    [FIELD_ARRAY] = {"array", SIZE_PREFIXED},
    [FIELD_TIMESTAMP] = {"timestamp", 8},
    [FIELD_TABLE] = {"table", SIZE_PREFIXED},
    [FIELD_VOID] = {"void", 0},
};

const char *field_type_name(enum field_type type)
{
    const char *name = types[(uint8_t)type].name;
    return name ? name : "unknown";
}

static bool is_container(enum field_type type)
{
    return type == FIELD_TABLE || type == FIELD_ARRAY;
}

/* Reading */

static inline struct field read_field(struct reader *r, enum field_type container)
{
    struct field field = {0};
    if (container == FIELD_TABLE)
        field.name = read_short_string(r);
    field.type = read_u8(r);
    int size = types[field.type].size;
    field.value = size == SIZE_PREFIXED ? read_long_string(r) : read_bytes(r, (size_t)size);
    return field;
}

static enum status validate(struct bytes contents, enum field_type container, unsigned depth,
                            struct amqp_error *err)
{
    if (depth > TABLE_DEPTH_MAX)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "field table is nested more than %d deep",
                           TABLE_DEPTH_MAX);

    struct reader r = {.rest = contents};
    while (r.rest.len) {
        struct field field = read_field(&r, container);
        if (r.failed)
            return amqp_refuse(err, AMQP_FRAME_ERROR, "%s field '%.*s' is truncated",
                               field_type_name(container), BYTES_FORMAT(field.name));
        if (!types[field.type].name)
            return amqp_refuse(err, AMQP_FRAME_ERROR, "%s field '%.*s' has unknown type 0x%02x",
                               field_type_name(container), BYTES_FORMAT(field.name), field.type);
        if (is_container(field.type) && validate(field.value, field.type, depth + 1, err) != ST_OK)
            return ST_REFUSED;
    }
    return ST_OK;
}

enum status table_validate(struct bytes table, struct amqp_error *err)
{
    return validate(table, FIELD_TABLE, 1, err);
}

static inline bool next_field(struct bytes *rest, enum field_type container, struct field *out)
{
    struct reader r = {.rest = *rest};
    struct field field = read_field(&r, container);
    if (r.failed || !types[field.type].name)
        return false;
    *rest = r.rest;
    *out = field;
    return true;
}

bool table_next(struct bytes *rest, struct field *out)
{
    return next_field(rest, FIELD_TABLE, out);
}

bool table_array_next(struct bytes *rest, struct field *out)
{
    return next_field(rest, FIELD_ARRAY, out);
}

bool table_find_bytes(struct bytes table, struct bytes name, struct field *out)
{
    for (struct field field; next_field(&table, FIELD_TABLE, &field);) {
        if (bytes_equal(field.name, name)) {
            *out = field;
            return true;
        }
    }
    return false;
}

struct bytes table_start(struct bytes table, size_t max_bytes)
{
    struct bytes start = {table.ptr, 0}, rest = table;
    for (struct field field; table_next(&rest, &field) && table.len - rest.len <= max_bytes;)
        start.len = table.len - rest.len;
    return start;
}

bool table_find(struct bytes table, const char *name, struct field *out)
{
    return table_find_bytes(table, bytes_of_string(name), out);
}

bool field_integer(const struct field *field, int64_t *out)
{
    const uint8_t *value = field->value.ptr;
    switch (field->type) {
    case FIELD_INT8:
        *out = (int64_t)(int8_t)load_be8(value);
        return true;
    case FIELD_UINT8:
        *out = load_be8(value);
        return true;
    case FIELD_INT16:
        *out = (int16_t)load_be16(value);
        return true;
    case FIELD_UINT16:
        *out = load_be16(value);
        return true;
    case FIELD_INT32:
        *out = (int32_t)load_be32(value);
        return true;
    case FIELD_UINT32:
        *out = load_be32(value);
        return true;
    case FIELD_INT64:
    case FIELD_INT64_SPEC:
        *out = (int64_t)load_be64(value);
        return true;
    default:
        return false;
    }
}

union float_bits {
    uint32_t bits;
    float value;
};

union double_bits {
    uint64_t bits;
    double value;
};

bool field_real(const struct field *field, double *out)
{
    if (field->type == FIELD_FLOAT)
        *out = (union float_bits){.bits = load_be32(field->value.ptr)}.value;
    else if (field->type == FIELD_DOUBLE)
        *out = (union double_bits){.bits = load_be64(field->value.ptr)}.value;
    else
        return false;
    return true;
}

bool field_bool(const struct field *field, bool *out)
{
    if (field->type != FIELD_BOOL)
        return false;
    *out = field->value.ptr[0] != 0;
    return true;
}

bool field_timestamp(const struct field *field, uint64_t *out)
{
    if (field->type != FIELD_TIMESTAMP)
        return false;
    *out = load_be64(field->value.ptr);
    return true;
}

bool field_string(const struct field *field, struct bytes *out)
{
    if (field->type != FIELD_STRING && field->type != FIELD_BINARY)
        return false;
    *out = field->value;
    return true;
}

/* Writing */

static void write_name(struct writer *w, const char *name)
{
    if (name)
        write_short_string(w, bytes_of_string(name));
}

static void write_tag(struct writer *w, const char *name, enum field_type type)
{
    write_name(w, name);
    write_u8(w, type);
}

void table_write_value(struct writer *w, const char *name, enum field_type type, struct bytes value)
{
    write_tag(w, name, type);
    if (types[type].size == SIZE_PREFIXED) {
        write_long_string(w, value);
    } else {
        INVARIANT(value.len == (size_t)types[type].size);
        write_bytes(w, value);
    }
}

void table_write_field(struct writer *w, const struct field *field)
{
    write_short_string(w, field->name);
    table_write_value(w, NULL, field->type, field->value);
}

void table_write_string(struct writer *w, const char *name, struct bytes value)
{
    table_write_value(w, name, FIELD_STRING, value);
}

void table_write_bool(struct writer *w, const char *name, bool value)
{
    write_tag(w, name, FIELD_BOOL);
    write_u8(w, value);
}

void table_write_int64(struct writer *w, const char *name, int64_t value)
{
    write_tag(w, name, FIELD_INT64);
    write_u64(w, (uint64_t)value);
}

void table_write_timestamp(struct writer *w, const char *name, uint64_t seconds)
{
    write_tag(w, name, FIELD_TIMESTAMP);
    write_u64(w, seconds);
}

size_t table_begin(struct writer *w)
{
    write_u32(w, 0);
    return w->len;
}

size_t table_begin_table(struct writer *w, const char *name)
{
    write_tag(w, name, FIELD_TABLE);
    return table_begin(w);
}

size_t table_begin_array(struct writer *w, const char *name)
{
    write_tag(w, name, FIELD_ARRAY);
    return table_begin(w);
}

void table_end(struct writer *w, size_t start)
{
    store_be32(w->data + start - sizeof(uint32_t), (uint32_t)(w->len - start));
}

/* Order and equivalence */

static int compare_names(const void *left, const void *right)
{
    struct bytes a = ((const struct field *)left)->name, b = ((const struct field *)right)->name;
    size_t common = MIN(a.len, b.len);
    int order = common ? memcmp(a.ptr, b.ptr, common) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

/* qsort is not stable, so the position in the table breaks ties. */
static int compare_names_then_positions(const void *left, const void *right)
{
    const struct field *a = left, *b = right;
    int order = compare_names(a, b);
    return order ? order : (a->name.ptr > b->name.ptr) - (a->name.ptr < b->name.ptr);
}

void table_sort(struct bytes table, struct field **fields)
{
    ARRAY_CLEAR(*fields);
    for (struct field field; table_next(&table, &field);)
        arrput(*fields, field);

    struct field *sorted = *fields;
    size_t count = arrlenu(sorted), kept = 1;
    if (count < 2)
        return;
    qsort(sorted, count, sizeof *sorted, compare_names_then_positions);
    for (size_t i = 1; i < count; i++)
        if (!bytes_equal(sorted[i].name, sorted[kept - 1].name))
            sorted[kept++] = sorted[i];
    arrsetlen(*fields, kept);
}

const struct field *table_search(const struct field *fields, struct bytes name)
{
    struct field wanted = {.name = name};
    return fields ? bsearch(&wanted, fields, arrlenu(fields), sizeof wanted, compare_names) : NULL;
}

/* The canonical form of anything but a container. A converted value is kept in `storage`. */
static struct field widen(const struct field *field, uint8_t storage[static 8])
{
    int64_t integer;
    double real;
    bool flag;
    if (field_integer(field, &integer)) {
        store_be64(storage, (uint64_t)integer);
        return (struct field){.type = FIELD_INT64, .value = {storage, 8}};
    }
    if (field_real(field, &real)) {
        /* Zero has two encodings. */
        store_be64(storage, real == 0 ? 0 : (union double_bits){.value = real}.bits);
        return (struct field){.type = FIELD_DOUBLE, .value = {storage, 8}};
    }
    if (field_bool(field, &flag)) {
        store_be8(storage, flag);
        return (struct field){.type = FIELD_BOOL, .value = {storage, 1}};
    }
    return *field;
}

static void write_canonical_value(struct writer *w, const struct field *field)
{
    if (field->type == FIELD_TABLE) {
        size_t start = table_begin_table(w, NULL);
        table_write_canonical(w, field->value);
        table_end(w, start);
    } else if (field->type == FIELD_ARRAY) {
        size_t start = table_begin_array(w, NULL);
        struct bytes rest = field->value;
        for (struct field element; table_array_next(&rest, &element);)
            write_canonical_value(w, &element);
        table_end(w, start);
    } else {
        uint8_t storage[8];
        struct field wide = widen(field, storage);
        table_write_value(w, NULL, wide.type, wide.value);
    }
}

void table_write_canonical(struct writer *w, struct bytes table)
{
    struct field *fields = NULL;
    table_sort(table, &fields);
    ARRAY_FOREACH (field, fields) {
        write_short_string(w, field->name);
        write_canonical_value(w, field);
    }
    arrfree(fields);
}

static bool containers_equal(const struct field *a, const struct field *b)
{
    struct writer left = {0}, right = {0};
    write_canonical_value(&left, a);
    write_canonical_value(&right, b);
    bool equal = bytes_equal(writer_bytes(&left), writer_bytes(&right));
    writer_free(&left);
    writer_free(&right);
    return equal;
}

bool field_equal(const struct field *a, const struct field *b)
{
    if (a->type == b->type && is_container(a->type))
        return bytes_equal(a->value, b->value) || containers_equal(a, b);

    uint8_t left_storage[8], right_storage[8];
    struct field left = widen(a, left_storage), right = widen(b, right_storage);
    return left.type == right.type && bytes_equal(left.value, right.value);
}

/* Text for errors */

__attribute__((format(printf, 2, 3))) static void append(struct field_text *out, const char *format,
                                                         ...)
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
    const char *separator = "";
    struct bytes rest = container->value;
    append(out, is_table ? "{" : "[");
    for (struct field field; next_field(&rest, container->type, &field); separator = ",") {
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
    else if (is_container(field->type))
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
