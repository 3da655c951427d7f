/* The inner loop of bench_streams.py, in C so that the client is not the limit.
 *
 *     stream-pump publish|replay STREAM COUNT SIZE WINDOW
 *
 * Standard input is a connection with channel 1 open: in confirm mode to publish, and with a
 * prefetch of WINDOW to replay. Each body starts with its offset, and a replay checks every byte.
 * Prints the seconds that it took. */
#include "proto/clock.h"
#include "proto/method.h"
#include "proto/properties.h"
#include "proto/table.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { SOCKET = STDIN_FILENO, CHANNEL = 1, FRAME_BYTES = 128 * KIB, BATCH_BYTES = 256 * KIB };
enum { OFFSET_BYTES = 8, NOISE_BYTES = 8 * MIB };

struct pump {
    struct bytes stream;
    uint64_t count, size, window;
    uint8_t *noise;
    struct writer in, out;
    struct bytes unread;
};

static void flush(struct pump *p)
{
    for (struct bytes rest = writer_bytes(&p->out); rest.len > 0;) {
        ssize_t written = write(SOCKET, rest.ptr, rest.len);
        if (written < 0)
            err(EXIT_FAILURE, "cannot write to the broker");
        rest = bytes_from(rest, (size_t)written);
    }
    p->out.len = 0;
}

static void receive(struct pump *p)
{
    flush(p);
    memmove(p->in.data, p->unread.ptr, p->unread.len);
    ssize_t got = read(SOCKET, p->in.data + p->unread.len, BATCH_BYTES);
    if (got <= 0)
        errx(EXIT_FAILURE, "the broker has hung up");
    p->unread = (struct bytes){p->in.data, p->unread.len + (size_t)got};
}

static struct bytes next_frame(struct pump *p, enum frame_type type)
{
    struct frame frame;
    struct amqp_error error;
    enum status status;
    while ((status = frame_parse(p->unread, FRAME_BYTES, &frame, &error)) == ST_AGAIN)
        receive(p);
    if (status != ST_OK || frame.type != type)
        errx(EXIT_FAILURE, "expected a frame of type %d", type);
    p->unread = bytes_from(p->unread, frame.payload.len + FRAME_OVERHEAD);
    return frame.payload;
}

static struct reader next_method(struct pump *p, enum method_id id)
{
    struct reader r = {.rest = next_frame(p, FRAME_METHOD)};
    uint32_t got = read_u32(&r);
    if (got != id)
        errx(EXIT_FAILURE, "expected %s, got %s", method_name(id), method_name(got));
    return r;
}

/* What follows the offset in a body. Neighbours differ, so that they do not compress. */
static struct bytes filler(const struct pump *p, uint64_t offset)
{
    return (struct bytes){p->noise + offset * 1000003 % NOISE_BYTES, p->size - OFFSET_BYTES};
}

static void write_publish(struct pump *p, uint64_t offset)
{
    uint8_t *to = method_extend(&p->out, CHANNEL, BASIC_PUBLISH, 5 + p->stream.len);
    store_be8(store_short_string(store_be8(store_be16(to, 0), 0), p->stream), 0);
    frame_write_content_header(&p->out, CHANNEL, BYTES_LITERAL("\x10\x00\x02"), p->size);
    to = frame_extend(&p->out, FRAME_BODY, CHANNEL, p->size);
    bytes_store(store_be64(to, offset), filler(p, offset));
}

static void publish(struct pump *p)
{
    for (uint64_t sent = 0, confirmed = 0; confirmed < p->count;) {
        while (sent < MIN(p->count, confirmed + p->window)) {
            write_publish(p, sent++);
            if (p->out.len >= BATCH_BYTES)
                flush(p);
        }
        struct reader r = next_method(p, BASIC_ACK);
        struct method_settle ack = method_read_ack(&r);
        confirmed = ack.multiple ? ack.delivery_tag : confirmed + 1;
    }
}

static void consume(struct pump *p)
{
    size_t method = method_begin(&p->out, CHANNEL, BASIC_CONSUME);
    write_u16(&p->out, 0);
    write_short_string(&p->out, p->stream);
    write_short_string(&p->out, BYTES_LITERAL("pump"));
    write_u8(&p->out, 0);
    size_t arguments = table_begin(&p->out);
    table_write_string(&p->out, "x-stream-offset", BYTES_LITERAL("first"));
    table_end(&p->out, arguments);
    method_end(&p->out, method);
    next_method(p, BASIC_CONSUME_OK);
}

static void check_content(struct pump *p, uint64_t offset)
{
    struct bytes header = next_frame(p, FRAME_HEADER);
    struct field field;
    int64_t stated = -1;
    if (table_find(properties_load(bytes_from(header, CONTENT_HEADER_SIZE)).headers,
                   "x-stream-offset", &field))
        field_integer(&field, &stated);
    struct bytes body = next_frame(p, FRAME_BODY);
    if ((uint64_t)stated != offset || body.len != p->size || load_be64(body.ptr) != offset ||
        !bytes_equal(bytes_from(body, OFFSET_BYTES), filler(p, offset)))
        errx(EXIT_FAILURE, "the message at offset %" PRIu64 " is wrong", offset);
}

static void replay(struct pump *p)
{
    consume(p);
    for (uint64_t tag = 1; tag <= p->count; tag++) {
        next_method(p, BASIC_DELIVER);
        check_content(p, tag - 1);
        if (tag % (p->window / 4) == 0) {
            method_write_ack(&p->out, CHANNEL, tag, true);
            flush(p);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(EXIT_FAILURE, "usage: stream-pump publish|replay STREAM COUNT SIZE WINDOW");
    struct pump p = {.stream = bytes_of_string(argv[2]),
                     .count = strtoull(argv[3], NULL, 10),
                     .size = strtoull(argv[4], NULL, 10),
                     .window = strtoull(argv[5], NULL, 10)};
    if (p.size < OFFSET_BYTES || p.size > FRAME_BYTES - FRAME_OVERHEAD || p.window < 4)
        errx(EXIT_FAILURE, "a body must hold its offset and fit a frame, and a window 4 of them");
    p.noise = must_calloc(NOISE_BYTES + p.size, 1);
    for (uint64_t i = 0, state = 1; i < NOISE_BYTES + p.size; i++)
        p.noise[i] = (uint8_t)((state = state * UINT64_C(6364136223846793005) + 1) >> 56);
    p.unread.ptr = writer_extend(&p.in, FRAME_BYTES + BATCH_BYTES);

    uint64_t began_us = monotonic_us();
    (strcmp(argv[1], "publish") == 0 ? publish : replay)(&p);
    printf("%f\n", (double)(monotonic_us() - began_us) / 1e6);
    free(p.noise);
    writer_free(&p.in);
    writer_free(&p.out);
    return EXIT_SUCCESS;
}
