/* broker/replica/checkpointer.h: decides when to make a checkpoint of all the node's replicas, and
 * how much of the log to keep afterwards. */
#pragma once
#include "broker/replica/replica.h"

struct checkpointer {
    struct context *ctx;
    struct replica **replicas; /* An stb_ds array, borrowed. */
    /* Replicas come and go with a checkpoint. Set `wanted` to have one; `begin` may then take
     * replicas off the list, and `end` may add those that it has stored. */
    bool wanted;
    void (*begin)(struct checkpointer *c, struct checkpoint *cp);
    void (*end)(struct checkpointer *c);

    /* An import or a policy changes more records than one turn could save. They go into the next
     * checkpoint as they come, and what is saved later overrides them. */
    struct checkpoint *next;
    size_t saved_ahead;

    bool running;
    uint64_t relogged_frame; /* The next checkpoint counts on it, so it must be durable. */
    uint64_t started_ms;
    uint64_t log_bytes; /* Written when the last one started. */
};

/* Call when every replica has been flushed. */
void checkpointer_poll(struct checkpointer *c);
/* So much waits for a checkpoint that an import or a policy should pause. */
bool checkpointer_is_behind(const struct checkpointer *c);
/* Frees the log that neither recovery nor a follower needs. */
void checkpointer_trim(struct checkpointer *c);
