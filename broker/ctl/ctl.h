/* broker/ctl/ctl.h: one run of tercetctl, as its commands see it. */
#pragma once
#include "broker/ctl/client.h"
#include "broker/ctl/options.h"

#define DEFAULT_VHOST "/"

struct ctl {
    struct command_line line;
    const struct command *command;
    const char *const *operands; /* The words after the command's name, and then nullptr. */
    struct url_list urls;
    struct client *client;
    struct failure failure;
};

static inline bool ctl_has(const struct ctl *ctl, enum option_id option)
{
    return ctl->line.options[option] != nullptr;
}

/* Makes the client. It sends nothing yet. */
enum outcome ctl_open(struct ctl *ctl);
void ctl_close(struct ctl *ctl);

/* --vhost, or the default one. */
const char *ctl_vhost(const struct ctl *ctl);
/* --count, or `fallback`. */
enum outcome ctl_count(struct ctl *ctl, uint64_t fallback, uint64_t *count);

/* In the path, each {} stands for the next of `names`, and {vhost} for the vhost. {/} and {/text/}
 * stand for those characters and the vhost if --vhost is given, and else for nothing. They are
 * percent-encoded into it. On CTL_OK the caller releases `answer`, unless that is nullptr. */
enum outcome ctl_request(struct ctl *ctl, struct request request, const char *const *names,
                         json_t **answer);
/* The same for a request that is safe to repeat. Takes over `body`. */
enum outcome ctl_send(struct ctl *ctl, enum evhttp_cmd_type method, const char *path,
                      const char *const *names, json_t *body, json_t **answer);

static inline enum outcome ctl_get(struct ctl *ctl, const char *path, const char *const *names,
                                   json_t **answer)
{
    return ctl_send(ctl, EVHTTP_REQ_GET, path, names, nullptr, answer);
}
