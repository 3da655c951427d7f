/* proto/value.h: the type system of AMQP 1.0. No I/O, and reading never allocates.
 * Ownership: a value borrows from its input. */
#pragma once
#include "proto/bytes.h"

/* The format code of each type's widest encoding, which reading gives for all its encodings. */
enum value_type {
    VALUE_NULL = 0x40,
    VALUE_UBYTE = 0x50,
    VALUE_BYTE = 0x51,
    VALUE_BOOL = 0x56,
    VALUE_USHORT = 0x60,
    VALUE_SHORT = 0x61,
    VALUE_UINT = 0x70,
    VALUE_INT = 0x71,
    VALUE_FLOAT = 0x72,
    VALUE_ULONG = 0x80,
    VALUE_LONG = 0x81,
    VALUE_DOUBLE = 0x82,
    VALUE_TIMESTAMP = 0x83,
    VALUE_UUID = 0x98,
    VALUE_BINARY = 0xB0,
    VALUE_STRING = 0xB1,
    VALUE_SYMBOL = 0xB3,
    VALUE_LIST = 0xD0,
    VALUE_MAP = 0xD1,
    VALUE_ARRAY = 0xF0,
};

enum descriptor {
    DESCRIPTOR_NONE = 0,
    DESCRIPTOR_UNKNOWN = 1,
    OUTCOME_ACCEPTED = 0x24,
    OUTCOME_REJECTED = 0x25,
    OUTCOME_RELEASED = 0x26,
    OUTCOME_MODIFIED = 0x27,
    TXN_DECLARE = 0x31,
    TXN_DISCHARGE = 0x32,
    TXN_DECLARED = 0x33,
    TXN_STATE = 0x34,
    SECTION_HEADER = 0x70,
    SECTION_DELIVERY_ANNOTATIONS = 0x71,
    SECTION_ANNOTATIONS = 0x72,
    SECTION_PROPERTIES = 0x73,
    SECTION_APPLICATION_PROPERTIES = 0x74,
    SECTION_DATA = 0x75,
    SECTION_SEQUENCE = 0x76,
    SECTION_VALUE = 0x77,
    SECTION_FOOTER = 0x78,
};

struct value {
    uint8_t type;       /* An enum value_type, or the format code of a decimal or a char. */
    uint8_t descriptor; /* An enum descriptor. */
    uint64_t number;    /* Sign-extended; the bits of a real; the count of a compound's items. */
    struct bytes data;  /* What follows the size and the count. */
    struct bytes raw;   /* The whole encoding. An array's items lack their constructor. */
};

/* Looks no deeper than its size. Gives a null if it fails. */
struct value value_read(struct reader *r);
/* Whether all that is in it parses, within `depth` levels. */
bool value_is_valid(const struct value *value, int depth);
/* Whether each size in it is just that of the items, and they are no more than its bytes. A decoder
 * that goes by the counts alone then finds the same items.
 * Adds its values and descriptors, at every depth, to `count`. */
bool value_is_exact(const struct value *value, int depth, size_t *count);

static inline bool value_is_text(const struct value *value)
{
    return value->type == VALUE_STRING || value->type == VALUE_SYMBOL;
}

static inline bool value_is_compound(const struct value *value)
{
    return value->type >= VALUE_LIST;
}

/* Goes through a list, a map (key, value, key...) or an array. Anything else has no items. */
struct items {
    struct reader reader;
    uint64_t left;
    uint8_t shared_code; /* Of an array. */
};

struct items items_of(const struct value *compound);
/* Gives nulls past the end, which is what a list's missing fields are. */
struct value items_next(struct items *items);

void value_write_descriptor(struct writer *w, enum descriptor descriptor);
/* For the types of a fixed width up to 8 bytes, null included. */
void value_write_number(struct writer *w, enum value_type type, uint64_t number);
/* For a binary, a string, a symbol or a UUID. */
void value_write_bytes(struct writer *w, enum value_type type, struct bytes data);
void value_write_symbol(struct writer *w, const char *symbol);
/* Opens a compound. Write the items, then give the result to value_end. */
size_t value_begin(struct writer *w, enum value_type type);
void value_end(struct writer *w, size_t start, uint32_t count);
