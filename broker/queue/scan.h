/* broker/queue/scan.h: reads a queue's messages on any replica, and changes nothing: neither the
 * queue nor what is kept in memory for its consumers. */
#pragma once
#include "broker/queue/shard.h"
#include "proto/peer.pb-c.h"

struct scan {
    uint64_t queue;
    Pb__Bookmark at;      /* Moves on. */
    uint32_t wanted;      /* Messages. Counts down. */
    uint32_t body_bytes;  /* Each body is cut to this. */
    bool has_positions;   /* Adds where a stream starts, and where its named readers are. */
    struct writer output; /* Sightings. */
    bool has_ended;

    /* Where to read, if shard_scan has returned false. */
    struct keyspace space;
    uint64_t lane;
};

enum { SCAN_BYTES = MIB };

/* Goes on until the queue ends, or the scan has its messages or SCAN_BYTES. Returns false if it
 * first needs the page at `at.offset`; `pages` is an stb_ds array of those that have been read. */
bool shard_scan(struct shard *shard, struct scan *scan, struct buffer **pages);
