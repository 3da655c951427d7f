#include "broker/login.h"

#include <openssl/crypto.h>

const char *login_refusal(const struct settings *settings, struct bytes user, struct bytes password,
                          bool loopback)
{
    if (!loopback && bytes_is(user, "guest"))
        return "The user guest may log in from loopback only";
    bool known = bytes_is(user, settings->user) && password.len == strlen(settings->password) &&
                 CRYPTO_memcmp(password.ptr, settings->password, password.len) == 0;
    return known ? NULL : "The user name or the password is wrong";
}
