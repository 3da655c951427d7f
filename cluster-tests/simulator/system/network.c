#include "cluster-tests/simulator/system/network.h"

#include "cluster-tests/simulator/report.h"

#include <errno.h>
#include <event2/event.h>

enum { MIN_LATENCY_US = 20, BYTES_PER_US = 200, MAX_RETRANSMIT_US = 400 * MS };

struct network network;
static struct socket **sockets; /* Those that are not closed. */
static struct port **ports;

static struct path path_between(const struct socket *from, const struct socket *to)
{
    return from->host && to->host ? network.paths[from->host->index][to->host->index]
                                  : (struct path){};
}

void port_open(struct port *port)
{
    arrput(ports, port);
}

void port_refuse(struct port *port)
{
    port->refusing = true;
    ARRAY_FOREACH (waiting, port->backlog)
        socket_close(*waiting);
    arrfree(port->backlog);
}

void port_close(struct port *port)
{
    for (ptrdiff_t i = arrlen(ports) - 1; i >= 0; i--)
        if (ports[i] == port)
            arrdel(ports, i);
    port_refuse(port);
}

static void dispatch(struct socket *to)
{
    if (alarm_is_set(&to->arrival))
        return;
    size_t unsent = to->stream.len - to->arrived;
    size_t len = unsent > 1 && one_in(8) ? 1 + random_below(unsent) : unsent;
    to->arriving = len;
    alarm_set(&to->arrival, now_us() + random_scale(MIN_LATENCY_US, network.max_latency_us) +
                                len / BYTES_PER_US + path_between(to->peer, to).extra_delay_us);
}

static void send_reset(struct socket *to)
{
    to->reset_sent = true;
    dispatch(to);
}

static void answer_call(struct socket *s)
{
    uint16_t number = s->dialled_port;
    s->dialled_port = 0;
    ARRAY_FOREACH (port, ports) {
        if ((*port)->host == s->host && (*port)->number == number && !(*port)->refusing) {
            arrput((*port)->backlog, s);
            arrput(sockets, s);
            s->owner = s->host->process->loop;
            return;
        }
    }
    s->closed = true;
    send_reset(s->peer);
}

static bool can_reach(const struct socket *to)
{
    if (path_between(to->peer, to).cuts || (to->dialled_port && path_between(to, to->peer).cuts))
        return false;
    /* A client's heartbeats would tell it, so it need not wait for the power to return. */
    return !to->host || !to->peer->host || to->host->powered;
}

static void arrive(struct alarm *alarm)
{
    struct socket *s = CONTAINER_OF(alarm, struct socket, arrival);
    if (!can_reach(s)) {
        if (!s->peer->vanished && !(s->peer->closed && (s->closed || s->dialled_port)))
            alarm_set(alarm, now_us() + random_scale(20 * MS, MAX_RETRANSMIT_US));
        return;
    }
    if (s->dialled_port)
        answer_call(s);
    if (s->closed) {
        if (s->stream.len > 0 && !s->peer->closed)
            send_reset(s->peer);
        return;
    }
    s->arrived += s->arriving;
    s->arriving = 0;
    s->broken |= s->reset_sent;
    if (s->arrived < s->stream.len && !s->broken && !s->peer->vanished)
        dispatch(s);
    s->end_arrived = s->end_sent && s->arrived == s->stream.len;
    fiber_wake(s->owner);
}

void socket_connect(struct socket *s, struct host *to, uint16_t port)
{
    s->peer = NEW(struct socket);
    *s->peer = (struct socket){.host = to, .peer = s, .dialled_port = port};
    s->arrival.ring = s->peer->arrival.ring = arrive;
    s->owner = fiber_self();
    arrput(sockets, s);
    dispatch(s->peer);
}

static size_t room(const struct socket *s)
{
    return network.window_bytes - (s->peer->stream.len - s->peer->taken);
}

short socket_poll(const struct socket *s)
{
    return (short)((s->broken || s->end_arrived || s->taken < s->arrived ? EV_READ : 0) |
                   (s->broken || room(s) > 0 ? EV_WRITE : 0));
}

ssize_t socket_send(struct socket *s, struct bytes bytes)
{
    if (s->broken || s->peer->end_sent)
        return fail_with(EPIPE);
    if (room(s) == 0)
        return fail_with(EAGAIN);
    bytes.len = MIN(bytes.len, room(s));
    trace_bytes(bytes);
    write_bytes(&s->peer->stream, bytes);
    dispatch(s->peer);
    return (ssize_t)bytes.len;
}

ssize_t socket_receive(struct socket *s, void *to, size_t len)
{
    if (s->taken == s->arrived)
        return s->broken ? fail_with(ECONNRESET) : s->end_arrived ? 0 : fail_with(EAGAIN);
    if (room(s->peer) == 0)
        fiber_wake(s->peer->owner);
    len = MIN(len, s->arrived - s->taken);
    memcpy(to, s->stream.data + s->taken, len);
    s->taken += len;
    if (2 * s->taken >= s->stream.len) {
        s->stream.len -= s->taken;
        memmove(s->stream.data, s->stream.data + s->taken, s->stream.len);
        s->arrived -= s->taken;
        s->taken = 0;
    }
    return (ssize_t)len;
}

void socket_shut(struct socket *s)
{
    s->peer->end_sent = true;
    dispatch(s->peer);
}

void socket_close(struct socket *s)
{
    if (s->closed)
        return;
    s->closed = true;
    for (ptrdiff_t i = arrlen(sockets) - 1; i >= 0; i--)
        if (sockets[i] == s)
            arrdel(sockets, i);
    bool has_unread = s->taken < s->stream.len;
    writer_free(&s->stream);
    s->taken = s->arrived = s->arriving = 0;
    if (!s->peer || (s->vanished && s->peer->host))
        return;
    if (has_unread || s->vanished)
        send_reset(s->peer);
    else
        socket_shut(s);
}

void network_power_off(const struct host *host)
{
    ARRAY_FOREACH (each, sockets) {
        struct socket *s = *each;
        s->vanished |= s->host == host;
    }
}

bool network_break(const struct host *a, const struct host *b)
{
    struct socket *chosen = nullptr;
    uint64_t candidates = 0;
    ARRAY_FOREACH (s, sockets)
        if ((*s)->host == a && (*s)->peer->host == b && !(*s)->broken && one_in(++candidates))
            chosen = *s;
    if (!chosen)
        return false;
    /* The other end may hear of it at once, or only when it next sends. */
    chosen->broken = true;
    chosen->vanished = one_in(2);
    fiber_wake(chosen->owner);
    return true;
}
