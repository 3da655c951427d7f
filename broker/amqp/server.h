/* broker/amqp/server.h: AMQP 0-9-1 connections, as bytes in and bytes out. No I/O.
 * Ownership: a connection frees itself some time after connection_hang_up. */
#pragma once
#include "broker/cluster/cluster.h"

struct server;
struct connection;

struct server *server_new(struct context *ctx, struct cluster *cluster);
/* Every connection must have been hung up. */
void server_free(struct server *s);
/* Between cluster_apply and cluster_flush: sends confirms, grants credit, and goes on with
 * whatever was waiting. */
void server_advance(struct server *s);
/* A few times a second: heartbeats and timeouts. */
void server_tick(struct server *s);
/* Until these are first called there is no limit. */
void server_note_memory(struct server *s, uint64_t used_bytes, uint64_t max_bytes);
void server_limit_connections(struct server *s, size_t max);
/* Closes every connection with 320. `reason` is one word. */
void server_close_all(struct server *s, const char *reason);

/* The socket of the next connection whose output, or wish for input, has changed; or nullptr. */
void *server_next_changed(struct server *s);

/* `socket` is the caller's, for server_next_changed. `peer` is for logs. */
struct connection *connection_new(struct server *s, void *socket, const char *peer, bool loopback);
void connection_note_local_address(struct connection *c, const char *address);
/* Before any input. The first two are constants; `user` is who a certificate names, or empty. */
void connection_note_tls(struct connection *c, const char *protocol, const char *cipher,
                         struct bytes user);
/* Takes all of it. */
void connection_receive(struct connection *c, struct bytes input);
/* False while the socket should be left unread. */
bool connection_wants_input(const struct connection *c);
/* The most to read at once. */
size_t connection_read_size(const struct connection *c);
struct bytes connection_output(const struct connection *c);
/* The socket has room again. */
void connection_mark_writable(struct connection *c);
void connection_sent(struct connection *c, size_t len);

enum connection_end {
    END_NOT_YET,
    END_AFTER_OUTPUT, /* Send what is left, and let the client close. */
    END_NOW,
};

enum connection_end connection_end(const struct connection *c);
/* The socket is gone. What has been received is still carried out. */
void connection_hang_up(struct connection *c);
