/* broker/admin/clients.h: the consumers that the description of a queue or a channel includes. */
#pragma once
#include "broker/admin/request.h"

/* Answers with `object`, which it takes over, once it has added `consumer_details`. `choice` is the
 * narrowing part of a question of client_facts.h, and is taken over too. */
void reply_with_consumers(struct request *r, json_t *object, json_t *choice);
