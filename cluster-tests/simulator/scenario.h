/* cluster-tests/simulator/scenario.h: one seed, from founding the cluster to its last check. */
#pragma once
#include <stdint.h>

/* Exits with 0 if all went well. */
[[noreturn]] void scenario_run(uint64_t seed);
