/* Who sent a request, and whether they may. */
#include "broker/admin/request.h"
#include "broker/base64.h"

static const struct {
    unsigned tag;
    const char *refusal;
} NEEDED[] = {
    [ACCESS_ADMINISTRATOR] = {TAG_ADMINISTRATOR, "Not administrator user"},
    [ACCESS_MONITORING] = {TAG_MONITORING, "Not monitor user"},
    [ACCESS_POLICYMAKER] = {TAG_POLICYMAKER, "Not policymaker user"},
    [ACCESS_MANAGEMENT] = {TAG_MANAGEMENT, "Not management user"},
};

static enum status check_basic(struct request *r, const char *encoded,
                               struct login_refusal *refusal)
{
    struct writer decoded = {};
    base64_decode(bytes_of_string(encoded), &decoded);
    write_u8(&decoded, '\0');
    char *password = (char *)decoded.data, *user = strsep(&password, ":");
    struct credentials credentials = {bytes_of_string(user),
                                      bytes_of_string(password ? password : ""),
                                      bytes_of_string(r->source), .loopback = r->loopback};
    enum status status = login_check(r->ctx->logins, &r->login, &credentials, refusal);
    if (status == ST_OK)
        r->user = bytes_copy(credentials.user);
    writer_free(&decoded);
    return status;
}

static bool is_public(const struct request *r)
{
    return r->route->access == ACCESS_PUBLIC || (r->route->public_on_loopback && r->loopback);
}

bool access_log_in(struct request *r)
{
    static const char SCHEME[] = "Basic ";
    if (r->user.ptr || is_public(r))
        return true;
    const char *header = request_header(r, "Authorization");
    struct login_refusal refusal = {.reason = "Log in with HTTP basic authentication"};
    enum status status = ST_REFUSED;
    if (strncasecmp(header, SCHEME, strlen(SCHEME)) == 0) {
        if (catalog_roster(cluster_catalog(r->cluster))->version == 0) {
            reply_if_overdue(r, "this node has yet to get the users from its cluster");
            return false;
        }
        status = check_basic(r, header + strlen(SCHEME), &refusal);
    }
    if (status == ST_REFUSED)
        reply_error(r, refusal.is_temporary ? HTTP_SERVUNAVAIL : HTTP_UNAUTHORIZED, "%s",
                    refusal.reason);
    else if (status == ST_AGAIN)
        reply_if_overdue(r, "the password is still waiting to be checked; try again");
    return status == ST_OK;
}

bool request_has_tag(const struct request *r, enum access tag)
{
    return tag == ACCESS_PUBLIC || (login_tags(r->ctx->logins, r->user) & NEEDED[tag].tag);
}

bool request_sees_vhost(const struct request *r, struct bytes vhost)
{
    bool is_for_monitors = r->route->access == ACCESS_MONITORING || r->route->monitors_see_all;
    return request_has_tag(r, is_for_monitors ? ACCESS_MONITORING : ACCESS_ADMINISTRATOR) ||
           catalog_rule(
               cluster_catalog(r->cluster),
               (struct rule_key){PB__DEFINITION__KIND_PERMISSION, r->user, .vhost = vhost});
}

static void reply_no_vhost(struct request *r)
{
    reply_error(r, HTTP_NOTFOUND, "no vhost '%.*s'; the vhost / is written %%2F",
                BYTES_FORMAT(r->vhost));
}

bool access_check(struct request *r)
{
    if (!is_public(r) && !request_has_tag(r, r->route->access))
        reply_error(r, HTTP_UNAUTHORIZED, "%s", NEEDED[r->route->access].refusal);
    else if (r->vhost.ptr && !catalog_vhost(cluster_catalog(r->cluster), r->vhost))
        reply_no_vhost(r);
    else if (r->vhost.ptr && !request_sees_vhost(r, r->vhost))
        reply_error(r, HTTP_UNAUTHORIZED, "User not authorised to access virtual host");
    return r->http != nullptr;
}

bool request_rights(struct request *r, struct rights *out)
{
    const struct catalog *catalog = cluster_catalog(r->cluster);
    struct user *user = catalog_user(catalog, r->user);
    struct vhost *vhost = catalog_vhost(catalog, r->vhost);
    struct amqp_error err;
    if (!vhost)
        reply_no_vhost(r);
    else if (!user || rights_open(catalog, user, vhost, out, &err) != ST_OK)
        reply_error(r, HTTP_UNAUTHORIZED, "access to vhost '%.*s' refused for user '%.*s'",
                    BYTES_FORMAT(r->vhost), BYTES_FORMAT(r->user));
    return r->http != nullptr;
}
