#include "proto/value.h"

enum {
    DESCRIBED = 0x00,
    TRUE = 0x41,
    SMALL_ULONG = 0x53,
    FIRST_SIZED = 0xA0,
    WIDE = 0x10, /* In a code from FIRST_SIZED on: its size takes four bytes, not one. */
};

#define ITSELF(code) [code] = (code)
#define BOTH_WIDTHS(code) ITSELF(code), [(code) - WIDE] = (code)

/* The type of each format code; 0 if there is none such. */
/* clang-format off */
static const uint8_t TYPES[UINT8_MAX + 1] = {
    ITSELF(VALUE_NULL), ITSELF(VALUE_UBYTE), ITSELF(VALUE_BYTE), ITSELF(VALUE_USHORT),
    ITSELF(VALUE_SHORT), ITSELF(VALUE_FLOAT), ITSELF(VALUE_DOUBLE), ITSELF(VALUE_TIMESTAMP),
    ITSELF(VALUE_UUID),
    ITSELF(0x73), ITSELF(0x74), ITSELF(0x84), ITSELF(0x94), /* A char, and the decimals. */
    ITSELF(VALUE_BOOL),  [TRUE] = VALUE_BOOL,  [0x42] = VALUE_BOOL,
    ITSELF(VALUE_UINT),  [0x43] = VALUE_UINT,  [0x52] = VALUE_UINT,
    ITSELF(VALUE_ULONG), [0x44] = VALUE_ULONG, [SMALL_ULONG] = VALUE_ULONG,
    ITSELF(VALUE_INT),   [0x54] = VALUE_INT,
    ITSELF(VALUE_LONG),  [0x55] = VALUE_LONG,
    BOTH_WIDTHS(VALUE_BINARY), BOTH_WIDTHS(VALUE_STRING), BOTH_WIDTHS(VALUE_SYMBOL),
    BOTH_WIDTHS(VALUE_MAP), BOTH_WIDTHS(VALUE_ARRAY), BOTH_WIDTHS(VALUE_LIST), [0x45] = VALUE_LIST,
};
/* clang-format on */

static const char *const DESCRIPTOR_NAMES[] = {
    [OUTCOME_ACCEPTED] = "amqp:accepted:list",
    [OUTCOME_REJECTED] = "amqp:rejected:list",
    [OUTCOME_RELEASED] = "amqp:released:list",
    [OUTCOME_MODIFIED] = "amqp:modified:list",
    [TXN_DECLARE] = "amqp:declare:list",
    [TXN_DISCHARGE] = "amqp:discharge:list",
    [SECTION_HEADER] = "amqp:header:list",
    [SECTION_DELIVERY_ANNOTATIONS] = "amqp:delivery-annotations:map",
    [SECTION_ANNOTATIONS] = "amqp:message-annotations:map",
    [SECTION_PROPERTIES] = "amqp:properties:list",
    [SECTION_APPLICATION_PROPERTIES] = "amqp:application-properties:map",
    [SECTION_DATA] = "amqp:data:binary",
    [SECTION_SEQUENCE] = "amqp:amqp-sequence:list",
    [SECTION_VALUE] = "amqp:amqp-value:*",
    [SECTION_FOOTER] = "amqp:footer:map",
};

static size_t fixed_width(uint8_t code)
{
    return (1U << (code >> 4)) >> 5;
}

static uint32_t read_size(struct reader *r, uint8_t code)
{
    return code & WIDE ? read_u32(r) : read_u8(r);
}

static inline struct value read_contents(struct reader *r, uint8_t code)
{
    struct value value = {.type = TYPES[code]};
    if (!value.type) {
        r->failed = true;
    } else if (code < FIRST_SIZED) {
        value.data = read_bytes(r, fixed_width(code));
        bool is_signed = value.type == VALUE_BYTE || value.type == VALUE_SHORT ||
                         value.type == VALUE_INT || value.type == VALUE_LONG;
        value.number =
            is_signed && value.data.len && value.data.ptr[0] > INT8_MAX ? UINT64_MAX : code == TRUE;
        for (size_t i = 0; i < value.data.len; i++)
            value.number = value.number << 8 | value.data.ptr[i];
    } else {
        struct reader contents = {.rest = read_bytes(r, read_size(r, code))};
        if (value_is_compound(&value))
            value.number = read_size(&contents, code);
        value.data = contents.rest;
        /* An array's items can take no room, and a few bytes must not stand for billions. */
        r->failed |= contents.failed || value.number > MAX(value.data.len, UINT8_MAX);
    }
    return r->failed ? (struct value){.type = VALUE_NULL} : value;
}

static uint8_t identify(const struct value *name)
{
    if (name->type == VALUE_ULONG)
        return name->number > 0 && name->number <= UINT8_MAX ? (uint8_t)name->number
                                                             : DESCRIPTOR_UNKNOWN;
    for (size_t i = 0; i < ARRAY_LEN(DESCRIPTOR_NAMES); i++)
        if (DESCRIPTOR_NAMES[i] && bytes_is(name->data, DESCRIPTOR_NAMES[i]))
            return (uint8_t)i;
    return DESCRIPTOR_UNKNOWN;
}

/* Of several descriptors, the outermost counts. */
static inline uint8_t read_constructor(struct reader *r, uint8_t *descriptor)
{
    uint8_t code;
    *descriptor = DESCRIPTOR_NONE;
    while ((code = read_u8(r)) == DESCRIBED && !r->failed) {
        struct value name = read_contents(r, read_u8(r));
        r->failed |= value_is_compound(&name); /* Reserved, and nothing would look inside it. */
        if (*descriptor == DESCRIPTOR_NONE)
            *descriptor = identify(&name);
    }
    return code;
}

struct value value_read(struct reader *r)
{
    struct bytes start = r->rest;
    uint8_t descriptor, code = read_constructor(r, &descriptor);
    struct value value = read_contents(r, code);
    if (!r->failed) {
        value.descriptor = descriptor;
        value.raw = (struct bytes){start.ptr, start.len - r->rest.len};
    }
    return value;
}

struct items items_of(const struct value *compound)
{
    struct items items = {{.rest = compound->data},
                          .left = value_is_compound(compound) ? compound->number : 0};
    if (compound->type == VALUE_ARRAY && items.left > 0)
        items.shared_code = read_constructor(&items.reader, &(uint8_t){});
    return items;
}

struct value items_next(struct items *items)
{
    if (items->left == 0)
        return (struct value){.type = VALUE_NULL};
    items->left--;
    return items->shared_code ? read_contents(&items->reader, items->shared_code)
                              : value_read(&items->reader);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bool value_is_valid(const struct value *value, int depth)
{
    if (!value_is_compound(value))
        return true;
    /* Nulls in an array take no bytes, so a few nested arrays could stand for millions. */
    enum { MAX_ITEMS_WITHOUT_BYTES = 16 };
    if (depth == 0 || (value->type == VALUE_MAP && value->number % 2) ||
        value->number > value->data.len + MAX_ITEMS_WITHOUT_BYTES)
        return false;
    struct items items = items_of(value);
    while (items.left > 0 && !items.reader.failed) {
        struct value item = items_next(&items);
        if (!value_is_valid(&item, depth - 1))
            return false;
    }
    return !items.reader.failed;
}

static size_t count_descriptors(struct bytes constructor)
{
    size_t count = 0;
    for (struct reader r = {.rest = constructor}; read_u8(&r) == DESCRIBED && !r.failed; count++)
        read_contents(&r, read_u8(&r));
    return count;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bool value_is_exact(const struct value *value, int depth, size_t *count)
{
    *count += 1 + (value->descriptor ? count_descriptors(value->raw) : 0);
    if (!value_is_compound(value))
        return true;
    if (depth == 0 || value->number > value->data.len)
        return false;
    struct items items = items_of(value);
    if (value->type == VALUE_ARRAY)
        *count += count_descriptors(value->data);
    if (value->type == VALUE_ARRAY && items.left == 0)
        read_constructor(&items.reader, &(uint8_t){});
    while (items.left > 0 && !items.reader.failed) {
        struct value item = items_next(&items);
        if (!value_is_exact(&item, depth - 1, count))
            return false;
    }
    return !items.reader.failed && items.reader.rest.len == 0;
}

void value_write_descriptor(struct writer *w, enum descriptor descriptor)
{
    store_be8(store_be16(writer_extend(w, 3), DESCRIBED << 8 | SMALL_ULONG), descriptor);
}

void value_write_number(struct writer *w, enum value_type type, uint64_t number)
{
    size_t width = fixed_width(type);
    uint8_t *to = store_be8(writer_extend(w, 1 + width), type);
    for (; width > 0; number >>= 8)
        to[--width] = (uint8_t)number;
}

void value_write_bytes(struct writer *w, enum value_type type, struct bytes data)
{
    bool is_short = type != VALUE_UUID && data.len <= UINT8_MAX;
    write_u8(w, is_short ? type - WIDE : type);
    (type == VALUE_UUID ? write_bytes : is_short ? write_short_string : write_long_string)(w, data);
}

void value_write_symbol(struct writer *w, const char *symbol)
{
    value_write_bytes(w, VALUE_SYMBOL, bytes_of_string(symbol));
}

size_t value_begin(struct writer *w, enum value_type type)
{
    store_be8(writer_extend(w, 1 + 2 * sizeof(uint32_t)), type);
    return w->len - sizeof(uint32_t);
}

void value_end(struct writer *w, size_t start, uint32_t count)
{
    writer_fill_length(w, start);
    store_be32(w->data + start, count);
}
