#include "proto/table.h"

enum { SIZE_PREFIXED = -1 };

static const struct {
    const char *name; /* nullptr for a tag that is not in use. */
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

/* Reading */

static inline struct field read_field(struct reader *r, enum field_type container)
{
    struct field field = {};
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
        if (field_is_container(&field) &&
            validate(field.value, field.type, depth + 1, err) != ST_OK)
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
    table_write_value(w, nullptr, field->type, field->value);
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
    writer_fill_length(w, start);
}
