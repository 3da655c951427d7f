/* broker/cluster/quota.h: counts connections and channels against limits that hold for the whole
 * cluster. Ownership: a claim starts as zeros, must not move, and ends with quota_release. */
#pragma once
#include "broker/cluster/cluster.h"

enum quota_kind { QUOTA_CONNECTIONS, QUOTA_CHANNELS, QUOTA_KINDS };

struct claim {
    struct quota *quota;
    struct bid *bid; /* Until it is granted. */
};

/* Takes one for the user or the vhost with this id. Without a limit, which is UINT64_MAX, it only
 * counts. On ST_AGAIN the other nodes are being asked: call it again in a later turn. */
enum status quota_claim(struct cluster *c, struct claim *claim, enum quota_kind kind,
                        uint64_t owner, uint64_t limit);
void quota_release(struct cluster *c, struct claim *claim);
