/* broker/admin/acting.h: carrying out a request as AMQP methods of its user, in its vhost. */
#pragma once
#include "broker/admin/request.h"
#include "broker/amqp/agent.h"

/* Sets r->agent, or answers. */
bool acting_begin(struct request *r);
/* False while there is no reply. A refusal is answered, and so is a wait that takes too long. */
bool acting_await(struct request *r, struct agent_reply *out);
/* Calls one method, and answers with `status` and no body once it has been carried out. */
void act(struct request *r, const struct agent_call *call, int status);
