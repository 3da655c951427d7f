/* broker/ctl/url.h: where a node's HTTP API or AMQP port is, and how to log in there. */
#pragma once
#include "broker/ctl/outcome.h"

#include <openssl/types.h>

#define URL_DEFAULT "http://127.0.0.1:15672"

struct url {
    char *host; /* Without brackets. */
    uint16_t port;
    bool is_tls, is_amqp;
    SSL_CTX *trust;  /* The list's. */
    char *authority; /* host:port. Safe to show. */
    char *prefix;    /* What a proxy puts before /api. For AMQP, a slash and the vhost. */
    char *user;      /* Safe to show. */
    char *password;
    char *authorization; /* The value of that header. */
};

struct url_list {
    struct url *items;
    size_t count;
    SSL_CTX *trust; /* See trust.h. */
};

/* Reads URLs separated by commas. A login that one lacks comes from TERCET_USER and
 * TERCET_PASSWORD or TERCET_PASSWORD_FILE, or is guest. `out` must be freed even after a failure.
 */
enum outcome url_list_parse(const char *text, bool allows_amqp, struct url_list *out,
                            struct failure *failure);
void url_list_free(struct url_list *list);
