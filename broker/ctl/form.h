/* broker/ctl/form.h: makes a request's body from a command's operands.
 *
 * A command's `form` is the JSON object of the defaults, written with single quotes. Operands that
 * are not part of the path fill its first fields, in order. KEY=VALUE sets any field, as the type
 * of its default; any other KEY goes into the form's last field, if that is an object. */
#pragma once
#include "broker/ctl/commands.h"

/* On CTL_OK the caller releases `body`. */
enum outcome form_fill(struct ctl *ctl, json_t **body);
/* Whether there is a KEY=VALUE for it. */
bool form_is_given(const struct ctl *ctl, const char *key);
/* Lists the KEYs, for the help. */
void form_explain(const struct command *command);
