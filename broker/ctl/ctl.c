#include "broker/ctl/ctl.h"

#include "broker/ctl/commands.h"
#include "broker/ctl/trust.h"
#include "broker/settings_values.h"

enum outcome ctl_open(struct ctl *ctl)
{
    uint64_t timeout_ms;
    enum outcome outcome = options_duration(&ctl->line, OPTION_TIMEOUT, &timeout_ms, &ctl->failure);
    if (outcome == CTL_OK)
        outcome = url_list_parse(options_urls(&ctl->line),
                                 command_takes(ctl->command, OPTION_CONSUME_URL), &ctl->urls,
                                 &ctl->failure);
    if (outcome == CTL_OK)
        outcome = trust_load(&ctl->urls, options_ca_file(&ctl->line), &ctl->failure);
    if (outcome == CTL_OK)
        ctl->client = client_new(&ctl->urls, timeout_ms, &ctl->failure);
    return outcome;
}

void ctl_close(struct ctl *ctl)
{
    client_free(ctl->client);
    url_list_free(&ctl->urls);
}

const char *ctl_vhost(const struct ctl *ctl)
{
    return ctl_has(ctl, OPTION_VHOST) ? ctl->line.options[OPTION_VHOST] : DEFAULT_VHOST;
}

enum outcome ctl_count(struct ctl *ctl, uint64_t fallback, uint64_t *count)
{
    const char *given = ctl->line.options[OPTION_MESSAGES];
    *count = fallback;
    if (given && (settings_parse_count(given, count) || *count == 0))
        return ctl_fail(&ctl->failure, CTL_USAGE, "--count takes a number above 0, not '%s'",
                        given);
    return CTL_OK;
}

static char *fill_in(const struct ctl *ctl, const char *path, const char *const *names)
{
    struct writer filled = {};
    for (const char *gap; (gap = strchr(path, '{')); path = strchr(gap, '}') + 1) {
        write_bytes(&filled, (struct bytes){(const uint8_t *)path, (size_t)(gap - path)});
        if (gap[1] == '/' && !ctl_has(ctl, OPTION_VHOST))
            continue;
        if (gap[1] == '/')
            write_bytes(&filled, (struct bytes){(const uint8_t *)gap + 1, strcspn(gap + 1, "}")});
        char *encoded = evhttp_encode_uri(gap[1] == '}' ? *names++ : ctl_vhost(ctl));
        write_bytes(&filled, bytes_of_string(encoded));
        free(encoded);
    }
    write_bytes(&filled, bytes_of_string(path));
    write_u8(&filled, '\0');
    return (char *)filled.data;
}

/* Like RabbitMQ's, many routes do not say what they have not found. */
static enum outcome name_the_missing(struct ctl *ctl, const char *path, const char *const *names)
{
    const char *first = strstr(path, "{}");
    bool has_second = first && strstr(first + 1, "{}"),
         has_vhost = strstr(path, "{vhost}") != nullptr;
    if (!first)
        return CTL_NOT_FOUND;
    return ctl_fail(&ctl->failure, CTL_NOT_FOUND, "cannot find '%s%s%s'%s%s%s", names[0],
                    has_second ? "' or '" : "", has_second ? names[1] : "",
                    has_vhost ? " in vhost '" : "", has_vhost ? ctl_vhost(ctl) : "",
                    has_vhost ? "'" : "");
}

enum outcome ctl_request(struct ctl *ctl, struct request request, const char *const *names,
                         json_t **answer)
{
    const char *pattern = request.path;
    char *filled = fill_in(ctl, pattern, names);
    json_t *unwanted = nullptr;
    request.path = filled;
    enum outcome outcome = client_request(ctl->client, request, answer ? answer : &unwanted);
    if (outcome == CTL_NOT_FOUND && strcmp(ctl->failure.text, "Not Found") == 0)
        outcome = name_the_missing(ctl, pattern, names);
    json_decref(unwanted);
    free(filled);
    return outcome;
}

enum outcome ctl_send(struct ctl *ctl, enum evhttp_cmd_type method, const char *path,
                      const char *const *names, json_t *body, json_t **answer)
{
    enum outcome outcome =
        ctl_request(ctl, (struct request){method, path, .body = body}, names, answer);
    json_decref(body);
    return outcome;
}
