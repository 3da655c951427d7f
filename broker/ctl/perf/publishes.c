#include "broker/ctl/perf/publishes.h"

#include "broker/ctl/perf/amqp091.h"
#include "broker/ctl/perf/topology.h"
#include "proto/properties.h"
#include "proto/table.h"

#include <time.h>

enum { TRANSIENT = 1, PERSISTENT = 2 };

/* The flags of the priority and of the properties before it. */
static const uint16_t UP_TO_PRIORITY = (uint16_t)-PROPERTY_PRIORITY;

struct publishes {
    struct writer frames;
    size_t after_priority; /* How far the end of the priority is from the end of the frames. */
    size_t starts[];       /* In `frames`, for each queue and for the end. */
};

static void write_headers(struct writer *w, const struct plan *plan, uint64_t queue)
{
    topology_write_routing_headers(w, plan, queue);
    if (plan->delay_ms)
        table_write_int64(w, "x-delay", (int64_t)plan->delay_ms);
    for (uint64_t i = 0; i < plan->headers; i++) {
        char name[32];
        snprintf(name, sizeof name, "header-%" PRIu64, i);
        if (i % 2)
            table_write_int64(w, name, (int64_t)i);
        else
            table_write_string(w, name, bytes_of_string(plan->name));
    }
}

static struct properties properties_of(const struct plan *plan, struct bytes headers,
                                       const char *expiration)
{
    const uint16_t usual = PROPERTY_CONTENT_TYPE | PROPERTY_CORRELATION_ID | PROPERTY_REPLY_TO |
                           PROPERTY_MESSAGE_ID | PROPERTY_TIMESTAMP | PROPERTY_TYPE |
                           PROPERTY_APP_ID;
    struct bytes name = bytes_of_string(plan->name);
    return (struct properties){
        .flags = PROPERTY_DELIVERY_MODE | (plan->properties ? usual : 0) |
                 (headers.len ? PROPERTY_HEADERS : 0) | (plan->priorities ? PROPERTY_PRIORITY : 0) |
                 (plan->ttl_ms ? PROPERTY_EXPIRATION : 0),
        .delivery_mode = plan->transient ? TRANSIENT : PERSISTENT,
        .headers = headers,
        .expiration = bytes_of_string(expiration),
        .content_type = BYTES_LITERAL("application/octet-stream"),
        .correlation_id = name,
        .reply_to = name,
        .message_id = name,
        .timestamp = (uint64_t)time(nullptr),
        .type = BYTES_LITERAL("order.created"),
        .app_id = BYTES_LITERAL("tercetctl"),
    };
}

static void encode(struct publishes *p, const struct plan *plan, uint64_t queue)
{
    size_t start = amqp091_begin(&p->frames, BASIC_PUBLISH, topology_exchange(plan));
    write_short_string(&p->frames, bytes_of_string(topology_routing_key(plan, queue).text));
    write_u8(&p->frames, 0);
    method_end(&p->frames, start);

    char expiration[24];
    snprintf(expiration, sizeof expiration, "%" PRIu64, plan->ttl_ms);
    struct writer headers = {}, all = {}, leading = {};
    write_headers(&headers, plan, queue);
    struct properties properties = properties_of(plan, writer_bytes(&headers), expiration);
    properties_write(&all, &properties);
    frame_write_content_header(&p->frames, CHANNEL, writer_bytes(&all), plan->size);
    properties.flags &= UP_TO_PRIORITY;
    properties_write(&leading, &properties);
    p->after_priority = all.len - leading.len + 1;
    writer_free(&leading);
    writer_free(&all);
    writer_free(&headers);
}

struct publishes *publishes_new(const struct plan *plan)
{
    struct publishes *p = must_calloc(1, sizeof *p + (plan->queues + 1) * sizeof *p->starts);
    for (uint64_t queue = 0; queue < plan->queues; queue++) {
        encode(p, plan, queue);
        p->starts[queue + 1] = p->frames.len;
    }
    return p;
}

void publishes_free(struct publishes *publishes)
{
    writer_free(&publishes->frames);
    free(publishes);
}

void publishes_write(struct connection *c, const struct stamp *stamp)
{
    const struct plan *plan = c->run->plan;
    const struct publishes *p = c->run->publishes;
    const size_t *start = &p->starts[audit_queue_of(plan, stamp)];
    write_bytes(&c->out, bytes_slice(writer_bytes(&p->frames), start[0], start[1] - start[0]));
    if (plan->priorities)
        c->out.data[c->out.len - p->after_priority - 1] = audit_priority_of(plan, stamp);
    for (size_t from = 0, len; from < plan->size; from += len) {
        len = MIN(plan->size - from, c->frame_max - FRAME_OVERHEAD);
        body_store(&c->run->bodies, stamp, from, len,
                   frame_extend(&c->out, FRAME_BODY, CHANNEL, len));
    }
}
