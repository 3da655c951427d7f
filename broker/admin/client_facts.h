/* broker/admin/client_facts.h: what a node says about its connections, channels and consumers.
 *
 * A question has a "kind", and may narrow it by "user", "vhost", "name", "connection" (a name) and
 * "queue" (an id). The answer has "items": with "whole" their descriptions, each with its "id", and
 * otherwise arrays of id, vhost and name. With "ids" only those are looked at. */
#pragma once
#include "broker/admin/survey.h"

enum client_kind { KIND_CONNECTION, KIND_CHANNEL, KIND_CONSUMER };

extern const struct topic CLIENTS_TOPIC;
/* Closes the connections that such a question picks, with its "reason". */
extern const struct topic CLOSE_TOPIC;
