/* cluster-tests/simulator/system/admin.h: stands in for the HTTP API, which is left out. */
#pragma once
#include "broker/cluster/steps.h"
#include "cluster-tests/simulator/system/host.h"

/* Has the node take an operator's step. STEP_WAITING if it stops or the time runs out first, and
 * then the step may or may not take effect. */
enum step_result admin_ask(struct host *host, struct step *step, uint64_t timeout_us);
/* True once the node has had its answer to a catalog command, which may be a refusal. */
bool admin_submit(struct host *host, const Pb__Command *command);
/* To read from, until the caller next waits. nullptr unless the node is running. */
const struct cluster *admin_view(const struct host *host);
