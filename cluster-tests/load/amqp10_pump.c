/* A client for bench_amqp10.py. It writes its own frames, so that it is not the limit.
 *
 *     amqp10-pump publish|consume PORT ADDRESS COUNT SIZE WINDOW
 *
 * It logs in as guest on loopback. Messages are durable, and each body starts with its number. A
 * publisher fails unless all are accepted, and a consumer unless they come once, in order and with
 * every byte right. */
#include "proto/value.h"

#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum { FRAME_BYTES = 128 * KIB, BATCH_BYTES = 256 * KIB, MAX_SIZE = 8 * KIB, HEADER_BYTES = 8 };
enum { OPEN = 0x10, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE };
enum { SOURCE = 0x28, TARGET, SASL_MECHANISMS = 0x40, SASL_INIT, SASL_OUTCOME = 0x44 };
enum { NUMBER_BYTES = 8, NOISE_PERIOD = 4093, SESSION_WINDOW = 1 << 30 };

struct pump {
    int fd;
    uint32_t count, size, window;
    uint8_t noise[NOISE_PERIOD + MAX_SIZE];
    struct writer in, out;
    struct bytes unread;
    size_t frame_start, list_start;
    uint32_t session_limit;  /* The broker takes the transfers below this. */
    uint32_t first_transfer; /* The id of the first that it sends. */
};

struct performative {
    uint8_t kind;
    struct items fields;
    struct bytes payload;
};

static void receive(struct pump *p)
{
    for (struct bytes rest = writer_bytes(&p->out); rest.len > 0;) {
        ssize_t written = write(p->fd, rest.ptr, rest.len);
        if (written < 0)
            err(EXIT_FAILURE, "cannot write to the broker");
        rest = bytes_from(rest, (size_t)written);
    }
    p->out.len = 0;
    memmove(p->in.data, p->unread.ptr, p->unread.len);
    ssize_t got = read(p->fd, p->in.data + p->unread.len, BATCH_BYTES);
    if (got <= 0)
        errx(EXIT_FAILURE, "the broker has hung up");
    p->unread = (struct bytes){p->in.data, p->unread.len + (size_t)got};
}

static struct bytes take(struct pump *p, size_t len)
{
    if (len > FRAME_BYTES)
        errx(EXIT_FAILURE, "a frame is too large");
    while (p->unread.len < len)
        receive(p);
    struct bytes taken = bytes_slice(p->unread, 0, len);
    p->unread = bytes_from(p->unread, len);
    return taken;
}

/* A heartbeat has no kind. */
static struct performative next_frame(struct pump *p)
{
    struct reader r = {.rest = take(p, load_be32(take(p, HEADER_BYTES).ptr) - HEADER_BYTES)};
    struct value list = value_read(&r);
    return (struct performative){list.descriptor, items_of(&list), r.rest};
}

static struct value field(struct performative frame, int index)
{
    while (index-- > 0)
        items_next(&frame.fields);
    return items_next(&frame.fields);
}

static struct performative expect(struct pump *p, uint8_t kind, uint8_t or_kind)
{
    for (;;) {
        struct performative frame = next_frame(p);
        if (frame.kind == kind || frame.kind == or_kind)
            return frame;
        if (frame.kind < DETACH || frame.kind > CLOSE)
            continue;
        struct value error = field(frame, frame.kind == DETACH ? 2 : 0);
        struct value text = field((struct performative){.fields = items_of(&error)}, 1);
        errx(EXIT_FAILURE, "the broker has ended the link: %.*s", BYTES_FORMAT(text.data));
    }
}

static struct writer *begin(struct pump *p, uint8_t kind)
{
    p->frame_start = p->out.len;
    write_u64(&p->out, (2 << 8 | (kind >= SASL_MECHANISMS)) << 16);
    value_write_descriptor(&p->out, kind);
    p->list_start = value_begin(&p->out, VALUE_LIST);
    return &p->out;
}

static void size_frame(struct pump *p)
{
    store_be32(p->out.data + p->frame_start, (uint32_t)(p->out.len - p->frame_start));
}

static void end(struct pump *p, uint32_t fields)
{
    value_end(&p->out, p->list_start, fields);
    size_frame(p);
}

static void write_uints(struct writer *w, const uint32_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        value_write_number(w, VALUE_UINT, numbers[i]);
}

static void log_in(struct pump *p, uint16_t port)
{
    struct sockaddr_in to = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    p->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (p->fd < 0 || connect(p->fd, (struct sockaddr *)&to, sizeof to) != 0)
        err(EXIT_FAILURE, "cannot connect to port %u", port);
    setsockopt(p->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    write_bytes(&p->out, BYTES_LITERAL("AMQP\3\1\0\0"));
    take(p, HEADER_BYTES);
    value_write_symbol(begin(p, SASL_INIT), "PLAIN");
    value_write_bytes(&p->out, VALUE_BINARY, BYTES_LITERAL("\0guest\0guest"));
    end(p, 2);
    if (field(expect(p, SASL_OUTCOME, SASL_OUTCOME), 0).number != 0)
        errx(EXIT_FAILURE, "the login was refused");
    write_bytes(&p->out, BYTES_LITERAL("AMQP\0\1\0\0"));
    take(p, HEADER_BYTES);
    value_write_bytes(begin(p, OPEN), VALUE_STRING, BYTES_LITERAL("amqp10-pump"));
    write_u8(&p->out, VALUE_NULL);
    value_write_number(&p->out, VALUE_UINT, FRAME_BYTES);
    end(p, 3);
    write_u8(begin(p, BEGIN), VALUE_NULL);
    write_uints(&p->out, (uint32_t[]){0, SESSION_WINDOW, SESSION_WINDOW}, 3);
    end(p, 4);
    struct performative begun = expect(p, BEGIN, BEGIN);
    p->first_transfer = (uint32_t)field(begun, 1).number;
    p->session_limit = (uint32_t)field(begun, 2).number;
}

static void attach(struct pump *p, bool is_consumer, const char *address)
{
    struct writer *w = begin(p, ATTACH);
    value_write_bytes(w, VALUE_STRING, BYTES_LITERAL("pump"));
    value_write_number(w, VALUE_UINT, 0);
    value_write_number(w, VALUE_BOOL, is_consumer);
    value_write_number(w, VALUE_UBYTE, 0); /* Unsettled. */
    value_write_number(w, VALUE_UBYTE, 0);
    for (int terminus = SOURCE; terminus <= TARGET; terminus++) {
        value_write_descriptor(w, terminus);
        size_t start = value_begin(w, VALUE_LIST);
        value_write_bytes(w, VALUE_STRING, bytes_of_string(address));
        value_end(w, start, 1);
    }
    write_u8(w, VALUE_NULL);
    value_write_number(w, VALUE_BOOL, false);
    value_write_number(w, VALUE_UINT, 0);
    end(p, 10);
    expect(p, ATTACH, ATTACH);
}

static struct bytes noise_of(const struct pump *p, uint32_t number)
{
    return (struct bytes){p->noise + number % NOISE_PERIOD, p->size - NUMBER_BYTES};
}

static void write_transfer(struct pump *p, uint32_t number)
{
    struct writer *w = begin(p, TRANSFER);
    write_uints(w, (uint32_t[]){0, number}, 2);
    value_write_bytes(w, VALUE_BINARY, (struct bytes){(const uint8_t *)&number, sizeof number});
    value_write_number(w, VALUE_UINT, 0);
    value_write_number(w, VALUE_BOOL, false);
    end(p, 5);
    value_write_descriptor(w, SECTION_HEADER);
    size_t start = value_begin(w, VALUE_LIST);
    value_write_number(w, VALUE_BOOL, true);
    value_end(w, start, 1);
    value_write_descriptor(w, SECTION_DATA);
    write_u8(w, VALUE_BINARY);
    write_u32(w, p->size);
    write_u64(w, number);
    write_bytes(w, noise_of(p, number));
    size_frame(p);
}

static void publish(struct pump *p)
{
    for (uint32_t sent = 0, accepted = 0, link_limit = 0; accepted < p->count;) {
        while (sent < MIN(MIN(link_limit, p->session_limit), MIN(accepted + p->window, p->count)))
            write_transfer(p, sent++);
        struct performative frame = expect(p, FLOW, DISPOSITION);
        if (frame.kind == FLOW) {
            p->session_limit = (uint32_t)(field(frame, 0).number + field(frame, 1).number);
            if (field(frame, 4).type != VALUE_NULL)
                link_limit = (uint32_t)(field(frame, 5).number + field(frame, 6).number);
            continue;
        }
        uint64_t first = field(frame, 1).number, last = MAX(first, field(frame, 2).number);
        if (field(frame, 4).descriptor != OUTCOME_ACCEPTED)
            errx(EXIT_FAILURE, "message %" PRIu64 " was not accepted", first);
        accepted += (uint32_t)(last - first + 1);
    }
}

static void check_message(const struct pump *p, struct bytes payload, uint32_t number)
{
    struct reader r = {.rest = payload};
    struct value section;
    do
        section = value_read(&r);
    while (section.descriptor != SECTION_DATA && r.rest.len > 0 && !r.failed);
    struct reader body = {.rest = section.data};
    if (read_u64(&body) != number || !bytes_equal(body.rest, noise_of(p, number)))
        errx(EXIT_FAILURE, "message %" PRIu32 " is missing or damaged", number);
}

static void accept_range(struct pump *p, uint32_t first, uint32_t last)
{
    struct writer *w = begin(p, DISPOSITION);
    value_write_number(w, VALUE_BOOL, true);
    write_uints(w, (uint32_t[]){first, last}, 2);
    value_write_number(w, VALUE_BOOL, true);
    value_write_descriptor(w, OUTCOME_ACCEPTED);
    value_end(w, value_begin(w, VALUE_LIST), 0);
    end(p, 5);
}

/* Both brokers number a session's deliveries from 0, and only their transfers from elsewhere. */
static void consume(struct pump *p)
{
    for (uint32_t got = 0; got < p->count;) {
        write_uints(begin(p, FLOW),
                    (uint32_t[]){p->first_transfer + got, SESSION_WINDOW, 0, SESSION_WINDOW, 0, got,
                                 MIN(p->window, p->count - got)},
                    7);
        end(p, 7);
        uint32_t first = got;
        for (uint32_t until = MIN(got + MAX(p->window / 4, 1), p->count); got < until; got++)
            check_message(p, expect(p, TRANSFER, TRANSFER).payload, got);
        accept_range(p, first, got - 1);
    }
}

int main(int argc, char **argv)
{
    if (argc != 7)
        errx(2, "usage: amqp10-pump publish|consume PORT ADDRESS COUNT SIZE WINDOW");
    struct pump p = {.count = strtoul(argv[4], NULL, 10),
                     .size = strtoul(argv[5], NULL, 10),
                     .window = strtoul(argv[6], NULL, 10)};
    if (p.size < NUMBER_BYTES || p.size > MAX_SIZE || p.window == 0)
        errx(2, "SIZE must be from %d to %d, and WINDOW at least 1", NUMBER_BYTES, MAX_SIZE);
    for (uint32_t i = 0, state = 1; i < sizeof p.noise; i++)
        p.noise[i] = (uint8_t)((state = state * 1664525 + 1013904223) >> 24);
    writer_reserve(&p.in, FRAME_BYTES + BATCH_BYTES);
    p.unread = writer_bytes(&p.in);
    bool is_consumer = strcmp(argv[1], "consume") == 0;
    log_in(&p, (uint16_t)strtoul(argv[2], NULL, 10));
    attach(&p, is_consumer, argv[3]);
    (is_consumer ? consume : publish)(&p);
    begin(&p, CLOSE);
    end(&p, 0);
    expect(&p, CLOSE, CLOSE);
    writer_free(&p.in);
    writer_free(&p.out);
    return EXIT_SUCCESS;
}
