/* broker/ctl/ctl.h: one run of tercetctl, as its commands see it. */
#pragma once
#include "broker/ctl/client.h"
#include "broker/ctl/options.h"

struct ctl {
    struct command_line line;
    const char *const *operands; /* The words after the command's name. */
    struct url_list urls;
    struct client *client;
    struct failure failure;
};

static inline bool ctl_has(const struct ctl *ctl, enum option_id option)
{
    return ctl->line.options[option] != NULL;
}

/* Makes the client. It sends nothing yet. */
enum outcome ctl_open(struct ctl *ctl);
void ctl_close(struct ctl *ctl);

/* `path` has a {} for each of `names`, which are percent-encoded into it. Takes over `body`.
 * On CTL_OK the caller releases `answer`. */
enum outcome ctl_send(struct ctl *ctl, enum evhttp_cmd_type method, const char *path,
                      const char *const *names, json_t *body, json_t **answer);

static inline enum outcome ctl_get(struct ctl *ctl, const char *path, const char *const *names,
                                   json_t **answer)
{
    return ctl_send(ctl, EVHTTP_REQ_GET, path, names, NULL, answer);
}
