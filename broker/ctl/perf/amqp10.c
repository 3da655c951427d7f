#include "broker/ctl/perf/amqp10.h"

#include "broker/ctl/perf/topology.h"

enum { HEADER_BYTES = 8, MIN_FRAME_BYTES = 512, WORD_BYTES = 4 };
enum { SOURCE = 0x28, TARGET, SASL_MECHANISMS = 0x40, SASL_INIT, SASL_OUTCOME = 0x44 };

/* The conditions that another node may not share. */
static const char *const PASSING_ERRORS[] = {"amqp:connection:forced", "amqp:internal-error",
                                             "amqp:link:detach-forced", "amqp:illegal-state"};

struct outgoing amqp10_begin(struct writer *w, unsigned kind)
{
    size_t start = w->len;
    write_u32(w, 0);
    write_u8(w, HEADER_BYTES / WORD_BYTES);
    write_u8(w, kind >= SASL_MECHANISMS);
    write_u16(w, 0);
    value_write_descriptor(w, kind);
    return (struct outgoing){start, value_begin(w, VALUE_LIST)};
}

void amqp10_end(struct writer *w, struct outgoing frame)
{
    store_be32(w->data + frame.frame, (uint32_t)(w->len - frame.frame));
}

void amqp10_end_fields(struct writer *w, struct outgoing frame, uint32_t count)
{
    value_end(w, frame.fields, count);
    amqp10_end(w, frame);
}

void amqp10_write_uints(struct writer *w, const uint32_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        store_be32(store_be8(writer_extend(w, 1 + sizeof *numbers), VALUE_UINT), numbers[i]);
}

void amqp10_read_fields(struct items fields, struct value *out, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = items_next(&fields);
}

static void say_goodbye(struct connection *c)
{
    amqp10_end_fields(&c->out, amqp10_begin(&c->out, CLOSE), 0);
}

const struct dialect AMQP10 = {.greeting = {(const uint8_t *)"AMQP\3\1\0\0", HEADER_BYTES},
                               .heartbeat = {(const uint8_t *)"\0\0\0\x08\2\0\0\0", HEADER_BYTES},
                               .say_goodbye = say_goodbye};

void amqp10_attach(struct connection *c, uint32_t handle, uint64_t queue, bool is_receiver,
                   bool is_settled)
{
    struct writer *w = &c->out;
    char *name = text_format("%" PRIu32, handle);
    char *address = text_format("/queues/%s", topology_queue(c->run->plan, queue).text);
    struct outgoing frame = amqp10_begin(w, ATTACH);
    value_write_bytes(w, VALUE_STRING, bytes_of_string(name));
    value_write_number(w, VALUE_UINT, handle);
    value_write_number(w, VALUE_BOOL, is_receiver);
    value_write_number(w, VALUE_UBYTE, is_settled);
    value_write_number(w, VALUE_UBYTE, 0); /* The receiver settles first. */
    for (unsigned terminus = SOURCE; terminus <= TARGET; terminus++) {
        value_write_descriptor(w, terminus);
        size_t start = value_begin(w, VALUE_LIST);
        value_write_bytes(w, VALUE_STRING, bytes_of_string(address));
        value_end(w, start, 1);
    }
    write_u8(w, VALUE_NULL);
    value_write_number(w, VALUE_BOOL, false);
    value_write_number(w, VALUE_UINT, 0); /* Where its count of deliveries starts. */
    amqp10_end_fields(w, frame, 10);
    free(address);
    free(name);
}

uint32_t amqp10_link_of(struct connection *c, uint64_t handle, const uint32_t *links,
                        uint32_t count)
{
    if (handle < count && links[handle] < count)
        return links[handle];
    connection_refuse(c, CTL_REFUSED, BYTES_LITERAL("it does not number its links from 0"));
    return 0;
}

void amqp10_learn_handle(struct connection *c, const struct incoming *attach, uint32_t *links,
                         uint32_t count)
{
    struct value fields[2]; /* The name and the handle. */
    amqp10_read_fields(attach->fields, fields, ARRAY_LEN(fields));
    if (fields[1].number < count)
        links[fields[1].number] = number_in(fields[0].data);
    amqp10_link_of(c, fields[1].number, links, count);
}

static void log_in(struct connection *c)
{
    struct outgoing frame = amqp10_begin(&c->out, SASL_INIT);
    value_write_symbol(&c->out, "PLAIN");
    write_u8(&c->out, VALUE_BINARY);
    connection_write_login(c);
    amqp10_end_fields(&c->out, frame, 2);
}

static void open_session(struct connection *c)
{
    struct writer *w = &c->out;
    char *container = text_format("%s.%p", c->run->plan->name, (void *)c);
    char *hostname = text_format("vhost:%s", c->broker->vhost);
    write_bytes(w, BYTES_LITERAL("AMQP\0\1\0\0"));
    struct outgoing frame = amqp10_begin(w, OPEN);
    value_write_bytes(w, VALUE_STRING, bytes_of_string(container));
    value_write_bytes(w, VALUE_STRING, bytes_of_string(hostname));
    value_write_number(w, VALUE_UINT, CONNECTION_FRAME_BYTES);
    write_u8(w, VALUE_NULL);
    value_write_number(w, VALUE_UINT, CONNECTION_HEARTBEAT_S * 1000);
    amqp10_end_fields(w, frame, 5);
    frame = amqp10_begin(w, BEGIN);
    write_u8(w, VALUE_NULL);
    amqp10_write_uints(w, (uint32_t[]){0, SESSION_WINDOW, SESSION_WINDOW}, 3);
    amqp10_end_fields(w, frame, 4);
    free(hostname);
    free(container);
}

static void take_ending(struct connection *c, const struct value *error)
{
    struct value parts[2]; /* The condition and its description. */
    amqp10_read_fields(items_of(error), parts, ARRAY_LEN(parts));
    bool is_passing = c->is_leaving || error->type == VALUE_NULL;
    for (size_t i = 0; i < ARRAY_LEN(PASSING_ERRORS); i++)
        is_passing |= bytes_is(parts[0].data, PASSING_ERRORS[i]);
    struct bytes reason = parts[parts[1].data.len > 0].data;
    if (is_passing)
        connection_break(c, "it has closed: %.*s", BYTES_FORMAT(reason));
    else
        connection_refuse(c, CTL_REFUSED, reason);
}

/* Returns false if the frame is for the role. */
static bool take_frame(struct connection *c, const struct incoming *frame)
{
    if (frame->kind >= BEGIN && frame->kind <= DISPOSITION)
        return false;
    struct value fields[3];
    amqp10_read_fields(frame->fields, fields, ARRAY_LEN(fields));
    if (frame->kind == SASL_MECHANISMS) {
        log_in(c);
    } else if (frame->kind == SASL_OUTCOME && fields[0].number != 0) {
        connection_refuse(c, CTL_BAD_LOGIN, BYTES_LITERAL("the login was refused"));
    } else if (frame->kind == SASL_OUTCOME) {
        open_session(c);
    } else if (frame->kind == OPEN) {
        c->is_open = true;
        if (fields[2].number >= MIN_FRAME_BYTES)
            c->frame_max = (uint32_t)MIN(c->frame_max, fields[2].number);
    } else if (frame->kind >= DETACH && frame->kind <= CLOSE) {
        take_ending(c, &fields[frame->kind == DETACH ? 2 : 0]);
    }
    return true;
}

bool amqp10_next(struct connection *c, struct incoming *out)
{
    while (!c->is_broken && c->unread.len >= HEADER_BYTES) {
        const uint8_t *header = c->unread.ptr;
        if (!c->is_open && memcmp(header, "AMQP", 4) == 0 && header[5] == 1) {
            c->unread = bytes_from(c->unread, HEADER_BYTES);
            continue;
        }
        size_t size = load_be32(header), offset = (size_t)header[4] * WORD_BYTES;
        if (size > CONNECTION_FRAME_BYTES || offset < HEADER_BYTES || offset > size) {
            connection_refuse(c, CTL_REFUSED, BYTES_LITERAL("what it sends is not AMQP 1.0"));
            break;
        }
        if (c->unread.len < size)
            break;
        struct reader r = {.rest = bytes_slice(c->unread, offset, size - offset)};
        c->unread = bytes_from(c->unread, size);
        struct value list = value_read(&r);
        *out = (struct incoming){list.descriptor, items_of(&list), r.rest};
        if (!take_frame(c, out))
            return true;
    }
    return false;
}
