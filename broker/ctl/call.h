/* broker/ctl/call.h: one HTTP request to one node. It advances while its event base runs.
 * Ownership: a call borrows its URL and its request, and owns its answer. */
#pragma once
#include "broker/ctl/url.h"

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

struct request {
    enum evhttp_cmd_type method;
    const char *path; /* Percent-encoded. */
    const json_t *body;
};

struct call {
    const struct url *url;
    bool is_over;
    int status;          /* 0 if there was no answer in HTTP. */
    json_t *answer;      /* NULL if it was not JSON. */
    const char *problem; /* Why there is no status. */

    struct event_base *base;
    const struct request *request;
    struct evhttp_connection *connection;
    struct addrinfo *addresses, *next_address;
    struct event *dial;
};

struct call *call_new(struct event_base *base, const struct url *url,
                      const struct request *request);
void call_free(struct call *call);
