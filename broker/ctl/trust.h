/* broker/ctl/trust.h: TLS to a node, which must prove that it is the host in the URL. */
#pragma once
#include "broker/ctl/url.h"

#include <event2/bufferevent.h>

/* Trusts the authorities in `ca_file`, or with nullptr those of the system. Reads them only if a
 * URL needs TLS. */
enum outcome trust_load(struct url_list *urls, const char *ca_file, struct failure *failure);
SSL *trust_new_session(const struct url *url);
/* What is wrong with the node's certificate, or nullptr. */
const char *trust_verdict(const SSL *ssl);

struct bufferevent *trust_new_stream(struct event_base *base, const struct url *url);
/* Why the handshake failed, or nullptr if it did not get that far. */
const char *trust_problem(struct bufferevent *stream);
