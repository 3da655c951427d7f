/* Who sent a request, and whether they may. */
#include "broker/admin/request.h"
#include "broker/login.h"
#include "broker/net/loop.h"

#include <openssl/evp.h>

enum status access_log_in(struct request *r, const char **refusal)
{
    static const char SCHEME[] = "Basic ";
    const char *header = request_header(r, "Authorization");
    *refusal = "Log in with HTTP basic authentication";
    if (strncasecmp(header, SCHEME, strlen(SCHEME)) != 0)
        return ST_REFUSED;
    const char *encoded = header + strlen(SCHEME);
    /* The padding comes out as NULs, which end the text. */
    char *decoded = must_calloc(strlen(encoded) + 1, 1);
    EVP_DecodeBlock((unsigned char *)decoded, (const unsigned char *)encoded, (int)strlen(encoded));
    char *password = decoded, *user = strsep(&password, ":");
    *refusal = login_refusal(r->ctx->settings, bytes_of_string(user),
                             bytes_of_string(password ? password : ""), r->loopback);
    if (!*refusal)
        r->user = bytes_copy(bytes_of_string(user));
    free(decoded);
    return *refusal ? ST_REFUSED : ST_OK;
}

bool request_has_tag(const struct request *r, enum access tag)
{
    return tag == ACCESS_PUBLIC || r->user.ptr;
}

bool request_sees_vhost(const struct request *r, struct bytes vhost)
{
    return r->user.ptr && catalog_vhost(cluster_catalog(r->cluster), vhost);
}

bool access_check(struct request *r)
{
    if (!request_has_tag(r, r->route->access))
        reply_error(r, HTTP_UNAUTHORIZED, "Not management user");
    else if (r->vhost.ptr && !request_sees_vhost(r, r->vhost))
        reply_error(r, HTTP_NOTFOUND, "no vhost '%.*s'; the vhost / is written %%2F",
                    BYTES_FORMAT(r->vhost));
    return r->http != NULL;
}
