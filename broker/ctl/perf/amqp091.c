#include "broker/ctl/perf/amqp091.h"

#include "broker/version.h"
#include "proto/table.h"

static const char *const CAPABILITIES[] = {"authentication_failure_close", "basic.nack",
                                           "connection.blocked", "consumer_cancel_notify"};

static void say_goodbye(struct connection *c)
{
    method_write_close(&c->out, 0, &(struct amqp_error){AMQP_REPLY_SUCCESS, "done"}, 0);
}

const struct dialect AMQP091 = {.greeting = {(const uint8_t *)"AMQP\0\0\x09\x01", 8},
                                .heartbeat = {(const uint8_t *)"\x08\0\0\0\0\0\0\xCE", 8},
                                .say_goodbye = say_goodbye};

size_t amqp091_begin(struct writer *w, enum method_id id, const char *name)
{
    size_t start = method_begin(w, CHANNEL, id);
    write_u16(w, 0);
    write_short_string(w, bytes_of_string(name));
    return start;
}

static void log_in(struct connection *c)
{
    struct writer *w = &c->out;
    size_t start = method_begin(w, 0, CONNECTION_START_OK), properties = table_begin(w);
    table_write_string(w, "product", BYTES_LITERAL("tercetctl perf"));
    table_write_string(w, "version", BYTES_LITERAL(TERCET_VERSION));
    table_write_string(w, "connection_name", bytes_of_string(c->run->plan->name));
    size_t capabilities = table_begin_table(w, "capabilities");
    for (size_t i = 0; i < ARRAY_LEN(CAPABILITIES); i++)
        table_write_bool(w, CAPABILITIES[i], true);
    table_end(w, capabilities);
    table_end(w, properties);
    write_short_string(w, BYTES_LITERAL("PLAIN"));
    connection_write_login(c);
    write_short_string(w, BYTES_LITERAL("en_US"));
    method_end(w, start);
}

static void tune_and_open(struct connection *c, struct reader *r)
{
    read_u16(r);
    uint32_t offered = read_u32(r);
    if (offered >= FRAME_MIN_SIZE)
        c->frame_max = MIN(c->frame_max, offered);
    struct writer *w = &c->out;
    size_t start = method_begin(w, 0, CONNECTION_TUNE_OK);
    write_u16(w, CHANNEL);
    write_u32(w, c->frame_max);
    write_u16(w, CONNECTION_HEARTBEAT_S);
    method_end(w, start);
    start = method_begin(w, 0, CONNECTION_OPEN);
    write_short_string(w, bytes_of_string(c->broker->vhost));
    write_u16(w, 0);
    method_end(w, start);
}

/* Another node may do better than one that is stopping or in trouble, but it would refuse a
 * request just the same. */
static void take_close(struct connection *c, struct reader *r)
{
    uint16_t code = read_u16(r);
    struct bytes text = read_short_string(r);
    if (c->is_leaving || code == AMQP_CONNECTION_FORCED || code == AMQP_INTERNAL_ERROR ||
        code == AMQP_RESOURCE_ERROR)
        connection_break(c, "%.*s", BYTES_FORMAT(text));
    else
        connection_refuse(
            c, code == AMQP_ACCESS_REFUSED && !c->is_open ? CTL_BAD_LOGIN : CTL_REFUSED, text);
}

/* Returns false if the method is for the role. */
static bool take_method(struct connection *c, struct arrival *method)
{
    switch (method->kind) {
    case CONNECTION_START:
        log_in(c);
        return true;
    case CONNECTION_TUNE:
        tune_and_open(c, &method->rest);
        return true;
    case CONNECTION_OPEN_OK:
        c->is_open = c->run->has_logged_in = true;
        store_be8(method_extend(&c->out, CHANNEL, CHANNEL_OPEN, 1), 0);
        return true;
    case CONNECTION_BLOCKED:
        connection_note(c, "it blocks publishers: ", read_short_string(&method->rest));
        return true;
    case CONNECTION_CLOSE:
    case CHANNEL_CLOSE:
        take_close(c, &method->rest);
        return true;
    case BASIC_CANCEL:
        connection_break(c, "it has cancelled a consumer");
        return true;
    case CONNECTION_CLOSE_OK:
        if (c->is_leaving)
            connection_break(c, "closed");
        return c->is_leaving;
    default:
        return false;
    }
}

bool amqp091_next(struct connection *c, struct arrival *out)
{
    while (!c->is_broken) {
        struct frame frame;
        struct amqp_error error;
        enum status status = frame_parse(c->unread, CONNECTION_FRAME_BYTES, &frame, &error);
        if (status == ST_REFUSED)
            connection_break(c, c->is_open ? "it has sent a malformed frame"
                                           : "it does not speak AMQP 0-9-1 on that port");
        if (status != ST_OK)
            break;
        c->unread = bytes_from(c->unread, frame.payload.len + FRAME_OVERHEAD);
        *out = (struct arrival){frame.type, {.rest = frame.payload}};
        if (frame.type == FRAME_METHOD)
            out->kind = read_u32(&out->rest);
        if (frame.type == FRAME_METHOD ? !take_method(c, out) : frame.type != FRAME_HEARTBEAT)
            return true;
    }
    return false;
}
