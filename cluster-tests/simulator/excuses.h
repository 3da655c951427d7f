/* cluster-tests/simulator/excuses.h: when promise 2 lets a node close its clients: if a fault hit
 * that node, or if several came so close together that a shard may have lost its majority. */
#pragma once
#include "cluster-tests/simulator/system/host.h"

enum {
    LINK_TIMEOUT_US = 5 * SECOND,
    RECOVERY_US = 2 * SECOND, /* A fault sooner than this after another counts as a second one. */
};

/* `victims` has a bit for each host that a fault stops or cuts off. It may be empty. */
void excuses_begin(uint32_t victims);
void excuses_end(void);
/* While some group has no voter to spare, any fault may cost its majority. */
void excuses_set_fragile(bool fragile);

/* A node that starts with its clock far off may rightly find that consumers have timed out. */
void excuses_note_clock(int64_t error_us);
/* Fails the seed if no clock was. */
void excuses_note_timeout(void);
/* A consumer may have lost what it held, and not even have been told if it had cancelled. */
bool excuses_cover_timeouts(void);

/* Whether a connection to the host may have been lost at some time since `since_us`. */
bool excuses_cover(const struct host *host, uint64_t since_us);
bool excuses_fault_since(uint64_t since_us);
