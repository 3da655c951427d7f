/* broker/queue/heap.h: an intrusive min-heap. Keys must be distinct, so that the order does not
 * depend on the heap's history and is the same on every replica. */
#pragma once
#include "proto/containers.h"

struct heap_node {
    uint64_t key[3];
    size_t position; /* From 1; 0 while in no heap. */
};

struct heap {
    struct heap_node **nodes;
};

/* Adds the node, or moves it after its key has changed. */
void heap_update(struct heap *h, struct heap_node *node);
/* Does nothing if the node is in no heap. */
void heap_remove(struct heap *h, struct heap_node *node);

static inline struct heap_node *heap_first(const struct heap *h)
{
    return arrlenu(h->nodes) ? h->nodes[0] : nullptr;
}
