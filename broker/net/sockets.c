/* Listening, accepting and dialling. */
#include "broker/logger.h"
#include "broker/net/loop.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/listener.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum { BACKLOG = 4096, ACCEPT_PAUSE_S = 1 };

struct listener {
    struct loop *loop;
    struct evconnlistener *socket;
    struct event *pause;
    void (*on_accept)(void *context, const struct accepted *accepted);
    void *context;
};

const char *address_resolve(const struct address *address, struct socket_address *out)
{
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo *found;
    int failure =
        getaddrinfo(address->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return gai_strerror(failure);
    /* Of a name with both kinds of address, every node and most clients then pick the same. */
    const struct addrinfo *chosen = found;
    while (chosen && chosen->ai_family != AF_INET)
        chosen = chosen->ai_next;
    chosen = chosen ? chosen : found;
    out->len = chosen->ai_addrlen;
    memcpy(&out->storage, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    return NULL;
}

static void disable_nagle(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(ip) ||
           (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

static void on_connection(struct evconnlistener *socket, evutil_socket_t fd,
                          struct sockaddr *address, int len, void *context)
{
    (void)socket;
    struct listener *listener = context;
    struct accepted accepted = {.fd = fd, .loopback = is_loopback(address)};
    char host[INET6_ADDRSTRLEN] = "", port[8] = "";
    getnameinfo(address, (socklen_t)len, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(accepted.peer, sizeof accepted.peer, "%s:%s", host, port);
    disable_nagle(fd);
    loop_read_clocks(listener->loop);
    listener->on_accept(listener->context, &accepted);
}

/* Out of descriptors, say. The socket stays readable, so trying again at once would spin. */
static void on_accept_error(struct evconnlistener *socket, void *context)
{
    const struct listener *listener = context;
    log_warn("cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(socket);
    evtimer_add(listener->pause, &(struct timeval){.tv_sec = ACCEPT_PAUSE_S});
}

static void on_pause_over(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    evconnlistener_enable(((struct listener *)context)->socket);
}

struct listener *listener_new(struct loop *loop, const struct address *address, const char *what,
                              void (*on_accept)(void *context, const struct accepted *accepted),
                              void *context)
{
    struct listener *listener = NEW(struct listener);
    *listener = (struct listener){.loop = loop, .on_accept = on_accept, .context = context};
    struct socket_address resolved = {0};
    const char *problem = address_resolve(address, &resolved);
    if (!problem)
        listener->socket = evconnlistener_new_bind(
            loop->base, on_connection, listener,
            LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, BACKLOG,
            (const struct sockaddr *)&resolved.storage, (int)resolved.len);
    if (!listener->socket)
        log_fatal("cannot listen on %s:%u (%s): %s", address->host, address->port, what,
                  problem ? problem : strerror(errno));
    evconnlistener_set_error_cb(listener->socket, on_accept_error);
    listener->pause = evtimer_new(loop->base, on_pause_over, listener);
    return listener;
}

void listener_free(struct listener *listener)
{
    if (!listener)
        return;
    event_free(listener->pause);
    evconnlistener_free(listener->socket);
    free(listener);
}

int socket_dial(const struct socket_address *address)
{
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    disable_nagle(fd);
    if (connect(fd, (const struct sockaddr *)&address->storage, address->len) == 0 ||
        errno == EINPROGRESS)
        return fd;
    close(fd);
    return -1;
}
