/* broker/admin/admin.h: the HTTP admin API. Any member answers for the whole cluster. */
#pragma once
#include "broker/amqp/server.h"

struct admin;

struct admin *admin_new(struct loop *loop, struct context *ctx, struct cluster *cluster,
                        struct server *server, int wake_fd);
/* Hangs up on whoever still waits. */
void admin_free(struct admin *admin);
/* Between cluster_apply and cluster_flush: goes on with the requests that are waiting. */
void admin_advance(struct admin *admin);
void admin_tick(struct admin *admin);
