/* broker/cluster/browse.h: looks at a queue's messages from any node, outside the log, so that no
 * consumer can tell. They come in the order of delivery, whatever their state. All that was
 * confirmed before browser_new is seen, unless it has left the queue by the time its turn comes.
 * A change of leader is only a pause. */
#pragma once
#include "broker/cluster/cluster.h"

struct browser;

/* What to read next. */
struct browsing {
    uint32_t shard;
    uint64_t queue;
    Pb__Bookmark from;   /* PB__BOOKMARK__INIT is the head. */
    uint32_t count;      /* At most so many messages, */
    uint32_t body_bytes; /* each cut to this. */
    bool has_positions;  /* Adds SIGHTED_START and SIGHTED_POSITION for a stream. */
};

struct browsed {
    struct span sightings; /* See proto/sighting.h. Good until the next call. May be empty. */
    uint32_t count;
    Pb__Bookmark next; /* Good on any node, for as long as the queue lasts. */
    bool has_ended;    /* A queue that is gone has ended too. */
};

struct browser *browser_new(struct cluster *c);
void browser_free(struct browser *b);

/* Gives up to about a MiB. False means: call again in a later turn, with the same `what`. It never
 * gives up by itself. */
bool browser_read(struct browser *b, const struct browsing *what, struct browsed *out);

/* For the cluster: a peer's question, or its answer. */
void browse_receive(struct cluster *c, uint32_t from, uint32_t shard, const Pb__Browse *browse,
                    struct span sightings);
