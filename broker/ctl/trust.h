/* broker/ctl/trust.h: TLS to a node's API, which must prove that it is the host in the URL. */
#pragma once
#include "broker/ctl/url.h"

#include <event2/bufferevent.h>

/* Trusts the authorities in `ca_file`, or with NULL those of the system. Reads them only if a URL
 * is https. */
enum outcome trust_load(struct url_list *urls, const char *ca_file, struct failure *failure);
struct bufferevent *trust_new_stream(struct event_base *base, const struct url *url);
/* Why the handshake failed, or NULL if it did not get that far. */
const char *trust_problem(struct bufferevent *stream);
