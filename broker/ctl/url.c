#include "broker/ctl/url.h"

#include "broker/base64.h"
#include "broker/ctl/text.h"
#include "broker/settings_values.h"

#include <event2/http.h>
#include <openssl/ssl.h>

static const struct scheme {
    const char *name;
    uint16_t port;
    bool is_tls, is_amqp;
} SCHEMES[] = {
    {"http", 15672, false, false},
    {"https", 15671, true, false},
    {"amqp", 5672, false, true},
    {"amqps", 5671, true, true},
};

static const char MALFORMED[] = "expected the form http://HOST:PORT, with any punctuation in a "
                                "login before the host percent-encoded";

static char *login_part(const char *in_url, const char *variable, const char *fallback)
{
    const char *in_environment = getenv(variable);
    if (in_url)
        return evhttp_uridecode(in_url, false, nullptr);
    return text_format("%s", in_environment && *in_environment ? in_environment : fallback);
}

static void set_login(struct url *url, const char *userinfo, const char *default_password)
{
    char *copy = userinfo ? text_format("%s", userinfo) : nullptr, *rest = copy;
    url->user = login_part(strsep(&rest, ":"), "TERCET_USER", "guest");
    url->password = login_part(rest, "TERCET_PASSWORD", default_password);
    char *login = text_format("%s:%s", url->user, url->password);
    json_t *encoded = json_of_base64(bytes_of_string(login));
    url->authorization = text_format("Basic %s", json_string_value(encoded));
    json_decref(encoded);
    free(login);
    free(copy);
}

static const struct scheme *scheme_of(const struct evhttp_uri *uri)
{
    for (const struct scheme *scheme = SCHEMES; scheme < SCHEMES + ARRAY_LEN(SCHEMES); scheme++)
        if (strcasecmp(evhttp_uri_get_scheme(uri), scheme->name) == 0)
            return scheme;
    return nullptr;
}

static const char *check(const struct evhttp_uri *uri, bool allows_amqp)
{
    if (!uri || !evhttp_uri_get_scheme(uri))
        return MALFORMED;
    const struct scheme *scheme = scheme_of(uri);
    if (!scheme && allows_amqp)
        return "expected amqp://, amqps:// or http://";
    if (!scheme || (scheme->is_amqp && !allows_amqp))
        return "only http:// and https:// are spoken; the API is at a node's http-listen address";
    /* A password with an unescaped / ? or # would otherwise be shown as the port. */
    const char *host = evhttp_uri_get_host(uri);
    if (!host || !*host || evhttp_uri_get_port(uri) == 0 || evhttp_uri_get_query(uri) ||
        evhttp_uri_get_fragment(uri) || strchr(evhttp_uri_get_path(uri), '@'))
        return MALFORMED;
    return nullptr;
}

static void fill(struct url *url, const struct evhttp_uri *uri, const char *default_password)
{
    const char *host = evhttp_uri_get_host(uri), *path = evhttp_uri_get_path(uri);
    int brackets = host[0] == '[', port = evhttp_uri_get_port(uri), path_len = (int)strlen(path);
    while (path_len > 0 && path[path_len - 1] == '/')
        path_len--;
    url->host = text_format("%.*s", (int)strlen(host) - 2 * brackets, host + brackets);
    const struct scheme *scheme = scheme_of(uri);
    url->is_tls = scheme->is_tls;
    url->is_amqp = scheme->is_amqp;
    url->port = port >= 0 ? (uint16_t)port : scheme->port;
    url->authority = text_format("%s:%u", host, url->port);
    url->prefix = text_format("%.*s", path_len, path);
    set_login(url, evhttp_uri_get_userinfo(uri), default_password);
}

/* Returns nullptr, or what is wrong. */
static const char *append(struct url_list *list, const char *text, bool allows_amqp,
                          const char *default_password)
{
    /* A login with no scheme before it is more likely the tail of a password with a comma. */
    bool is_bare_address = !strstr(text, "://") && !strchr(text, '@');
    char *whole = text_format("%s%s", is_bare_address ? "http://" : "", text);
    struct evhttp_uri *uri = evhttp_uri_parse(whole);
    const char *problem =
        !is_bare_address && !strstr(text, "://") ? MALFORMED : check(uri, allows_amqp);
    if (!problem) {
        list->items = must_realloc(list->items, (list->count + 1) * sizeof *list->items);
        fill(&list->items[list->count++], uri, default_password);
    }
    if (uri)
        evhttp_uri_free(uri);
    free(whole);
    return problem;
}

enum outcome url_list_parse(const char *text, bool allows_amqp, struct url_list *out,
                            struct failure *failure)
{
    *out = (struct url_list){};
    char password[KIB] = "guest";
    const char *path = getenv("TERCET_PASSWORD_FILE");
    const char *problem =
        path && *path ? settings_read_secret(path, password, sizeof password) : nullptr;
    if (problem)
        return ctl_fail(failure, CTL_USAGE, "bad TERCET_PASSWORD_FILE: %s", problem);
    char *copy = text_format("%s", text), *rest = copy;
    while (rest && !problem) {
        const char *item = strsep(&rest, ", \t\r\n");
        if (*item)
            problem = append(out, item, allows_amqp, password);
    }
    free(copy);
    /* The URL itself is not repeated: there is no telling where the password is in a bad one. */
    if (problem)
        return ctl_fail(failure, CTL_USAGE, "URL number %zu is wrong (%s)", out->count + 1,
                        problem);
    return out->count ? CTL_OK : ctl_fail(failure, CTL_USAGE, "the list of URLs is empty");
}

void url_list_free(struct url_list *list)
{
    for (struct url *url = list->items; list->count > 0; list->count--, url++) {
        free(url->host);
        free(url->authority);
        free(url->prefix);
        free(url->user);
        free(url->password);
        free(url->authorization);
    }
    free(list->items);
    SSL_CTX_free(list->trust);
    *list = (struct url_list){};
}
