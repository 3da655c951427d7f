/* broker/admin/callers.h: the connections of HTTP clients, and what they may hold of the node's
 * descriptors and memory.
 *
 * libevent hands over a request only when its body has come. So a caller that sends more than a
 * small body is paused, and a trial request with the same method, path and login goes ahead. */
#pragma once
#include "broker/admin/request.h"
#include "broker/net/loop.h"

struct callers;

struct callers *callers_new(struct admin *admin, struct loop *loop);
/* Every request must have ended. */
void callers_free(struct callers *all);
void callers_listen(struct callers *all, const struct address *address, const char *what,
                    bool has_tls);
void callers_tick(struct callers *all);

/* The trial has passed. Lets the body in, or has the trial wait for memory, or answers it. */
void caller_take_body(struct request *trial);
/* Sends the caller the trial's answer, and then hangs up. */
void caller_turn_down(struct request *trial, int status);
void callers_end_request(struct callers *all, const struct request *r);

/* admin.c */
struct request *admin_take(struct admin *admin, struct evhttp_request *http);
/* Makes a trial of a request whose `http` has only headers. */
void admin_try(struct request *r, enum evhttp_cmd_type method, const char *target);
