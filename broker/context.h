/* broker/context.h: what the I/O-free parts of one node share: its identity, its clocks, and the
 * way to its disk and its peers. There is no global state. */
#pragma once
#include "broker/net/peers.h"
#include "broker/replica/machine.h"
#include "broker/store/log.h"

struct context {
    const struct settings *settings;
    struct log *log;
    struct store *store;
    struct peers *peers;

    uint32_t node; /* 0 until the cluster is founded. */
    uint64_t boot;
    uint64_t uids[MAX_NODES + 1];

    uint64_t now_ms;  /* Monotonic. */
    uint64_t wall_ms; /* Since 1970. */
    uint64_t wake_ms; /* The next turn is due by then, even if nothing happens. */

    size_t resident_bytes;      /* Of queued messages. */
    struct endpoint *endpoints; /* See link.h. */
    uint64_t endpoints_made;
};

static inline void context_wake_by(struct context *ctx, uint64_t time_ms)
{
    ctx->wake_ms = MIN(ctx->wake_ms, time_ms);
}

/* Work is left over: the next turn is not to wait. */
static inline void context_stay_awake(struct context *ctx)
{
    ctx->wake_ms = 0;
}

/* Lost without notice if the node is not connected. */
static inline void context_send(struct context *ctx, uint32_t node, enum peer_lane lane,
                                const Pb__Envelope *envelope, const struct span *payload,
                                size_t payload_count)
{
    peers_send(ctx->peers, ctx->uids[node], lane, envelope, payload, payload_count);
}
