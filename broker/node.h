/* broker/node.h: one running node: its parts, and the turns of its event loop. */
#pragma once
#include "broker/settings.h"

/* Returns after SIGTERM or SIGINT, once leadership has been handed over. */
void node_run(const struct settings *settings);
