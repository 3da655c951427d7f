/* broker/admin/tallies.h: what some queues hold, asked of their shards' leaders. */
#pragma once
#include "broker/admin/request.h"

struct tally {
    uint64_t counts[TALLY_COUNTS];
    bool is_known; /* Not if the queue has gone, or its shard has no leader. */
};

struct tallies;

/* `ids` is an stb_ds array, which it takes over. */
struct tallies *tallies_ask(struct request *r, uint64_t *ids);
/* Takes nullptr too. */
void tallies_free(struct tallies *t);
bool tallies_have_come(struct tallies *t);
const struct tally *tallies_get(const struct tallies *t, size_t index);
