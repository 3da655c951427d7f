#include "broker/net/clients.h"

#include "broker/logger.h"
#include "broker/net/certificate.h"
#include "broker/net/handshakes.h"
#include "broker/net/resources.h"
#include "broker/net/tls.h"
#include "proto/method.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <unistd.h>

enum {
    MEASURE_PERIOD_MS = 100,
    WARNING_PERIOD_MS = 10 * 1000,
    /* Beyond the limit on connections, for clients that are being told of it. */
    MAX_SPARE_SOCKETS = 256,
};

struct client {
    struct clients *all;
    struct connection *connection;
    int fd;
    struct tls *tls; /* Or nullptr. */
    struct event *readable, *writable;
    bool cannot_write; /* What it sent before it went may still be in the socket. */
    LIST_ENTRY(client) entry;
};

struct clients {
    struct loop *loop;
    struct server *server;
    struct listener *listener, *tls_listener;
    bool refusing;
    struct writer tls_only; /* What a client is told that speaks plain text to the TLS port. */
    LIST_HEAD(, client) list;
    uint32_t count; /* With those in a TLS handshake. */
    const struct settings *settings;
    struct memory_gauge *memory;
    uint64_t next_measure_ms, next_warning_ms;
};

static void hang_up(struct client *client)
{
    connection_hang_up(client->connection);
    event_free(client->readable);
    event_free(client->writable);
    if (client->tls)
        tls_say_goodbye(client->tls);
    tls_free(client->tls);
    close(client->fd);
    LIST_REMOVE(client, entry);
    client->all->count--;
    free(client);
}

static_assert(TLS_BATCH_BYTES + TLS_RECORD_BYTES < LOOP_SCRATCH_BYTES, "one read takes it all");

static void on_readable(evutil_socket_t fd, short, void *context)
{
    struct client *client = context;
    struct loop *loop = client->all->loop;
    struct tls *tls = client->tls;
    size_t size = MIN(connection_read_size(client->connection), LOOP_SCRATCH_BYTES);
    ssize_t got = tls ? tls_fetch(tls, size) : recv(fd, loop->scratch, size, 0);
    loop_read_clocks(loop);
    bool ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    if (got > 0) {
        size_t len = tls ? tls_read(tls, loop->scratch, LOOP_SCRATCH_BYTES) : (size_t)got;
        connection_receive(client->connection, (struct bytes){loop->scratch, len});
    }
    if (ended || (tls && tls_has_ended(tls)))
        hang_up(client);
}

/* The writing itself waits for the end of the turn, after leases have been checked. */
static void on_writable(evutil_socket_t, short, void *context)
{
    connection_mark_writable(((struct client *)context)->connection);
}

static void flush(struct client *client)
{
    struct connection *connection = client->connection;
    struct bytes output = connection_output(connection);
    if (output.len > 0) {
        ssize_t sent =
            client->tls ? tls_send(client->tls, &(struct iovec){(void *)output.ptr, output.len}, 1)
                        : send(client->fd, output.ptr, output.len, MSG_NOSIGNAL);
        client->cannot_write |= sent < 0 && errno != EAGAIN && errno != EINTR;
        if (sent > 0 || client->cannot_write)
            connection_sent(connection, sent > 0 ? (size_t)sent : output.len);
    }
    bool all_sent = connection_output(connection).len == 0;
    enum connection_end end = connection_end(connection);
    if (end == END_NOW || (client->cannot_write && !connection_wants_input(connection))) {
        hang_up(client);
        return;
    }
    /* Closing with input unread would reset the connection, and with it our last words. */
    if (end == END_AFTER_OUTPUT && all_sent) {
        if (client->tls)
            tls_say_goodbye(client->tls);
        shutdown(client->fd, SHUT_WR);
    }
    loop_watch(client->writable, !all_sent && (!client->tls || tls_is_blocked(client->tls)));
    loop_watch(client->readable, connection_wants_input(connection));
}

/* Tells the server how many connections it may have, and returns how many sockets we may. */
static size_t apply_limits(const struct clients *clients)
{
    size_t files = files_for_clients(), spare = MIN(files / 8, MAX_SPARE_SOCKETS);
    size_t connections = MIN(clients->settings->max_connections, files - spare);
    server_limit_connections(clients->server, connections);
    return connections + spare;
}

static void turn_away(struct clients *clients, const struct accepted *accepted)
{
    close(accepted->fd);
    if (*clients->loop->now_ms < clients->next_warning_ms)
        return;
    clients->next_warning_ms = *clients->loop->now_ms + WARNING_PERIOD_MS;
    log_warn("turning away %s and others: %u clients are all that max-connections and the limit "
             "on open files allow",
             accepted->peer, clients->count);
}

static bool admit(struct clients *clients, const struct accepted *accepted)
{
    if (clients->count >= apply_limits(clients)) {
        turn_away(clients, accepted);
        return false;
    }
    clients->count++;
    return true;
}

static struct client *client_new(struct clients *clients, const struct accepted *accepted)
{
    struct event_base *base = clients->loop->base;
    struct client *client = NEW(struct client);
    client->all = clients;
    client->fd = accepted->fd;
    client->connection =
        connection_new(clients->server, client, accepted->peer, accepted->loopback);
    connection_note_local_address(client->connection, accepted->local);
    client->readable = event_new(base, client->fd, EV_READ | EV_PERSIST, on_readable, client);
    client->writable = event_new(base, client->fd, EV_WRITE | EV_PERSIST, on_writable, client);
    LIST_INSERT_HEAD(&clients->list, client, entry);
    loop_watch(client->readable, true);
    return client;
}

static void on_accept(void *context, const struct accepted *accepted)
{
    if (admit(context, accepted))
        client_new(context, accepted);
}

static void on_handshake(const struct handshake_request *request, bool succeeded)
{
    struct clients *clients = request->context;
    if (!succeeded || clients->refusing) {
        SSL_free(request->ssl);
        close(request->socket.fd);
        clients->count--;
        return;
    }
    struct client *client = client_new(clients, &request->socket);
    client->tls = tls_new(clients->loop->tls_buffers, request->ssl, client->fd);
    char user[CERTIFICATE_USER_SIZE];
    certificate_name_user(request->ssl, clients->settings->tls_login_from, user);
    connection_note_tls(client->connection, SSL_get_version(request->ssl),
                        SSL_get_cipher_name(request->ssl), bytes_of_string(user));
}

static void on_accept_tls(void *context, const struct accepted *accepted)
{
    struct clients *clients = context;
    if (admit(clients, accepted))
        handshakes_begin(
            clients->loop->handshakes,
            &(struct handshake_request){.socket = *accepted,
                                        .asks_for_certificate = true,
                                        .plain_reply = writer_bytes(&clients->tls_only),
                                        .done = on_handshake,
                                        .context = clients});
}

static void listen_for_tls(struct clients *clients)
{
    struct amqp_error err;
    amqp_error_set(&err, AMQP_NOT_ALLOWED, "this port speaks TLS; connect with amqps://");
    method_write_close(&clients->tls_only, 0, &err, 0);
    clients->tls_listener = listener_new(clients->loop, &clients->settings->amqps_listen,
                                         "amqps-listen", on_accept_tls, clients);
}

struct clients *clients_new(struct loop *loop, const struct settings *settings,
                            struct server *server)
{
    struct clients *clients = NEW(struct clients);
    clients->loop = loop;
    clients->server = server;
    clients->settings = settings;
    clients->memory = memory_gauge_new(settings->max_memory_bytes);
    clients->listener =
        listener_new(loop, &settings->amqp_listen, "amqp-listen", on_accept, clients);
    if (settings->amqps_listen.port)
        listen_for_tls(clients);
    return clients;
}

uint32_t clients_count(const struct clients *clients)
{
    return clients->count;
}

void clients_set_accepting(struct clients *clients, bool accepting)
{
    clients->refusing = !accepting;
    listener_set_accepting(clients->listener, accepting);
    if (clients->tls_listener)
        listener_set_accepting(clients->tls_listener, accepting);
}

void clients_free(struct clients *clients)
{
    listener_free(clients->listener);
    listener_free(clients->tls_listener);
    writer_free(&clients->tls_only);
    while (!LIST_EMPTY(&clients->list))
        hang_up(LIST_FIRST(&clients->list));
    memory_gauge_free(clients->memory);
    free(clients);
}

void clients_flush(struct clients *clients)
{
    uint64_t now_ms = *clients->loop->now_ms;
    if (now_ms >= clients->next_measure_ms) {
        clients->next_measure_ms = now_ms + MEASURE_PERIOD_MS;
        server_note_memory(clients->server, memory_gauge_read(clients->memory, now_ms),
                           memory_gauge_limit(clients->memory));
    }
    for (struct client *client; (client = server_next_changed(clients->server));)
        flush(client);
}
