/* broker/cluster/rollout.h: pacing changes that take many entries to carry out. */
#pragma once
#include "broker/cluster/cluster.h"

/* So much is unsaved that such a change should wait. */
bool cluster_needs_checkpoint(const struct cluster *c);
