/* Listening, accepting and dialling. */
#include "broker/logger.h"
#include "broker/net/loop.h"
#include "proto/containers.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

enum { BACKLOG = 4096, ACCEPT_PAUSE_S = 1 };

struct listener {
    struct loop *loop;
    struct evconnlistener *socket;
    struct event *pause;
    bool refusing;
    void (*on_accept)(void *context, const struct accepted *accepted);
    void *context;
};

const char *address_resolve(const struct address *address, bool numeric_only, uint32_t choice,
                            struct socket_address *out, uint32_t *count)
{
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo *found,
        hints = {.ai_flags = numeric_only ? AI_NUMERICHOST : 0, .ai_socktype = SOCK_STREAM};
    int failure = getaddrinfo(address->host, port, &hints, &found);
    if (failure)
        return gai_strerror(failure);

    /* Of a name with both kinds of address, every node and most clients then pick the same. */
    int family = found->ai_family;
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        family = each->ai_family == AF_INET ? AF_INET : family;
    struct socket_address *choices = nullptr;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        struct socket_address next = {.len = each->ai_addrlen};
        memcpy(&next.storage, each->ai_addr, each->ai_addrlen);
        if (each->ai_family == family &&
            (!choices || !socket_address_equal(&next, &arrlast(choices))))
            arrput(choices, next);
    }
    INVARIANT(choices != nullptr);
    *count = (uint32_t)arrlenu(choices);
    *out = choices[choice % *count];
    arrfree(choices);
    freeaddrinfo(found);
    return nullptr;
}

static void disable_nagle(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

bool address_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(ip) ||
           (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

static void format_address(const struct sockaddr *address, socklen_t len,
                           char text[ADDRESS_TEXT_SIZE])
{
    char host[INET6_ADDRSTRLEN] = "", port[8] = "";
    getnameinfo(address, len, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, ADDRESS_TEXT_SIZE, "%s:%s", host, port);
}

static struct accepted describe(int fd, const struct sockaddr *address, socklen_t len)
{
    struct accepted accepted = {.fd = fd, .loopback = address_is_loopback(address)};
    struct socket_address local = {.len = sizeof local.storage};
    getsockname(fd, (struct sockaddr *)&local.storage, &local.len);
    format_address(address, len, accepted.peer);
    format_address((struct sockaddr *)&local.storage, local.len, accepted.local);
    return accepted;
}

struct accepted socket_describe(int fd)
{
    struct socket_address peer = {.len = sizeof peer.storage};
    getpeername(fd, (struct sockaddr *)&peer.storage, &peer.len);
    return describe(fd, (struct sockaddr *)&peer.storage, peer.len);
}

static void on_connection(struct evconnlistener *, evutil_socket_t fd, struct sockaddr *address,
                          int len, void *context)
{
    struct listener *listener = context;
    struct accepted accepted = describe(fd, address, (socklen_t)len);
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

static void on_pause_over(evutil_socket_t, short, void *context)
{
    evconnlistener_enable(((struct listener *)context)->socket);
}

struct evconnlistener *socket_listen(struct loop *loop, const struct address *address,
                                     const char *what)
{
    struct socket_address resolved = {};
    struct evconnlistener *socket = nullptr;
    const char *problem = address_resolve(address, false, 0, &resolved, &(uint32_t){});
    if (!problem)
        socket = evconnlistener_new_bind(
            loop->base, nullptr, nullptr,
            LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, BACKLOG,
            (const struct sockaddr *)&resolved.storage, (int)resolved.len);
    if (!socket)
        log_fatal("cannot listen on %s:%u (%s): %s", address->host, address->port, what,
                  problem ? problem : strerror(errno));
    return socket;
}

struct listener *listener_new(struct loop *loop, const struct address *address, const char *what,
                              void (*on_accept)(void *context, const struct accepted *accepted),
                              void *context)
{
    struct listener *listener = NEW(struct listener);
    *listener = (struct listener){.loop = loop, .on_accept = on_accept, .context = context};
    listener->socket = socket_listen(loop, address, what);
    evconnlistener_set_cb(listener->socket, on_connection, listener);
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

void listener_set_accepting(struct listener *listener, bool accepting)
{
    int fd = evconnlistener_get_fd(listener->socket);
    if (accepting && listener->refusing && listen(fd, BACKLOG) == 0) {
        listener->refusing = false;
        evconnlistener_enable(listener->socket);
    } else if (!accepting && !listener->refusing) {
        listener->refusing = true;
        evtimer_del(listener->pause);
        evconnlistener_disable(listener->socket);
        shutdown(fd, SHUT_RD);
    }
}

bool socket_local_host(int fd, char *host, size_t size)
{
    struct socket_address local = {.len = sizeof local.storage};
    struct sockaddr *address = (struct sockaddr *)&local.storage;
    return getsockname(fd, address, &local.len) == 0 &&
           getnameinfo(address, local.len, host, (socklen_t)size, nullptr, 0, NI_NUMERICHOST) == 0;
}

void socket_name_path(int fd, bool we_dialled, struct writer *name)
{
    /* Other machines and other network namespaces have the same loopback addresses. */
    struct {
        struct sockaddr_in6 dialer, acceptor;
        char boot[40], namespace[40];
    } path = {};
    struct sockaddr *ours = (struct sockaddr *)(we_dialled ? &path.dialer : &path.acceptor);
    struct sockaddr *theirs = (struct sockaddr *)(we_dialled ? &path.acceptor : &path.dialer);
    if (getsockname(fd, ours, &(socklen_t){sizeof path.dialer}) != 0 ||
        getpeername(fd, theirs, &(socklen_t){sizeof path.dialer}) != 0 ||
        !address_is_loopback(ours) || !address_is_loopback(theirs))
        return;
    int boot_fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (boot_fd < 0)
        return;
    if (read(boot_fd, path.boot, sizeof path.boot) > 0 &&
        readlink("/proc/self/ns/net", path.namespace, sizeof path.namespace) > 0)
        write_bytes(name, (struct bytes){(const uint8_t *)&path, sizeof path});
    close(boot_fd);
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
