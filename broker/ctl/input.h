/* broker/ctl/input.h: what tercetctl reads from its user: files, and passwords. */
#pragma once
#include "broker/ctl/outcome.h"
#include "proto/bytes.h"

#include <jansson.h>

/* The path - is the standard input. `out` must be freed even after a failure. */
enum outcome input_read(const char *path, struct writer *out, struct failure *failure);
/* Asks twice on a terminal, and otherwise takes the standard input's one line. On CTL_OK the caller
 * releases `password`. */
enum outcome input_password(json_t **password, struct failure *failure);
