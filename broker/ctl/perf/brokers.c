#include "broker/ctl/perf/brokers.h"

#include "broker/ctl/fields.h"
#include "broker/ctl/text.h"
#include "broker/ctl/trust.h"

#include <netdb.h>

/* The members as URLs, with the login that the API took. */
static enum outcome ask_for_members(struct ctl *ctl, struct url_list *out)
{
    for (size_t i = 0; i < ctl->urls.count; i++)
        if (ctl->urls.items[i].is_tls)
            return ctl_fail(&ctl->failure, CTL_USAGE,
                            "the API names only plain AMQP ports, which would show the password; "
                            "give amqps:// or amqp:// addresses in --url");
    json_t *cluster;
    enum outcome outcome = ctl_get(ctl, "/api/cluster", nullptr, &cluster);
    if (outcome == CTL_NOT_FOUND)
        return ctl_fail(&ctl->failure, CTL_USAGE,
                        "that API is not Tercet's; give amqp:// addresses in --url");
    if (outcome != CTL_OK)
        return outcome;
    char *user = evhttp_encode_uri(ctl->urls.items->user);
    char *password = evhttp_encode_uri(ctl->urls.items->password);
    struct writer list = {};
    JSON_FOREACH (member, json_object_get(cluster, "members")) {
        char *url = text_format("amqp://%s:%s@%s,", user, password, field_text(member, "amqp"));
        if (*field_text(member, "amqp"))
            write_bytes(&list, bytes_of_string(url));
        free(url);
    }
    write_u8(&list, '\0');
    outcome = url_list_parse((const char *)list.data, true, out, &ctl->failure);
    writer_free(&list);
    free(password);
    free(user);
    json_decref(cluster);
    return outcome;
}

static enum outcome describe(struct ctl *ctl, const struct url *url, struct broker *out)
{
    if (!url->is_amqp)
        return ctl_fail(&ctl->failure, CTL_USAGE, "expected amqp:// or amqps:// before %s",
                        url->authority);
    out->url = url;
    out->vhost = *url->prefix && !ctl_has(ctl, OPTION_VHOST)
                     ? evhttp_uridecode(url->prefix + 1, false, nullptr)
                     : text_format("%s", ctl_vhost(ctl));
    if (strlen(out->vhost) > UINT8_MAX)
        return ctl_fail(&ctl->failure, CTL_USAGE, "the name of a vhost has at most 255 bytes");
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", url->port);
    if (getaddrinfo(url->host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                    &out->addresses))
        out->addresses = nullptr;
    return CTL_OK;
}

enum outcome brokers_find(struct ctl *ctl, enum option_id option, struct brokers *out)
{
    *out = (struct brokers){};
    bool is_own = option != OPTION_URL && ctl_has(ctl, option), has_amqp = is_own;
    for (size_t i = 0; i < ctl->urls.count; i++)
        has_amqp |= ctl->urls.items[i].is_amqp;
    const char *text = is_own ? ctl->line.options[option] : options_urls(&ctl->line);
    enum outcome outcome = has_amqp ? url_list_parse(text, true, &out->urls, &ctl->failure)
                                    : ask_for_members(ctl, &out->urls);
    if (outcome == CTL_OK)
        outcome = trust_load(&out->urls, options_ca_file(&ctl->line), &ctl->failure);
    out->items = must_calloc(out->urls.count, sizeof *out->items);
    for (; outcome == CTL_OK && out->count < out->urls.count; out->count++)
        outcome = describe(ctl, &out->urls.items[out->count], &out->items[out->count]);
    return outcome;
}

void brokers_free(struct brokers *brokers)
{
    for (size_t i = 0; i < brokers->count; i++) {
        free(brokers->items[i].vhost);
        if (brokers->items[i].addresses)
            freeaddrinfo(brokers->items[i].addresses);
    }
    free(brokers->items);
    url_list_free(&brokers->urls);
}
