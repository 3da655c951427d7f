/* cluster-tests/simulator/system/network.h: TCP between the hosts, and to clients.
 * Bytes arrive late and in pieces, but in order. A path that is cut holds them back. */
#pragma once
#include "cluster-tests/simulator/system/descriptor.h"

/* One direction between two hosts. */
struct path {
    uint32_t cuts;
    uint64_t extra_delay_us;
};

struct network {
    uint64_t max_latency_us;
    size_t window_bytes;
    struct path paths[MAX_HOSTS][MAX_HOSTS];
};

extern struct network network;

/* One end of a connection, and what is on its way to it. */
struct socket {
    struct descriptor descriptor;
    struct host *host; /* nullptr at a client's end. */
    struct socket *peer;
    struct fiber *owner;
    uint16_t dialled_port; /* Until the listener has heard of it. */
    bool closed, broken;
    bool vanished; /* With its host's power, so its peer learns of it only by sending. */

    struct alarm arrival;
    struct writer stream;
    size_t taken, arrived, arriving; /* Offsets in it. */
    bool end_sent, end_arrived, reset_sent;
};

struct port {
    struct descriptor descriptor;
    struct host *host;
    uint16_t number;
    bool refusing;
    struct socket **backlog;
};

void port_open(struct port *port);
void port_refuse(struct port *port);
void port_close(struct port *port);

void socket_connect(struct socket *s, struct host *to, uint16_t port);
/* These three answer as the system calls and libevent do. */
ssize_t socket_send(struct socket *s, struct bytes bytes);
ssize_t socket_receive(struct socket *s, void *to, size_t len);
short socket_poll(const struct socket *s);
void socket_shut(struct socket *s);
void socket_close(struct socket *s);

void network_power_off(const struct host *host);
/* Breaks one of the connections between two hosts. False if there is none. */
bool network_break(const struct host *a, const struct host *b);
