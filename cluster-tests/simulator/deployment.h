/* cluster-tests/simulator/deployment.h: a seed's hardware, and the settings of its nodes. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

void deployment_choose(bool heavy);
/* These count from the host's next start. */
void deployment_set_seeds(struct host *host, uint32_t seeds);
/* Gives it an address that is free, though another may have had it, and perhaps another zone. */
void deployment_move(struct host *host);
