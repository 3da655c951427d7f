/* cluster-tests/simulator/damage.h: harms what a node has stored, as a bad drive or a slip would.
 */
#pragma once
#include "cluster-tests/simulator/system/host.h"

/* These do nothing if the promises would not cover it. The node may be running or not. */
void damage_inflict(struct host *host);
/* Only pages of messages, which the node has to mend while it keeps its votes. */
void damage_pages(struct host *host);
