/* cluster-tests/simulator/operator.h: grows, shrinks and drains the cluster while faults strike. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

/* Begins tasks for so long, in some seeds; if `dense`, always, and with hardly a pause. */
void operator_start(uint64_t duration_us, bool dense);
/* Returns once each of them has been carried out. */
void operator_finish(void);
/* Returns once those hosts are no members any more, at any cost. */
void operator_recover(uint32_t lost);
/* Before a member starts again that has lost its data or changed its address. */
void operator_reconfigure(struct host *host, bool must_be_told_the_way);
