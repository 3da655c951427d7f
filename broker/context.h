/* broker/context.h: what the I/O-free parts of one node share: its identity, its clocks, and the
 * way to its disk and its peers. There is no global state. */
#pragma once
#include "broker/meter.h"
#include "broker/net/peers.h"
#include "broker/replica/machine.h"
#include "broker/store/log.h"

/* What operators are told of this node, beside the counts of its meter. */
struct vitals {
    uint64_t started_ms;
    uint64_t memory_bytes, max_memory_bytes;
    uint64_t consumers, publishers; /* The latter are channels that have published. */
    struct histogram message_bytes;
    uint64_t elections_won, snapshots_installed, pages_mended;
    struct histogram commit_ms; /* From proposing an entry to applying it. */
};

struct context {
    const struct settings *settings;
    struct meter *meter; /* With NODE_COUNTS. */
    struct log *log;
    struct store *store;
    struct peers *peers;
    struct logins *logins;
    struct spares *spares;

    uint32_t node;      /* 0 until this is a member. */
    uint32_t member_id; /* Its seat in the catalog's group. */
    uint64_t boot;
    uint64_t uids[MAX_NODES + 1];   /* 0 where there is no member. */
    uint32_t relays[MAX_NODES + 1]; /* The node that each is reached through, or 0. */

    uint64_t now_ms;          /* Monotonic. */
    uint64_t wall_ms;         /* Since 1970. */
    uint64_t clock_offset_ms; /* From the one to the other, when the node started. */
    uint64_t wake_ms;         /* The next turn is due by then, even if nothing happens. */

    size_t resident_bytes;      /* Of queued messages. */
    struct endpoint *endpoints; /* See link.h. */
    uint64_t endpoints_made;
    struct vitals vitals;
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

/* The peer at the end of the first leg of the way to the node. */
static inline uint64_t context_next_hop(const struct context *ctx, uint32_t node)
{
    return ctx->uids[ctx->relays[node] ? ctx->relays[node] : node];
}

/* Lost without notice if the node is not connected. */
static inline void context_send(struct context *ctx, uint32_t node, enum peer_lane lane,
                                const Pb__Envelope *envelope, const struct span *payload,
                                size_t payload_count)
{
    Pb__Envelope addressed = *envelope;
    addressed.relay_to = ctx->relays[node] ? node : 0;
    peers_send(ctx->peers, context_next_hop(ctx, node), lane, &addressed, payload, payload_count);
}

/* Bytes queued on the first leg of the way to the node, or SIZE_MAX if there is no way. */
static inline size_t context_backlog(const struct context *ctx, uint32_t node)
{
    return peers_backlog(ctx->peers, context_next_hop(ctx, node));
}

/* What no window limits is dropped while this holds. */
static inline bool context_is_congested(const struct context *ctx, uint32_t node)
{
    return context_backlog(ctx, node) > 64 * MIB;
}

static inline bool context_is_receiving(const struct context *ctx, uint32_t node)
{
    return peers_is_receiving(ctx->peers, context_next_hop(ctx, node));
}
