/* broker/ctl/call.h: one HTTP request to one node. It advances while its event base runs.
 * Ownership: a call borrows its URL and its request, and owns its answer. */
#pragma once
#include "broker/ctl/url.h"
#include "proto/bytes.h"

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

struct request {
    enum evhttp_cmd_type method;
    const char *path; /* Percent-encoded. */
    const json_t *body;
    struct bytes raw_body; /* In place of that. JSON too, unless it is binary. */
    bool is_binary;
    bool is_slow; /* Its answer may take minutes. */
    bool is_once; /* It must not be carried out twice, so it is never sent again. */
};

struct call {
    const struct url *url;
    bool is_over;
    int status;     /* 0 if there was no answer in HTTP. */
    json_t *answer; /* JSON's null if empty; a string of the bytes if binary; else nullptr if not
                       JSON. */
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
