/* broker/ctl/perf/brokers.h: the AMQP addresses that a kind of client goes round. */
#pragma once
#include "broker/ctl/ctl.h"

struct broker {
    const struct url *url;
    char *vhost;
    struct addrinfo *addresses; /* nullptr if its name did not resolve. */
};

struct brokers {
    struct url_list urls;
    struct broker *items; /* One for each URL. */
    size_t count;
};

/* Those in `option`, or without it those in --url. If that names the HTTP API, it asks there for
 * the members. `out` must be freed even after a failure. */
enum outcome brokers_find(struct ctl *ctl, enum option_id option, struct brokers *out);
void brokers_free(struct brokers *brokers);
