#include "proto/method.h"

#include "proto/table.h"

static const struct {
    uint32_t id;
    const char *name;
} names[] = {
    {CONNECTION_START, "connection.start"},
    {CONNECTION_START_OK, "connection.start-ok"},
    {CONNECTION_SECURE, "connection.secure"},
    {CONNECTION_SECURE_OK, "connection.secure-ok"},
    {CONNECTION_TUNE, "connection.tune"},
    {CONNECTION_TUNE_OK, "connection.tune-ok"},
    {CONNECTION_OPEN, "connection.open"},
    {CONNECTION_OPEN_OK, "connection.open-ok"},
    {CONNECTION_CLOSE, "connection.close"},
    {CONNECTION_CLOSE_OK, "connection.close-ok"},
    {CONNECTION_BLOCKED, "connection.blocked"},
    {CONNECTION_UNBLOCKED, "connection.unblocked"},
    {CONNECTION_UPDATE_SECRET, "connection.update-secret"},
    {CONNECTION_UPDATE_SECRET_OK, "connection.update-secret-ok"},
    {CHANNEL_OPEN, "channel.open"},
    {CHANNEL_OPEN_OK, "channel.open-ok"},
    {CHANNEL_FLOW, "channel.flow"},
    {CHANNEL_FLOW_OK, "channel.flow-ok"},
    {CHANNEL_CLOSE, "channel.close"},
    {CHANNEL_CLOSE_OK, "channel.close-ok"},
    {ACCESS_REQUEST, "access.request"},
    {ACCESS_REQUEST_OK, "access.request-ok"},
    {EXCHANGE_DECLARE, "exchange.declare"},
    {EXCHANGE_DECLARE_OK, "exchange.declare-ok"},
    {EXCHANGE_DELETE, "exchange.delete"},
    {EXCHANGE_DELETE_OK, "exchange.delete-ok"},
    {EXCHANGE_BIND, "exchange.bind"},
    {EXCHANGE_BIND_OK, "exchange.bind-ok"},
    {EXCHANGE_UNBIND, "exchange.unbind"},
    {EXCHANGE_UNBIND_OK, "exchange.unbind-ok"},
    {QUEUE_DECLARE, "queue.declare"},
    {QUEUE_DECLARE_OK, "queue.declare-ok"},
    {QUEUE_BIND, "queue.bind"},
    {QUEUE_BIND_OK, "queue.bind-ok"},
    {QUEUE_PURGE, "queue.purge"},
    {QUEUE_PURGE_OK, "queue.purge-ok"},
    {QUEUE_DELETE, "queue.delete"},
    {QUEUE_DELETE_OK, "queue.delete-ok"},
    {QUEUE_UNBIND, "queue.unbind"},
    {QUEUE_UNBIND_OK, "queue.unbind-ok"},
    {BASIC_QOS, "basic.qos"},
    {BASIC_QOS_OK, "basic.qos-ok"},
    {BASIC_CONSUME, "basic.consume"},
    {BASIC_CONSUME_OK, "basic.consume-ok"},
    {BASIC_CANCEL, "basic.cancel"},
    {BASIC_CANCEL_OK, "basic.cancel-ok"},
    {BASIC_PUBLISH, "basic.publish"},
    {BASIC_RETURN, "basic.return"},
    {BASIC_DELIVER, "basic.deliver"},
    {BASIC_GET, "basic.get"},
    {BASIC_GET_OK, "basic.get-ok"},
    {BASIC_GET_EMPTY, "basic.get-empty"},
    {BASIC_ACK, "basic.ack"},
    {BASIC_REJECT, "basic.reject"},
    {BASIC_RECOVER_ASYNC, "basic.recover-async"},
    {BASIC_RECOVER, "basic.recover"},
    {BASIC_RECOVER_OK, "basic.recover-ok"},
    {BASIC_NACK, "basic.nack"},
    {CONFIRM_SELECT, "confirm.select"},
    {CONFIRM_SELECT_OK, "confirm.select-ok"},
    {TX_SELECT, "tx.select"},
    {TX_SELECT_OK, "tx.select-ok"},
    {TX_COMMIT, "tx.commit"},
    {TX_COMMIT_OK, "tx.commit-ok"},
    {TX_ROLLBACK, "tx.rollback"},
    {TX_ROLLBACK_OK, "tx.rollback-ok"},
};

static const char *find_name(uint32_t id)
{
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (names[i].id == id)
            return names[i].name;
    return nullptr;
}

const char *method_name(uint32_t id)
{
    const char *name = find_name(id);
    return name ? name : "unknown";
}

/* Notes what is wrong as it reads, so that it is checked once, at the end. */
struct decoder {
    struct reader r;
    struct bytes table; /* No method has two. */
    bool bad_text;
    uint8_t bits; /* Those of the last byte of flags that are still to be taken. */
};

static struct bytes take_text(struct decoder *d)
{
    struct bytes text = read_short_string(&d->r);
    d->bad_text |= !amqp_text_is_valid(text);
    return text;
}

/* Most methods start with an access ticket, which 0-9-1 no longer uses, and a name. */
static struct bytes take_subject(struct decoder *d)
{
    read_u16(&d->r);
    return take_text(d);
}

static struct bytes take_table(struct decoder *d)
{
    d->table = read_long_string(&d->r);
    return d->table;
}

/* Consecutive flags share a byte, lowest bit first. */
static bool take_next_flag(struct decoder *d)
{
    bool flag = d->bits & 1;
    d->bits >>= 1;
    return flag;
}

static bool take_first_flag(struct decoder *d)
{
    d->bits = read_u8(&d->r);
    return take_next_flag(d);
}

static void take_close(struct decoder *d, struct method_close *close)
{
    close->code = read_u16(&d->r);
    close->text = read_short_string(&d->r);
    close->failed_method = read_u32(&d->r);
}

static void take_bind(struct decoder *d, struct method *m)
{
    m->bind.destination = take_subject(d);
    m->bind.source = take_text(d);
    m->bind.routing_key = take_text(d);
    if (m->id != QUEUE_UNBIND)
        m->bind.no_wait = take_first_flag(d);
    m->bind.arguments = take_table(d);
}

/* Each of these returns false for a method that clients do not send. */

static bool take_connection_method(struct decoder *d, struct method *m)
{
    switch (m->id) {
    case CONNECTION_START_OK:
        m->start_ok.client_properties = take_table(d);
        m->start_ok.mechanism = take_text(d);
        m->start_ok.response = read_long_string(&d->r);
        m->start_ok.locale = take_text(d);
        return true;
    case CONNECTION_SECURE_OK:
        m->secure_ok.response = read_long_string(&d->r);
        return true;
    case CONNECTION_TUNE_OK:
        m->tune_ok.channel_max = read_u16(&d->r);
        m->tune_ok.frame_max = read_u32(&d->r);
        m->tune_ok.heartbeat_s = read_u16(&d->r);
        return true;
    case CONNECTION_OPEN:
        m->open.vhost = take_text(d);
        read_short_string(&d->r); /* Capabilities, unused. */
        m->open.insist = take_first_flag(d);
        return true;
    case CONNECTION_CLOSE:
        take_close(d, &m->close);
        return true;
    case CONNECTION_UPDATE_SECRET:
        m->update_secret.secret = read_long_string(&d->r);
        m->update_secret.reason = take_text(d);
        return true;
    default:
        return m->id == CONNECTION_CLOSE_OK;
    }
}

static bool take_channel_method(struct decoder *d, struct method *m)
{
    switch (m->id) {
    case CHANNEL_OPEN:
        read_short_string(&d->r); /* Out-of-band settings, unused. */
        return true;
    case CHANNEL_FLOW:
    case CHANNEL_FLOW_OK:
        m->flow.active = take_first_flag(d);
        return true;
    case CHANNEL_CLOSE:
        take_close(d, &m->close);
        return true;
    default:
        return m->id == CHANNEL_CLOSE_OK;
    }
}

static bool take_exchange_method(struct decoder *d, struct method *m)
{
    switch (m->id) {
    case EXCHANGE_DECLARE:
        m->exchange_declare.exchange = take_subject(d);
        m->exchange_declare.type = take_text(d);
        m->exchange_declare.passive = take_first_flag(d);
        m->exchange_declare.durable = take_next_flag(d);
        m->exchange_declare.auto_delete = take_next_flag(d);
        m->exchange_declare.internal = take_next_flag(d);
        m->exchange_declare.no_wait = take_next_flag(d);
        m->exchange_declare.arguments = take_table(d);
        return true;
    case EXCHANGE_DELETE:
        m->exchange_delete.exchange = take_subject(d);
        m->exchange_delete.if_unused = take_first_flag(d);
        m->exchange_delete.no_wait = take_next_flag(d);
        return true;
    case EXCHANGE_BIND:
    case EXCHANGE_UNBIND:
        take_bind(d, m);
        return true;
    default:
        return false;
    }
}

static bool take_queue_method(struct decoder *d, struct method *m)
{
    switch (m->id) {
    case QUEUE_DECLARE:
        m->queue_declare.queue = take_subject(d);
        m->queue_declare.passive = take_first_flag(d);
        m->queue_declare.durable = take_next_flag(d);
        m->queue_declare.exclusive = take_next_flag(d);
        m->queue_declare.auto_delete = take_next_flag(d);
        m->queue_declare.no_wait = take_next_flag(d);
        m->queue_declare.arguments = take_table(d);
        return true;
    case QUEUE_BIND:
    case QUEUE_UNBIND:
        take_bind(d, m);
        return true;
    case QUEUE_PURGE:
        m->queue_purge.queue = take_subject(d);
        m->queue_purge.no_wait = take_first_flag(d);
        return true;
    case QUEUE_DELETE:
        m->queue_delete.queue = take_subject(d);
        m->queue_delete.if_unused = take_first_flag(d);
        m->queue_delete.if_empty = take_next_flag(d);
        m->queue_delete.no_wait = take_next_flag(d);
        return true;
    default:
        return false;
    }
}

static bool take_basic_method(struct decoder *d, struct method *m)
{
    switch (m->id) {
    case BASIC_QOS:
        m->qos.prefetch_size = read_u32(&d->r);
        m->qos.prefetch_count = read_u16(&d->r);
        m->qos.global = take_first_flag(d);
        return true;
    case BASIC_CONSUME:
        m->consume.queue = take_subject(d);
        m->consume.consumer_tag = take_text(d);
        m->consume.no_local = take_first_flag(d);
        m->consume.no_ack = take_next_flag(d);
        m->consume.exclusive = take_next_flag(d);
        m->consume.no_wait = take_next_flag(d);
        m->consume.arguments = take_table(d);
        return true;
    case BASIC_CANCEL:
        m->cancel.consumer_tag = take_text(d);
        m->cancel.no_wait = take_first_flag(d);
        return true;
    case BASIC_CANCEL_OK:
        m->cancel.consumer_tag = take_text(d);
        return true;
    case BASIC_PUBLISH:
        m->publish = method_read_publish(&d->r);
        return true;
    case BASIC_GET:
        m->get.queue = take_subject(d);
        m->get.no_ack = take_first_flag(d);
        return true;
    case BASIC_ACK:
        m->settle = method_read_ack(&d->r);
        return true;
    case BASIC_REJECT:
        m->settle.delivery_tag = read_u64(&d->r);
        m->settle.requeue = take_first_flag(d);
        return true;
    case BASIC_NACK:
        m->settle.delivery_tag = read_u64(&d->r);
        m->settle.multiple = take_first_flag(d);
        m->settle.requeue = take_next_flag(d);
        return true;
    case BASIC_RECOVER:
    case BASIC_RECOVER_ASYNC:
        m->recover.requeue = take_first_flag(d);
        return true;
    default:
        return false;
    }
}

static bool take_method(struct decoder *d, struct method *m)
{
    switch (method_class_of(m->id)) {
    case CLASS_CONNECTION:
        return take_connection_method(d, m);
    case CLASS_CHANNEL:
        return take_channel_method(d, m);
    case CLASS_ACCESS:
        read_short_string(&d->r); /* The realm, then the rights asked for: both unused. */
        read_u8(&d->r);
        return m->id == ACCESS_REQUEST;
    case CLASS_EXCHANGE:
        return take_exchange_method(d, m);
    case CLASS_QUEUE:
        return take_queue_method(d, m);
    case CLASS_BASIC:
        return take_basic_method(d, m);
    case CLASS_CONFIRM:
        m->confirm_select.no_wait = take_first_flag(d);
        return m->id == CONFIRM_SELECT;
    default:
        return m->id == TX_SELECT || m->id == TX_COMMIT || m->id == TX_ROLLBACK;
    }
}

static enum status refuse_id(uint32_t id, struct amqp_error *err)
{
    const char *name = find_name(id);
    if (name)
        return amqp_refuse(err, AMQP_COMMAND_INVALID, "only a server may send '%s'", name);
    return amqp_refuse(err, AMQP_NOT_IMPLEMENTED, "unknown method %u of class %u", (uint16_t)id,
                       method_class_of(id));
}

enum status method_decode_any(struct bytes payload, struct method *out, struct amqp_error *err)
{
    if (payload.len < METHOD_ID_SIZE)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "cannot decode a method frame of %zu bytes",
                           payload.len);

    struct decoder d = {.r.rest = bytes_from(payload, METHOD_ID_SIZE)};
    struct method m = {}; /* Naming a member here would clear only the first of the union. */
    m.id = method_peek_id(payload);
    if (!take_method(&d, &m))
        return refuse_id(m.id, err);

    const char *fault = nullptr;
    if (d.r.failed)
        fault = "its arguments are truncated";
    else if (d.r.rest.len)
        fault = "stray bytes follow its arguments";
    else if (d.bad_text)
        fault = "malformed UTF-8 in a short string";
    if (fault)
        return amqp_refuse(err, AMQP_FRAME_ERROR, "cannot decode '%s': %s", method_name(m.id),
                           fault);
    if (table_validate(d.table, err) != ST_OK)
        return ST_REFUSED;
    *out = m;
    return ST_OK;
}

size_t method_begin(struct writer *w, uint16_t channel, enum method_id id)
{
    frame_store_header(writer_extend(w, FRAME_HEADER_SIZE), FRAME_METHOD, channel, 0);
    size_t start = w->len;
    write_u32(w, id);
    return start;
}

void method_end(struct writer *w, size_t start)
{
    writer_fill_length(w, start);
    write_u8(w, FRAME_END);
}

void method_write_empty(struct writer *w, uint16_t channel, enum method_id id)
{
    method_extend(w, channel, id, 0);
}

void method_write_close(struct writer *w, uint16_t channel, const struct amqp_error *err,
                        uint32_t failed_method)
{
    size_t start = method_begin(w, channel, channel ? CHANNEL_CLOSE : CONNECTION_CLOSE);
    write_u16(w, err->code);
    write_short_string(w, bytes_of_string(err->text));
    write_u32(w, failed_method);
    method_end(w, start);
}
