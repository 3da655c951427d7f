#include "broker/replica/endpoint.h"

enum { SERIAL_BITS = 48 };

void endpoint_add(struct context *ctx, struct endpoint *e, const struct endpoint_ops *ops)
{
    e->id = (uint64_t)ctx->node << SERIAL_BITS | ++ctx->endpoints_made;
    e->ops = ops;
    HASH_ADD(hh, ctx->endpoints, id, sizeof e->id, e);
}

void endpoint_remove(struct context *ctx, struct endpoint *e)
{
    HASH_DEL(ctx->endpoints, e);
}

struct endpoint *endpoint_find(const struct context *ctx, uint64_t id)
{
    struct endpoint *e;
    HASH_FIND(hh, ctx->endpoints, &id, sizeof id, e);
    return e;
}

uint32_t endpoint_node(uint64_t id)
{
    return (uint32_t)(id >> SERIAL_BITS);
}
