/* broker/net/loop.h: the event loop, its clocks, and sockets' addresses. */
#pragma once
#include "broker/settings.h"
#include "proto/spares.h"

#include <event2/event.h>
#include <sys/socket.h>

enum { LOOP_SCRATCH_BYTES = 512 * KIB };

struct loop {
    struct event_base *base;
    uint64_t *now_ms, *wall_ms; /* The node's. */
    uint8_t *scratch;           /* For one read at a time. */
    struct spares spares;
    struct tls_buffers *tls_buffers;
    struct handshakes *handshakes; /* The node's. nullptr unless it has a certificate. */
    struct event *timer;
    uint64_t timer_ms; /* When it fires; UINT64_MAX if it is not set. */
};

struct loop *loop_new(uint64_t *now_ms, uint64_t *wall_ms);
void loop_free(struct loop *loop);
/* Callbacks call this first, as they may run after a long wait. */
void loop_read_clocks(struct loop *loop);
/* Runs the callbacks of one round of events, waiting until `deadline_ms` at most. */
void loop_wait(struct loop *loop, uint64_t deadline_ms);
/* Adds or deletes a persistent event, if it is not so already. */
void loop_watch(struct event *event, bool wanted);

struct socket_address {
    struct sockaddr_storage storage;
    socklen_t len;
};

static inline bool socket_address_equal(const struct socket_address *a,
                                        const struct socket_address *b)
{
    return a->len == b->len && memcmp(&a->storage, &b->storage, a->len) == 0;
}

/* Picks address number `choice`, counting round, of the `count` that a name has. May block unless
 * it is `numeric_only`. Returns nullptr, or why it failed. */
const char *address_resolve(const struct address *address, bool numeric_only, uint32_t choice,
                            struct socket_address *out, uint32_t *count);
bool address_is_loopback(const struct sockaddr *address);

enum { ADDRESS_TEXT_SIZE = 64 };

struct accepted {
    int fd; /* Non-blocking, with Nagle's algorithm off. */
    char peer[ADDRESS_TEXT_SIZE], local[ADDRESS_TEXT_SIZE];
    bool loopback;
};

struct accepted socket_describe(int fd); /* For one that a library has accepted. */

struct listener;

/* Stops the node if it cannot listen. `what` names the setting, for that message. */
struct listener *listener_new(struct loop *loop, const struct address *address, const char *what,
                              void (*on_accept)(void *context, const struct accepted *accepted),
                              void *context);
void listener_free(struct listener *listener);
/* While it does not, calls are refused and the port stays ours. */
void listener_set_accepting(struct listener *listener, bool accepting);
/* For a library that does its own accepting. */
struct evconnlistener *socket_listen(struct loop *loop, const struct address *address,
                                     const char *what);
/* The address of our end, or false. */
bool socket_local_host(int fd, char *host, size_t size);
/* Writes a name that only the two ends of this very connection share, if it is on loopback. A proxy
 * or a tunnel joins two connections, which have different names. */
void socket_name_path(int fd, bool we_dialled, struct writer *name);
/* A socket whose connect is under way, or -1. */
int socket_dial(const struct socket_address *address);
