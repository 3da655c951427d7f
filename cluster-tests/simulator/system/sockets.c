/* Sockets, names and libevent's listeners, as nodes call them. All addresses are on loopback,
 * where nothing is encrypted. */
#include "broker/net/loop.h"
#include "cluster-tests/simulator/system/network.h"
#include "cluster-tests/simulator/system/replace.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SUBNET = 127 << 24, CLIENTS_ADDRESS = SUBNET + 255, EPHEMERAL_PORT = 40000 };

static struct sockaddr_in address_of(const struct host *host, uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr = {htonl(host ? SUBNET + host->address : CLIENTS_ADDRESS)}};
}

struct lookup {
    struct addrinfo info;
    struct sockaddr_in address;
};

REPLACE(getaddrinfo, int, const char *name, const char *port, const struct addrinfo *hints,
        struct addrinfo **out)
{
    struct sockaddr_in address = address_of(nullptr, (uint16_t)strtoul(port, nullptr, 10));
    bool found = inet_pton(AF_INET, name, &address.sin_addr) == 1;
    for (const struct host *host = hosts; host < hosts + MAX_HOSTS; host++) {
        if (strcmp(name, host->name) == 0 && !(hints->ai_flags & AI_NUMERICHOST)) {
            address.sin_addr = address_of(host, 0).sin_addr;
            found = true;
        }
    }
    if (!found)
        return EAI_NONAME;
    struct lookup *lookup = NEW(struct lookup);
    *lookup = (struct lookup){{.ai_family = AF_INET,
                               .ai_addrlen = sizeof address,
                               .ai_addr = (struct sockaddr *)&lookup->address},
                              address};
    *out = &lookup->info;
    return 0;
}

REPLACE(freeaddrinfo, void, struct addrinfo *info)
{
    free(info);
}

static short poll_socket(struct descriptor *d)
{
    return socket_poll((struct socket *)d);
}

static void close_socket(struct descriptor *d)
{
    socket_close((struct socket *)d);
}

static const struct descriptor_ops SOCKET_OPS = {.poll = poll_socket, .close = close_socket};

static struct socket *socket_at(int fd)
{
    return (struct socket *)descriptor_get(fd, &SOCKET_OPS);
}

REPLACE(socket, int, int, int, int)
{
    struct socket *s = NEW(struct socket);
    *s = (struct socket){{&SOCKET_OPS}, .host = process_self()->host};
    return descriptor_add(&s->descriptor);
}

REPLACE(setsockopt, int, int, int, int, const void *, socklen_t)
{
    return 0;
}

REPLACE(connect, int, int fd, __CONST_SOCKADDR_ARG to, socklen_t)
{
    struct sockaddr_in address;
    memcpy(&address, *(const void **)&to, sizeof address);
    for (struct host *host = hosts; host < hosts + MAX_HOSTS; host++) {
        if (address_of(host, 0).sin_addr.s_addr == address.sin_addr.s_addr) {
            socket_connect(socket_at(fd), host, ntohs(address.sin_port));
            return fail_with(EINPROGRESS);
        }
    }
    return fail_with(ENETUNREACH);
}

REPLACE(getsockname, int, int, __SOCKADDR_ARG to, socklen_t *len)
{
    struct sockaddr_in address = address_of(process_self()->host, EPHEMERAL_PORT);
    memcpy(*(void **)&to, &address, *len = sizeof address);
    return 0;
}

REPLACE(recv, ssize_t, int fd, void *to, size_t len, int)
{
    return socket_receive(socket_at(fd), to, len);
}

REPLACE(readv, ssize_t, int fd, const struct iovec *pieces, int count)
{
    ssize_t total = 0;
    for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
        ssize_t got = piece->iov_len ? recv(fd, piece->iov_base, piece->iov_len, 0) : 0;
        if (got < 0)
            return total ? total : got;
        total += got;
    }
    return total;
}

REPLACE(sendmsg, ssize_t, int fd, const struct msghdr *message, int)
{
    ssize_t total = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++) {
        const struct iovec *piece = &message->msg_iov[i];
        ssize_t sent = socket_send(socket_at(fd), (struct bytes){piece->iov_base, piece->iov_len});
        if (sent < 0)
            return total ? total : sent;
        total += sent;
    }
    process_reach(AT_SEND);
    return total;
}

REPLACE(send, ssize_t, int fd, const void *from, size_t len, int flags)
{
    struct iovec piece = {(void *)from, len};
    return sendmsg(fd, &(struct msghdr){.msg_iov = &piece, .msg_iovlen = 1}, flags);
}

struct evconnlistener {
    struct port port;
    int fd;
    struct event *readable;
    evconnlistener_cb callback;
    void *context;
};

static short poll_port(struct descriptor *d)
{
    return arrlen(((struct port *)d)->backlog) > 0 ? EV_READ : 0;
}

static void close_port(struct descriptor *d)
{
    port_close((struct port *)d);
}

static const struct descriptor_ops PORT_OPS = {.poll = poll_port, .close = close_port};

REPLACE(listen, int, int fd, int)
{
    ((struct port *)descriptor_get(fd, &PORT_OPS))->refusing = false;
    return 0;
}

/* So peers go without TLS, whose random bytes no seed would repeat. */
REPLACE(socket_name_path, void, int, bool, struct writer *name)
{
    write_u8(name, 1);
}

REPLACE(shutdown, int, int fd, int how)
{
    if (how == SHUT_RD)
        port_refuse((struct port *)descriptor_get(fd, &PORT_OPS));
    else
        socket_shut(socket_at(fd));
    return 0;
}

static void accept_one(evutil_socket_t, short, void *context)
{
    struct evconnlistener *listener = context;
    if (!poll_port(&listener->port.descriptor))
        return;
    struct socket *s = listener->port.backlog[0];
    arrdel(listener->port.backlog, 0);
    s->descriptor.ops = &SOCKET_OPS;
    struct sockaddr_in from = address_of(s->peer->host, EPHEMERAL_PORT);
    listener->callback(listener, descriptor_add(&s->descriptor), (struct sockaddr *)&from,
                       sizeof from, listener->context);
}

struct evconnlistener *evconnlistener_new_bind(struct event_base *base, evconnlistener_cb callback,
                                               void *context, unsigned, int,
                                               const struct sockaddr *address, int)
{
    uint16_t number = ntohs(((const struct sockaddr_in *)address)->sin_port);
    struct evconnlistener *listener = NEW(struct evconnlistener);
    listener->port = (struct port){{&PORT_OPS}, process_self()->host, .number = number};
    listener->fd = descriptor_add(&listener->port.descriptor);
    listener->readable = event_new(base, listener->fd, EV_READ | EV_PERSIST, accept_one, listener);
    listener->callback = callback;
    listener->context = context;
    port_open(&listener->port);
    evconnlistener_enable(listener);
    return listener;
}

void evconnlistener_free(struct evconnlistener *listener)
{
    event_free(listener->readable);
    close(listener->fd);
    free(listener);
}

void evconnlistener_set_cb(struct evconnlistener *listener, evconnlistener_cb callback,
                           void *context)
{
    listener->callback = callback;
    listener->context = context;
}

evutil_socket_t evconnlistener_get_fd(struct evconnlistener *listener)
{
    return listener->fd;
}

int evconnlistener_enable(struct evconnlistener *listener)
{
    return event_add(listener->readable, nullptr);
}

int evconnlistener_disable(struct evconnlistener *listener)
{
    return event_del(listener->readable);
}

void evconnlistener_set_error_cb(struct evconnlistener *, evconnlistener_errorcb)
{
}
