/* broker/queue/workload_testkit.h: makes a random log for a shard. It applies each entry to a
 * reference shard, which never touches the disk, and checks that one against the model. */
#pragma once
#include "broker/queue/model_testkit.h"
#include "broker/queue/shard.h"

enum { WORKLOAD_NODES = 3 };

/* All that a shard shows of itself after an entry, hashed. */
struct view {
    uint64_t answers; /* Sessions, events, queues, dead letters and the deadline. */
    uint64_t bodies;  /* All that is held, and the first dead letters. */
    size_t body_count;
};

struct logged {
    uint64_t time_ms;
    struct writer command;
    struct view view;
};

struct workload {
    unsigned seed, rng;
    struct logged *log;
    struct shard *reference;
    size_t resident_bytes;
    struct model model;

    uint64_t time_ms, serial, consumers_made, letters_made;
    uint64_t *queues; /* Those that exist. */
    struct client *clients;
    struct writer open;
};

void workload_start(struct workload *w, unsigned seed);
/* Appends one entry. */
void workload_step(struct workload *w);
/* Appends entries that consume the plain queues and delete the others. */
void workload_finish(struct workload *w);
void workload_free(struct workload *w);
uint64_t workload_random(struct workload *w, uint64_t below);

void workload_apply(const struct workload *w, size_t position, struct shard *shard);
/* It lacks the bodies that are not in memory, and asks the store for some of them. */
struct view workload_view(const struct workload *w, struct shard *shard);
