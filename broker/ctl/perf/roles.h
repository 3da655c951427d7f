/* broker/ctl/perf/roles.h: the jobs that a connection can have. */
#pragma once
#include "broker/ctl/perf/connection.h"

extern const struct role KEEPER;  /* Declares the queues, and at the end deletes them. */
extern const struct role CHURNER; /* Makes and ends connections or queues, over and over. */
extern const struct role PUBLISHER, CONSUMER; /* In AMQP 0-9-1. */
extern const struct role SENDER, RECEIVER;    /* In AMQP 1.0. */
