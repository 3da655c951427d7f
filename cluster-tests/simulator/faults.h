/* cluster-tests/simulator/faults.h: injects a seed's own mix of faults. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

/* Returns once the time is up and every fault has been undone. `dense` ones are short, overlap,
 * and mostly end a process. */
void faults_inject(uint64_t duration_us, bool dense);
