/* broker/net/certificate.h: the node's certificate, and who a client's certificate says it is. */
#pragma once
#include "broker/settings.h"

#include <openssl/types.h>

enum { CERTIFICATE_TEXT_SIZE = 1024, CERTIFICATE_USER_SIZE = 256 };

struct certificate {
    SSL_CTX *context;                 /* nullptr if the files are no good. */
    bool is_current;                  /* Neither expired nor for the future. */
    char text[CERTIFICATE_TEXT_SIZE]; /* Its subject and dates; or which file is wrong, and how. */
};

/* These two read tls-cert, tls-key and tls-client-ca, on any thread. */
struct certificate certificate_load(const struct settings *settings);
/* Changes when any of the files does. */
uint64_t certificate_stamp(const struct settings *settings);

/* Leaves `user` empty if the client showed no certificate, or one with no such name. */
void certificate_name_user(const SSL *ssl, enum login_from from, char user[CERTIFICATE_USER_SIZE]);
