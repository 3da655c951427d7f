/* broker/admin/preload.h: importing the files of the setting `definitions` when the node starts.
 * Files that it or the cluster loaded last are not loaded again, so a restart neither brings back
 * what was deleted nor resets a password. A bad file stops the node, and changes nothing. */
#pragma once
#include "broker/cluster/cluster.h"

struct preload;

/* Reads the files. nullptr without the setting. */
struct preload *preload_new(struct context *ctx, struct cluster *cluster);
/* Takes nullptr too. */
void preload_free(struct preload *p);
/* Call each turn, until it returns true. */
bool preload_advance(struct preload *p);
