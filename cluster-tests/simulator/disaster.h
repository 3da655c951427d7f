/* cluster-tests/simulator/disaster.h: what the promises do not cover. Any number of members go for
 * good while queues are being filled, and the operator recovers the cluster from those left. */
#pragma once

/* Needs a cluster at rest, with two members or more. Leaves a smaller one with no queues. */
void disaster_strike(void);
