/* The frames of AMQP 1.0: of those that pass, Proton must build no more than the limit allows. */
#include "broker/amqp10/driver.h"
#include "proto/fuzz_testkit.h"

#include <proton/codec.h>

enum { HEADER_SIZE = 8, OFFSET_AT = 4, OFFSET_UNIT = 4, ATTACH = 0x12 };

/* What follows the size: the offset of the body, the type, and the channel. */
#define AMQP_FRAME BYTES_LITERAL("\2\0\0\0")
#define SASL_FRAME BYTES_LITERAL("\2\1\0\0")

static void check_frame(struct bytes frame)
{
    struct amqp_error err;
    bool passes_early = screening_check(frame, false, &err) == ST_OK;
    if (screening_check(frame, true, &err) != ST_OK) {
        INVARIANT(!passes_early && amqp_text_is_valid(bytes_of_string(err.text)));
        return;
    }
    struct bytes body =
        bytes_from(frame, MIN(frame.len, (size_t)frame.ptr[OFFSET_AT] * OFFSET_UNIT));
    if (frame.len == HEADER_SIZE || body.len == 0)
        return;
    pn_data_t *tree = pn_data(0);
    pn_data_decode(tree, (const char *)body.ptr, body.len);
    /* A descriptor takes two nodes. */
    INVARIANT(pn_data_size(tree) <= (size_t)2 * MAX_PERFORMATIVE_VALUES);
    pn_data_free(tree);
}

static void fuzz(struct bytes input)
{
    /* Once as a stream, and once as the body of one frame, whose size is then always right. */
    struct writer w = {};
    write_u32(&w, (uint32_t)(HEADER_SIZE + input.len));
    write_bytes(&w, AMQP_FRAME);
    write_bytes(&w, input);
    check_frame(writer_bytes(&w));
    writer_free(&w);
    for (size_t size; (size = amqp10_frame_size(input)) <= input.len;
         input = bytes_from(input, size))
        check_frame(bytes_slice(input, 0, size));
}

static void write_attach(struct writer *w, uint32_t nulls)
{
    value_write_descriptor(w, (enum descriptor)ATTACH);
    size_t fields = value_begin(w, VALUE_LIST);
    value_write_bytes(w, VALUE_STRING, BYTES_LITERAL("link"));
    size_t map = value_begin(w, VALUE_MAP);
    value_write_symbol(w, "key");
    value_write_descriptor(w, OUTCOME_ACCEPTED);
    value_write_number(w, VALUE_UINT, 1);
    value_end(w, map, 2);
    size_t array = value_begin(w, VALUE_ARRAY);
    write_u8(w, VALUE_UBYTE);
    write_bytes(w, BYTES_LITERAL("123"));
    value_end(w, array, 3);
    memset(writer_extend(w, nulls), VALUE_NULL, nulls);
    value_end(w, fields, 3 + nulls);
}

static void make_seeds(struct seeds *seeds)
{
    struct writer w = {};
    for (uint32_t nulls = 1; nulls <= 4 * MAX_PERFORMATIVE_VALUES; nulls *= 4) {
        write_attach(&w, nulls);
        seeds_add(seeds, &w);
    }
    write_bytes(&w, BYTES_LITERAL("AMQP\x03\x01\x00\x00"));
    write_u32(&w, 0);
    write_bytes(&w, SASL_FRAME);
    write_attach(&w, 1);
    store_be32(w.data + HEADER_SIZE, (uint32_t)w.len - HEADER_SIZE);
    seeds_add(seeds, &w);
}
