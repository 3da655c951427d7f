/* cluster-tests/simulator/system/replace.h: takes a function's place in the nodes' code. The
 * Makefile links with --wrap for each one that is named so, and the compiler checks its type. */
#pragma once

/* Starts a definition. REAL(name) calls the original. */
#define REPLACE(name, result, ...)                                                                 \
    typeof(name) __wrap_##name, __real_##name;                                                     \
    result __wrap_##name(__VA_ARGS__)
#define REAL(name) __real_##name
