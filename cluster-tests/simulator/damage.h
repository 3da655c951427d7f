/* cluster-tests/simulator/damage.h: harms what a node has stored, as a bad drive or a slip would.
 */
#pragma once
#include "cluster-tests/simulator/system/host.h"

/* Does nothing if the promises would not cover it. The node may be running or not. */
void damage_inflict(struct host *host);
