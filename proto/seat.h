/* proto/seat.h: the ids of Raft's members.
 *
 * A node's id is a small number that is used again after it leaves. Each replica that is ever
 * placed on a node gets a new seat, which names the node and is never used again. So a replica
 * that starts empty cannot be taken for an earlier one, whose votes and entries it lacks. */
#pragma once
#include <stdint.h>

enum { MAX_NODES = 64 }; /* Their ids start at 1. */

static inline uint32_t seat_make(uint32_t serial, uint32_t node)
{
    return serial * MAX_NODES + node;
}

/* 0 for no seat. */
static inline uint32_t seat_node(uint32_t seat)
{
    return seat ? (seat - 1) % MAX_NODES + 1 : 0;
}

static inline uint32_t seat_serial(uint32_t seat)
{
    return (seat - 1) / MAX_NODES;
}
