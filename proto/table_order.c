/* Sorting tables, and telling which are equivalent. */
#include "proto/containers.h"
#include "proto/table.h"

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
    return fields ? bsearch(&wanted, fields, arrlenu(fields), sizeof wanted, compare_names)
                  : nullptr;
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
        uint64_t bits;
        memcpy(&bits, &real, sizeof bits);
        store_be64(storage, real == 0 ? 0 : bits); /* Zero has two encodings. */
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
        size_t start = table_begin_table(w, nullptr);
        table_write_canonical(w, field->value);
        table_end(w, start);
    } else if (field->type == FIELD_ARRAY) {
        size_t start = table_begin_array(w, nullptr);
        struct bytes rest = field->value;
        for (struct field element; table_array_next(&rest, &element);)
            write_canonical_value(w, &element);
        table_end(w, start);
    } else {
        uint8_t storage[8];
        struct field wide = widen(field, storage);
        table_write_value(w, nullptr, wide.type, wide.value);
    }
}

void table_write_canonical(struct writer *w, struct bytes table)
{
    struct field *fields = nullptr;
    table_sort(table, &fields);
    ARRAY_FOREACH (field, fields) {
        write_short_string(w, field->name);
        write_canonical_value(w, field);
    }
    arrfree(fields);
}

static bool containers_equal(const struct field *a, const struct field *b)
{
    struct writer left = {}, right = {};
    write_canonical_value(&left, a);
    write_canonical_value(&right, b);
    bool equal = bytes_equal(writer_bytes(&left), writer_bytes(&right));
    writer_free(&left);
    writer_free(&right);
    return equal;
}

bool field_equal(const struct field *a, const struct field *b)
{
    if (a->type == b->type && field_is_container(a))
        return bytes_equal(a->value, b->value) || containers_equal(a, b);

    uint8_t left_storage[8], right_storage[8];
    struct field left = widen(a, left_storage), right = widen(b, right_storage);
    return left.type == right.type && bytes_equal(left.value, right.value);
}
