/* broker/net/renewal.h: the certificate in service, which follows its files as they change. */
#pragma once
#include "broker/settings.h"

#include <openssl/types.h>

struct renewal;

/* Stops the node if the files are no good. Writes to the eventfd `wake_fd` to be collected. */
struct renewal *renewal_new(const struct settings *settings, int wake_fd);
void renewal_free(struct renewal *r);
void renewal_tick(struct renewal *r, uint64_t now_ms);
void renewal_collect(struct renewal *r);
/* Has the next tick read the files, whether or not they seem to have changed. */
void renewal_request(struct renewal *r);
/* It keeps the certificate that is in service now. */
SSL *renewal_new_session(const struct renewal *r);
