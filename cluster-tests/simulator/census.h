/* cluster-tests/simulator/census.h: which hosts are meant to be members, how far the cluster has
 * got with that, and so what it can be expected to bear. Sets have a bit for each host. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

struct census {
    uint32_t running;  /* Started, or only down for a fault. */
    uint32_t claimed;  /* Some fault, or the operator, is in charge of the process. */
    uint32_t members;  /* As the operator wants it. */
    uint32_t admitted; /* Those of them that have been seen to be members. */
    uint32_t strays;   /* These may be in a cluster of their own for now, so clients stay away. */
};

extern struct census census;

void census_start(uint32_t founders);
/* The roster has it with the data that it has now, and it knows so. */
bool census_lists(const struct host *host);
/* A roster that is up to date has no member of its name. */
bool census_lacks(const struct host *host);
/* False if the promises do not cover its removal now. Otherwise the operator is to remove it. */
bool census_dismiss(const struct host *host);

/* False if the promises do not cover the loss of this member's data now. Otherwise the caller may
 * destroy or damage it, and no other's until the cluster has made up for that. */
bool census_allow_loss(const struct host *host);
/* Once it notices, it will apply to be a new member, even if it has been removed. */
bool census_is_harmed(const struct host *host);
/* As census_allow_loss for pages, which several members may have damaged at once. */
bool census_allow_bad_pages(void);
void census_wipe(struct host *host);
/* It is gone for good, whatever the promises cover. */
void census_bury(struct host *host);

/* How the cluster differs from what the operator wants, or nullptr. */
const char *census_unrest(void);
