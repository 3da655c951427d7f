/* broker/ctl/waiting.h: watches the cluster until it reaches a goal, and shows the progress.
 * The cluster does the work, so the wait may be interrupted, and nodes may restart during it. */
#pragma once
#include "broker/ctl/ctl.h"

struct goal {
    bool (*is_reached)(const json_t *cluster, const char *name);
    const char *name; /* The member that it is about, if any. */
    /* If the step has been undone by someone else, says so in words that follow the name. */
    const char *(*why_hopeless)(const json_t *member);
    bool is_removal; /* So it is also reached when that member says that it is out. */
};

/* On CTL_OK the caller releases `cluster`, which is nullptr if only a removed member answered. */
enum outcome wait_for(struct ctl *ctl, struct goal goal, json_t **cluster);
