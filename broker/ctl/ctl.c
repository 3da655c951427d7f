#include "broker/ctl/ctl.h"

#include "broker/ctl/trust.h"
#include "proto/bytes.h"

enum outcome ctl_open(struct ctl *ctl)
{
    uint64_t timeout_ms;
    enum outcome outcome = options_timeout(&ctl->line, &timeout_ms, &ctl->failure);
    if (outcome == CTL_OK)
        outcome = url_list_parse(options_urls(&ctl->line), &ctl->urls, &ctl->failure);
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

static char *fill_in(const char *path, const char *const *names)
{
    struct writer filled = {0};
    for (const char *gap; (gap = strstr(path, "{}")); path = gap + strlen("{}")) {
        char *encoded = evhttp_encode_uri(*names++);
        write_bytes(&filled, (struct bytes){(const uint8_t *)path, (size_t)(gap - path)});
        write_bytes(&filled, bytes_of_string(encoded));
        free(encoded);
    }
    write_bytes(&filled, bytes_of_string(path));
    write_u8(&filled, '\0');
    return (char *)filled.data;
}

enum outcome ctl_send(struct ctl *ctl, enum evhttp_cmd_type method, const char *path,
                      const char *const *names, json_t *body, json_t **answer)
{
    char *filled = fill_in(path, names);
    enum outcome outcome =
        client_request(ctl->client, (struct request){method, filled, body}, answer);
    free(filled);
    json_decref(body);
    return outcome;
}
