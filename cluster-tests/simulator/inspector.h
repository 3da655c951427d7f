/* cluster-tests/simulator/inspector.h: looks inside the nodes, for what clients would see only
 * by luck: replicas that differ, two leaders, a forgotten vote, memory and disk that are not given
 * back. It changes nothing. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

/* The survivors of a disaster may go on differently from what the dead had applied. */
void inspector_forget(void);
/* Traces each node's roster and replicas. */
void inspector_describe(void);
/* Why the cluster is not yet at rest with empty queues, or nullptr. */
const char *inspector_unrest(void);
