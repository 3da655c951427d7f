/* broker/ctl/client.h: asks the cluster, through whichever of the listed nodes answers for it.
 * Ownership: an answer is set only on CTL_OK, and the caller releases it. */
#pragma once
#include "broker/ctl/call.h"

struct client;

/* Borrows `urls` and `failure`. Nothing waits beyond `timeout_ms` from now, unless that is 0. */
struct client *client_new(const struct url_list *urls, uint64_t timeout_ms,
                          struct failure *failure);
void client_free(struct client *client);

/* GET /api/cluster, from a node that has a majority if there is one. Tries each node once. */
enum outcome client_survey(struct client *client, json_t **cluster);

/* Sends a request, and tries again while the cluster says to. */
enum outcome client_request(struct client *client, struct request request, json_t **answer);

/* Asks the node of one URL, whatever its state. The call is good until the next request. */
const struct call *client_probe(struct client *client, size_t url, const struct request *request);

/* Makes the next request start at another node. Returns how many there are. */
size_t client_move_on(struct client *client);

/* Whether one of the nodes last tried was `name`, and said that it has been removed. */
bool client_heard_removal(const struct client *client, const char *name);

/* Says on stderr what is wrong with each node. */
void client_explain(const struct client *client);

uint64_t client_elapsed_ms(const struct client *client);

/* Returns false once the timeout has passed. */
bool client_sleep(struct client *client, uint64_t ms);
