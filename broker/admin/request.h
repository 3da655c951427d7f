/* broker/admin/request.h: routes, and the HTTP requests that their handlers answer.
 *
 * A handler runs once the caller is known to be allowed. One that cannot answer yet returns without
 * replying, and `r->handler` is called again each turn. */
#pragma once
#include "broker/admin/admin.h"
#include "broker/catalog/rights.h"
#include "broker/cluster/report.h"
#include "broker/login.h"
#include "broker/store/worker.h"

#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <jansson.h>

enum { MAX_PARAMETERS = 4, SMALL_BODY_BYTES = 64 * KIB, PATIENCE_MS = 6000 };

/* Those that libevent has no name for. */
enum {
    HTTP_CREATED = 201,
    HTTP_ACCEPTED = 202,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_CONFLICT = 409,
    HTTP_GONE = 410,
    HTTP_PRECONDITION_FAILED = 412,
    HTTP_UNSUPPORTED_TYPE = 415,
};

struct request;
typedef void handler_fn(struct request *r);

/* The tag that a user needs. Any of the four counts as `management`, and `administrator` as all. */
enum access {
    ACCESS_ADMINISTRATOR,
    ACCESS_MONITORING,
    ACCESS_POLICYMAKER,
    ACCESS_MANAGEMENT,
    ACCESS_PUBLIC, /* No login. */
};

/* What the node must have before the handler is first called. */
enum route_needs {
    NEEDS_CATALOG, /* A copy with every change that any node has answered. */
    NEEDS_MEMBERSHIP,
    NEEDS_NOTHING,
};

struct route {
    enum evhttp_cmd_type method;
    /* `*` stands for one segment. So does `{vhost}`, which must exist; and but for administrators,
     * and monitors on their routes, the user must have permissions in it. */
    const char *path;
    handler_fn *handler;
    enum access access;
    enum route_needs needs;
    size_t max_body_bytes; /* 0 stands for SMALL_BODY_BYTES. */
    bool carries_message;  /* Its limit follows max-message-size, and its strings may hold NULs. */
    bool public_on_loopback;
    bool monitors_see_all; /* Monitors need no permission in a vhost here. */
    bool raw_body;         /* The handler reads the input buffer itself. */
};

struct request {
    struct context *ctx;
    struct cluster *cluster;
    struct server *server;
    struct loop *loop;
    struct admin *admin;
    struct evhttp_request *http; /* nullptr once it is answered. */
    const struct route *route;
    handler_fn *handler;
    /* From the path, in order, decoded, and ended by a NUL. `vhost` is one of them, or null. */
    struct bytes parameters[MAX_PARAMETERS], vhost;
    struct evkeyvalq query;
    json_t *body;      /* Of a PUT or POST: an object. */
    struct bytes user; /* Owned. */
    struct login *login;
    char source[64]; /* The client's host. */
    bool loopback;
    uint64_t deadline_ms;

    /* The handler's, from one call to the next. */
    void *state;
    void (*free_state)(void *state);

    struct listing *listing;
    struct submission *submission;
    struct survey *survey;
    struct agent *agent;
    bool is_streaming;
    uint64_t read_ms;         /* When the client last kept up with the answer. */
    size_t reserved;          /* See admin_reserve. */
    struct caller *trial_for; /* See callers.h. */
    bool is_trial;
    struct job job;
    handler_fn *work; /* While this is set, the worker has the request. */
    TAILQ_ENTRY(request) entry;
};

/* admin.c */
/* "" if there is none. */
const char *request_header(const struct request *r, const char *name);
/* nullptr if there is none. */
const char *request_query(const struct request *r, const char *name);
bool request_query_is_true(const struct request *r, const char *name);
/* Sets r->state, and frees the one before. */
void *request_keep(struct request *r, void *state, void (*free_state)(void *state));
json_t *request_keep_json(struct request *r, json_t *state);
/* False once the requests have had their share of this turn; the next then follows at once. Long
 * work asks between small steps. */
bool request_has_time(struct request *r);
/* Gives a handler that has made progress as long again to make more. */
void request_renew_patience(struct request *r);
/* Makes `step` the handler, and calls it. */
void request_proceed(struct request *r, handler_fn *step);
/* Runs `work` and then proceeds to `then`. If it is on more than a few `bytes` it runs on a thread,
 * so it may touch only the request's body, input buffer and state. */
void request_work(struct request *r, size_t bytes, handler_fn *work, handler_fn *then);
/* Changes someone's part, `held`, of the memory that large requests share. False if others have
 * too much of it. A request's own is r->reserved, and is given back at its end. */
bool admin_reserve(struct admin *admin, size_t *held, size_t bytes);
/* That, for a request which is to wait otherwise, and is answered if it waits too long. */
bool request_reserve(struct request *r, size_t *held, size_t bytes);
/* Someone is waiting for that memory. */
bool admin_is_crowded(const struct admin *admin);
struct surveyor *admin_surveyor(const struct admin *admin);

/* body.c */
/* Parses the body, and proceeds to the route's handler. */
void body_take(struct request *r);
size_t request_max_body_bytes(const struct request *r);
handler_fn reply_too_large;
/* These leave `out` alone if the field is missing or null, and refuse with 406. Like RabbitMQ they
 * take flags and numbers as strings too. */
enum status field_as_flag(const json_t *object, const char *name, bool *out,
                          struct amqp_error *err);
enum status field_as_name(const json_t *object, const char *name, struct bytes *out,
                          struct amqp_error *err);
enum status field_as_number(const json_t *object, const char *name, int64_t max, int64_t *out,
                            struct amqp_error *err);
enum status field_as_table(const json_t *object, const char *name, struct writer *out,
                           struct amqp_error *err);

/* routes.c */
/* Sets the route, the parameters and the query, or answers. */
bool route_find(struct request *r, enum evhttp_cmd_type method, const struct evhttp_uri *uri);

/* access.c */
/* Sets r->user. False if it has answered, or while the password is being checked. */
bool access_log_in(struct request *r);
/* Whether the route, and the vhost in its path, are open to the user. Answers if not. */
bool access_check(struct request *r);
bool request_has_tag(const struct request *r, enum access tag);
/* Whether lists are to show the user what is in this vhost. */
bool request_sees_vhost(const struct request *r, struct bytes vhost);
/* The user's rights in r->vhost, for this turn only. Answers if there are none. */
bool request_rights(struct request *r, struct rights *out);

/* submission.c */
/* Has the catalog carry out a command, which is copied. Once every node routes by the result,
 * `then` becomes the handler; a refusal is answered here. */
void request_submit(struct request *r, Pb__Command *command, handler_fn *then);
/* Afterwards: whether the command changed anything. */
bool request_has_changed(const struct request *r);
void submission_free(struct submission *s);

/* reply.c. These answer the request. */
/* Takes over the body, and keeps the `columns` that the query asks for. */
void reply_json(struct request *r, int status, json_t *body);
[[gnu::format(printf, 3, 4)]]
void reply_error(struct request *r, int status, const char *format, ...);
/* With the status that RabbitMQ gives for the code. */
void reply_refusal(struct request *r, const struct amqp_error *err);
/* Only once the request has waited for too long. */
void reply_if_overdue(struct request *r, const char *reason);
/* 201, 204, and after request_submit 201 if it changed anything and else 204. */
handler_fn reply_created, reply_no_content, reply_created_if_changed;
handler_fn reply_not_found;
/* Ends an answer that has been appended. It is JSON unless a Content-Type has been set. */
void reply_written(struct request *r, int status);

/* These build an answer piece by piece. */
/* Takes over the value. */
void reply_append(struct request *r, json_t *value);
void reply_append_text(struct request *r, struct bytes text);
/* Ask before each piece of a long answer, and return if false: the turn's time is up, or the client
 * has yet to read. It sends what has gathered, so the status is 200 from then on, and an error can
 * only cut the answer short. If the client has gone, it ends the request. */
bool reply_has_room(struct request *r);

/* json.c. Bytes that are not UTF-8 become U+FFFD. */
json_t *json_of_bytes(struct bytes text);
json_t *json_of_pb(ProtobufCBinaryData text);
/* null for nullptr. */
json_t *json_of_text(const char *text);
/* Of an stb_ds array. */
json_t *json_of_names(const char **names);
json_t *json_of_table(struct bytes table);
/* Appends the fields of an object. Refuses with 406. */
enum status table_of_json(json_t *object, struct writer *out, struct amqp_error *err);

/* Empty unless it is a string. */
static inline struct bytes bytes_of_json(const json_t *text)
{
    return (struct bytes){(const uint8_t *)json_string_value(text), json_string_length(text)};
}
