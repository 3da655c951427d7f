/* broker/login.h: who may log in, over any protocol. */
#pragma once
#include "broker/settings.h"
#include "proto/bytes.h"

/* NULL, or a sentence that says why not. */
const char *login_refusal(const struct settings *settings, struct bytes user, struct bytes password,
                          bool loopback);
