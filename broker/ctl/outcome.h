/* broker/ctl/outcome.h: how a run of tercetctl ends. Scripts rely on these exit codes. */
#pragma once
#include "proto/base.h"

enum outcome {
    CTL_OK = 0,
    CTL_FAILED = 1,
    CTL_USAGE = 2,
    CTL_UNREACHABLE = 3,
    CTL_REFUSED = 4,
    CTL_NOT_FOUND = 5,
    CTL_UNHEALTHY = 6,
    CTL_TIMED_OUT = 7,
    CTL_BAD_LOGIN = 8,
};

/* Why something failed. It is printed once, at the end, unless a retry has cured it by then. */
struct failure {
    char text[4 * KIB];
};

/* Sets `failure` and yields `code`. A macro, so that the compiler sees which paths fail. */
#define ctl_fail(failure, code, ...)                                                               \
    ({                                                                                             \
        if (snprintf((failure)->text, sizeof(failure)->text, __VA_ARGS__) < 0)                     \
            (failure)->text[0] = '\0';                                                             \
        (enum outcome)(code);                                                                      \
    })
