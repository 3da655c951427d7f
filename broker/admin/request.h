/* broker/admin/request.h: one HTTP request, and the handlers of the routes.
 *
 * A handler that cannot answer yet returns without replying, and is called again each turn. */
#pragma once
#include "broker/admin/admin.h"
#include "broker/cluster/report.h"

#include <event2/http.h>
#include <jansson.h>

enum { MAX_PARAMETERS = 2 };

/* Those that libevent has no name for. */
enum {
    HTTP_ACCEPTED = 202,
    HTTP_UNAUTHORIZED = 401,
    HTTP_CONFLICT = 409,
    HTTP_GONE = 410,
    HTTP_UNSUPPORTED_TYPE = 415,
};

struct request;
typedef void handler_fn(struct request *r);

struct request {
    struct context *ctx;
    struct cluster *cluster;
    struct evhttp_request *http; /* NULL once it is answered. */
    handler_fn *handler;
    struct bytes parameters[MAX_PARAMETERS]; /* From the path, decoded, and followed by a NUL. */
    json_t *body;                            /* An object, or NULL. */
    uint64_t deadline_ms;

    /* The handler's, from one call to the next. */
    void *state;
    void (*free_state)(void *state);
    TAILQ_ENTRY(request) entry;
};

/* reply.c. Each of these answers the request. */
/* Takes over the body. */
void reply_json(struct request *r, int status, json_t *body);
/* The JSON is in the request's output buffer already. */
void reply_written(struct request *r, int status);
void reply_error(struct request *r, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Only once the request has waited for too long. */
void reply_if_overdue(struct request *r, const char *reason);
/* Appends to the request's output buffer, and takes over the value. */
void reply_append(struct request *r, json_t *value);

/* json.c. Bytes that are not UTF-8 become U+FFFD. */
json_t *json_of_bytes(struct bytes text);
/* null for NULL. */
json_t *json_of_text(const char *text);
/* Of an stb_ds array. */
json_t *json_of_names(const char **names);
json_t *json_of_table(struct bytes table);

/* overview.c */
handler_fn get_cluster, get_members, get_shards;
/* membership.c */
handler_fn post_member, delete_member, put_drain, delete_drain, post_rebalance, get_recovery,
    post_recovery;
/* queues.c */
handler_fn get_queues, get_queue;
