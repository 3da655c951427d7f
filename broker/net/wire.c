#include "broker/net/wire.h"

#include "proto/containers.h"
#include "proto/protobuf.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    MAX_COPIED_BYTES = 4 * KIB,
    MAX_PIECES = 256, /* Per write. */
    /* Small, so that little of a large frame is read before it has a buffer of its own. */
    READ_BYTES = 32 * KIB,
    MAX_BYTES_PER_TURN = 2 * MIB,
};

static void finish_frame(struct wire *wire)
{
    struct buffer *frame = wire->frame;
    size_t envelope_size = load_be32(wire->sizes);
    wire->frame = nullptr;
    wire->sizes_len = wire->frame_len = 0;
    Pb__Envelope *envelope = protobuf_unpack_foreign(&pb__envelope__descriptor,
                                                     (struct bytes){frame->data, envelope_size});
    if (envelope)
        wire->received(
            wire, envelope,
            (struct span){frame, bytes_from(span_of_buffer(frame).bytes, envelope_size)});
    wire->broken |= !envelope;
    protobuf_free(envelope);
    buffer_unref(frame);
}

static size_t fill(uint8_t *to, size_t room, struct bytes *input)
{
    size_t len = MIN(room, input->len);
    bytes_store(to, bytes_slice(*input, 0, len));
    *input = bytes_from(*input, len);
    return len;
}

/* Each frame gets a buffer of its own size, since queues keep messages where they arrived. */
static void take_bytes(struct wire *wire, struct bytes input)
{
    const struct tls *came_through = wire->tls;
    while (!wire->broken) {
        /* Plain text must not pass for the start of what is encrypted. */
        if (wire->tls != came_through) {
            wire->broken = input.len > 0;
            return;
        }
        if (!wire->frame) {
            wire->sizes_len +=
                fill(wire->sizes + wire->sizes_len, sizeof wire->sizes - wire->sizes_len, &input);
            if (wire->sizes_len < sizeof wire->sizes)
                return;
            size_t size = (size_t)load_be32(wire->sizes) + load_be32(wire->sizes + 4);
            if ((wire->broken = size > wire->max_frame_bytes))
                return;
            wire->frame = spares_new_buffer(&wire->loop->spares, size);
        }
        wire->frame_len +=
            fill(wire->frame->data + wire->frame_len, wire->frame->len - wire->frame_len, &input);
        if (wire->frame_len < wire->frame->len)
            return;
        finish_frame(wire);
    }
}

static size_t frame_lacks(const struct wire *wire)
{
    return wire->frame ? wire->frame->len - wire->frame_len : 0;
}

/* This and the next return how much they read if the socket may hold more, else 0; or -1. */
static ssize_t read_plain(struct wire *wire)
{
    size_t lacking = frame_lacks(wire);
    struct iovec pieces[] = {{lacking ? wire->frame->data + wire->frame_len : nullptr, lacking},
                             {wire->loop->scratch, READ_BYTES}};
    ssize_t got = readv(wire->fd, pieces, ARRAY_LEN(pieces));
    if (got <= 0)
        return got == 0 || (errno != EAGAIN && errno != EINTR) ? -1 : 0;
    size_t direct = MIN((size_t)got, lacking);
    wire->heard = true;
    wire->frame_len += direct;
    take_bytes(wire, (struct bytes){wire->loop->scratch, (size_t)got - direct});
    return (size_t)got < lacking + READ_BYTES ? 0 : got;
}

static ssize_t read_encrypted(struct wire *wire)
{
    ssize_t got = tls_fetch(wire->tls, TLS_BATCH_BYTES);
    if (got <= 0)
        return got == 0 || (errno != EAGAIN && errno != EINTR) ? -1 : 0;
    wire->heard = true;
    /* OpenSSL has to copy what it decrypts anyway, so it goes straight to its place. */
    for (bool filled = true; filled && !wire->broken;) {
        uint8_t *to =
            wire->frame ? wire->frame->data + wire->frame_len : wire->sizes + wire->sizes_len;
        size_t room = wire->frame ? frame_lacks(wire) : sizeof wire->sizes - wire->sizes_len;
        size_t len = tls_read(wire->tls, to, room);
        *(wire->frame ? &wire->frame_len : &wire->sizes_len) += len;
        filled = len == room;
        take_bytes(wire, (struct bytes){wire->loop->scratch, 0});
    }
    return tls_has_ended(wire->tls) ? -1 : got < TLS_BATCH_BYTES ? 0 : got;
}

static void on_readable(evutil_socket_t, short, void *context)
{
    struct wire *wire = context;
    loop_read_clocks(wire->loop);
    for (size_t total = 0; total < MAX_BYTES_PER_TURN && !wire->broken;) {
        ssize_t got = wire->tls ? read_encrypted(wire) : read_plain(wire);
        wire->broken |= got < 0;
        if (got <= 0)
            return;
        total += (size_t)got;
    }
}

static void on_writable(evutil_socket_t, short, void *context)
{
    ((struct wire *)context)->blocked = false;
}

void wire_open(struct wire *wire, struct loop *loop, int fd)
{
    wire->loop = loop;
    wire->fd = fd;
    wire->readable = event_new(loop->base, fd, EV_READ | EV_PERSIST, on_readable, wire);
    wire->writable = event_new(loop->base, fd, EV_WRITE, on_writable, wire);
    loop_watch(wire->readable, true);
}

void wire_encrypt(struct wire *wire, SSL *ssl)
{
    wire_flush(wire);
    wire->broken |= wire->queued_bytes > 0; /* A new socket has room for a hello. */
    wire->tls = tls_new(wire->loop->tls_buffers, ssl, wire->fd);
}

void wire_close(struct wire *wire)
{
    tls_free(wire->tls);
    event_free(wire->readable);
    event_free(wire->writable);
    close(wire->fd);
    buffer_unref(wire->frame);
    ARRAY_FOREACH (piece, wire->queue)
        buffer_unref(piece->buffer);
    arrfree(wire->queue);
    writer_free(&wire->tail);
}

static void seal_tail(struct wire *wire)
{
    if (wire->tail.len > 0)
        arrput(wire->queue, span_of_writer(&wire->tail));
}

void wire_send(struct wire *wire, const Pb__Envelope *envelope, const struct span *payload,
               size_t payload_count)
{
    size_t envelope_size = pb__envelope__get_packed_size(envelope), payload_size = 0;
    for (size_t i = 0; i < payload_count; i++)
        payload_size += payload[i].bytes.len;
    INVARIANT(payload_size <= UINT32_MAX);
    uint8_t *to = writer_extend(&wire->tail, sizeof wire->sizes + envelope_size);
    to = store_be32(store_be32(to, (uint32_t)envelope_size), (uint32_t)payload_size);
    pb__envelope__pack(envelope, to);
    for (size_t i = 0; i < payload_count; i++) {
        if (payload[i].bytes.len <= MAX_COPIED_BYTES || !payload[i].buffer) {
            write_bytes(&wire->tail, payload[i].bytes);
        } else {
            seal_tail(wire);
            arrput(wire->queue, span_ref(payload[i]));
        }
    }
    wire->queued_bytes += sizeof wire->sizes + envelope_size + payload_size;
}

static void drop_sent(struct wire *wire, size_t sent)
{
    size_t whole = 0;
    wire->queued_bytes -= sent;
    for (; whole < arrlenu(wire->queue) && sent >= wire->queue[whole].bytes.len; whole++) {
        sent -= wire->queue[whole].bytes.len;
        buffer_unref(wire->queue[whole].buffer);
    }
    if (sent > 0)
        wire->queue[whole].bytes = bytes_from(wire->queue[whole].bytes, sent);
    if (whole > 0)
        arrdeln(wire->queue, 0, whole);
}

void wire_flush(struct wire *wire)
{
    while ((wire->queued_bytes > 0 || (wire->tls && tls_is_blocked(wire->tls))) && !wire->blocked &&
           !wire->broken) {
        seal_tail(wire);
        struct iovec pieces[MAX_PIECES];
        size_t count = MIN(arrlenu(wire->queue), MAX_PIECES), offered = 0;
        for (size_t i = 0; i < count; i++) {
            pieces[i] = (struct iovec){(void *)wire->queue[i].bytes.ptr, wire->queue[i].bytes.len};
            offered += pieces[i].iov_len;
        }
        struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
        ssize_t sent = wire->tls ? tls_send(wire->tls, pieces, count)
                                 : sendmsg(wire->fd, &message, MSG_NOSIGNAL);
        wire->broken = sent < 0 && errno != EAGAIN && errno != EINTR;
        drop_sent(wire, (size_t)MAX(sent, 0));
        wire->blocked = wire->tls ? tls_is_blocked(wire->tls) : sent != (ssize_t)offered;
        loop_watch(wire->writable, wire->blocked);
        if (sent != (ssize_t)offered)
            return; /* Or else TLS waits for an answer to its handshake. */
    }
}
