/* broker/net/clients.h: the sockets of AMQP clients. */
#pragma once
#include "broker/amqp/server.h"
#include "broker/net/loop.h"

struct clients;

struct clients *clients_new(struct loop *loop, const struct settings *settings,
                            struct server *server);
/* Hangs up on those that are left. */
void clients_free(struct clients *clients);
uint32_t clients_count(const struct clients *clients);
void clients_set_accepting(struct clients *clients, bool accepting);
/* Writes what connections have to send, with one system call each. */
void clients_flush(struct clients *clients);
