/* proto/table.h: AMQP field tables and arrays, with RabbitMQ's type tags.
 * A table or array is the bytes of its contents, without the length prefix. Check one that comes
 * from outside with table_validate before giving it to anything else here.
 * Ownership: a field borrows from its table. */
#pragma once
#include "proto/bytes.h"
#include "proto/error.h"

/* Tables and arrays within one another, counting the outermost. It bounds our recursion. */
enum { TABLE_DEPTH_MAX = 64 };

enum field_type {
    FIELD_BOOL = 't',
    FIELD_INT8 = 'b',
    FIELD_UINT8 = 'B',
    FIELD_INT16 = 's',
    FIELD_UINT16 = 'u',
    FIELD_INT32 = 'I',
    FIELD_UINT32 = 'i',
    FIELD_INT64 = 'l',
    FIELD_INT64_SPEC = 'L', /* The specification's tag for it, which py-amqp sends. */
    FIELD_FLOAT = 'f',
    FIELD_DOUBLE = 'd',
    FIELD_DECIMAL = 'D',
    FIELD_STRING = 'S',
    FIELD_BINARY = 'x',
    FIELD_ARRAY = 'A',
    FIELD_TIMESTAMP = 'T',
    FIELD_TABLE = 'F',
    FIELD_VOID = 'V',
};

struct field {
    struct bytes name; /* Empty in an array. */
    enum field_type type;
    struct bytes value; /* Without a length prefix: of a FIELD_TABLE, it is the table. */
};

static inline bool field_is_container(const struct field *field)
{
    return field->type == FIELD_TABLE || field->type == FIELD_ARRAY;
}

/* Refuses with 501. */
enum status table_validate(struct bytes table, struct amqp_error *err);

/* Each takes the first field off `rest`, or returns false at the end. */
bool table_next(struct bytes *rest, struct field *out);
bool table_array_next(struct bytes *rest, struct field *out);

/* The first fields of a table, as many as fit. */
struct bytes table_start(struct bytes table, size_t max_bytes);

/* Of fields with the same name only the first counts, here and in sorted and canonical forms. */
bool table_find(struct bytes table, const char *name, struct field *out);
bool table_find_bytes(struct bytes table, struct bytes name, struct field *out);

/* Replaces the contents of the stb_ds array `fields` with the table's fields, sorted by name. */
void table_sort(struct bytes table, struct field **fields);
/* Searches what table_sort produced. nullptr if there is no such field. */
const struct field *table_search(const struct field *fields, struct bytes name);

/* Appends a form in which equivalent tables have the same bytes: at every depth it is sorted by
 * name, with integers widened to FIELD_INT64 and floats to FIELD_DOUBLE. */
void table_write_canonical(struct writer *w, struct bytes table);

/* Each returns false, and leaves `out` alone, for a field of another kind. */
bool field_integer(const struct field *field, int64_t *out);
bool field_real(const struct field *field, double *out);
bool field_bool(const struct field *field, bool *out);
bool field_timestamp(const struct field *field, uint64_t *out);
bool field_string(const struct field *field, struct bytes *out); /* Or binary. */

/* Whether the values have the same canonical form. Names are not compared. */
bool field_equal(const struct field *a, const struct field *b);

/* RabbitMQ's name for a type: "signedint", "longstr"... */
const char *field_type_name(enum field_type type);

/* Returned by value, so that `field_format(&field).text` can be the argument of a "%s". */
struct field_text {
    char text[256];
};

/* The bare value, cut short if need be. */
struct field_text field_format(const struct field *field);
/* "the value '1000' of type 'signedint'", or "none" for nullptr. */
struct field_text field_describe(const struct field *field);

/* Each appends one field. With a nullptr name it appends an element of an array instead. */
void table_write_string(struct writer *w, const char *name, struct bytes value);
void table_write_bool(struct writer *w, const char *name, bool value);
void table_write_int64(struct writer *w, const char *name, int64_t value);
void table_write_timestamp(struct writer *w, const char *name, uint64_t seconds);
void table_write_value(struct writer *w, const char *name, enum field_type type,
                       struct bytes value);
/* Copies a field under its own name. */
void table_write_field(struct writer *w, const struct field *field);

/* Each opens a length prefix; write the contents, then give the result to table_end.
 * table_begin is for a method's argument, and the others for a field. */
size_t table_begin(struct writer *w);
size_t table_begin_table(struct writer *w, const char *name);
size_t table_begin_array(struct writer *w, const char *name);
void table_end(struct writer *w, size_t start);
