/* What Proton may be given. It builds a node for each item of a performative, whoever sends it,
 * and ten bytes can be an array of 65,535 nulls. So it gets only whole frames that we have read. */
#include "broker/amqp10/driver.h"

enum { HEADER_SIZE = 8, OFFSET_AT = 4, OFFSET_UNIT = 4, TYPE_AT = 5, TYPE_SASL = 1 };

size_t amqp10_frame_size(struct bytes start)
{
    size_t size = start.len < HEADER_SIZE ? 0 : load_be32(start.ptr);
    /* Any other is a protocol header, or has Proton close the connection. */
    return size > HEADER_SIZE && size <= PIECE_BYTES ? size : HEADER_SIZE;
}

enum status screening_check(struct bytes frame, bool is_authenticated, struct amqp_error *err)
{
    size_t offset = (size_t)frame.ptr[OFFSET_AT] * OFFSET_UNIT;
    if (frame.len == HEADER_SIZE || offset >= frame.len)
        return ST_OK;
    if (!is_authenticated && frame.ptr[TYPE_AT] != TYPE_SASL)
        return amqp_refuse(err, AMQP_NOT_ALLOWED, "only SASL frames may come before the login");
    struct reader r = {.rest = bytes_from(frame, offset)};
    struct value performative = value_read(&r);
    size_t count = 0;
    if (r.failed || !value_is_exact(&performative, TABLE_DEPTH_MAX, &count))
        return amqp_refuse(
            err, AMQP_FRAME_ERROR,
            "a performative is malformed, is nested more than %d deep, or has an array "
            "of more items than bytes",
            TABLE_DEPTH_MAX);
    if (count > MAX_PERFORMATIVE_VALUES)
        return amqp_refuse(err, AMQP_RESOURCE_ERROR, "a performative may hold %d values, not %zu",
                           MAX_PERFORMATIVE_VALUES, count);
    return ST_OK;
}
