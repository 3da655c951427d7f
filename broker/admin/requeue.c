/* Moves dead letters back to the queues that they died in. Each is held as by a basic.get, and
 * acked only once its copy is on a majority: a failure can repeat a message, but not lose it.
 * The request runs to its end even if the client leaves. */
#include "broker/admin/browsing.h"
#include "broker/catalog/policy.h"
#include "broker/catalog/rights.h"
#include "broker/cluster/death.h"
#include "broker/cluster/dispatch.h"

enum { DEFAULT_COUNT = 1000, MAX_COUNT = 20000, WINDOW = 256 };

/* The hold on one message. */
struct grip {
    struct endpoint endpoint;
    struct requeuing *job;
    bool found_none, is_acked;
};

struct requeuing {
    struct endpoint endpoint;
    struct request *request;
    struct link *source, *full;
    uint64_t queue;
    struct bytes to; /* nullptr: where it died. */
    struct grip *grips;
    size_t count, asked, handled; /* Grips. They are handled in order, which keeps the queue's. */
    uint64_t sent, moved, kept, progress_before;
    bool has_run_dry, must_want, is_closing, is_closed, has_lost_link;
    struct amqp_error first_reason;
    struct dispatch dispatch;
};

static enum status find_target(struct requeuing *job, struct bytes name, struct queue_info **out,
                               struct amqp_error *err)
{
    const struct request *r = job->request;
    const struct catalog *catalog = cluster_catalog(r->cluster);
    struct user *user = catalog_user(catalog, r->user);
    struct vhost *vhost = catalog_vhost(catalog, r->vhost);
    struct rights rights;
    if (!name.ptr)
        return amqp_refuse(err, AMQP_NOT_FOUND, "it has no x-death header that names a queue");
    if (!user || !vhost)
        return amqp_refuse(err, AMQP_NOT_FOUND, "the user or the vhost has been deleted");
    if (rights_open(catalog, user, vhost, &rights, err) ||
        rights_exchange(&rights, RIGHT_WRITE, BYTES_LITERAL(""), err) ||
        catalog_require_queue(vhost, name, 0, out, err))
        return ST_REFUSED;
    const Pb__QueueSettings *target = &queue_follow_policies(*out)->settings;
    if (target->id == job->queue)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "it is in '%.*s' already",
                           BYTES_FORMAT(name));
    if (target->overflow == PB__OVERFLOW__DROP_HEAD && !target->dead_letters &&
        (target->max_length >= 0 || target->max_bytes >= 0))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'%.*s' has a length limit, and would drop what is over it",
                           BYTES_FORMAT(name));
    return ST_OK;
}

static void move(struct requeuing *job, struct bytes stored)
{
    struct dispatch *d = &job->dispatch;
    struct queue_info *target;
    struct amqp_error err;
    d->message = message_load(stored);
    struct bytes origin = death_undo(&d->message);
    if (find_target(job, job->to.ptr ? job->to : origin, &target, &err) != ST_OK ||
        dispatch_read(d, d->message.has_copies, &err) != ST_OK) {
        if (job->kept++ == 0)
            job->first_reason = err;
        return;
    }
    /* So it is neither taken for a duplicate nor refused by a full queue. */
    d->traits.flags |= PUBLISH_RESTORED;
    ARRAY_CLEAR(d->routing.queues);
    arrput(d->routing.queues, target);
    dispatch_send(d, job->request->cluster, (struct receipt){job->endpoint.id, job->handled},
                  nullptr, nullptr);
    job->full = d->full;
    job->sent++;
}

static bool has_room(const struct requeuing *job)
{
    return !job->full || link_has_room(job->full);
}

static void pass_empty_grips(struct requeuing *job)
{
    while (job->handled < job->asked && job->grips[job->handled].found_none)
        job->handled++;
}

static bool on_deliver(struct endpoint *e, const struct delivery *delivery)
{
    struct grip *grip = CONTAINER_OF(e, struct grip, endpoint);
    struct requeuing *job = grip->job;
    context_stay_awake(job->request->ctx);
    if (grip < job->grips + job->handled)
        return true;
    if (grip > job->grips + job->handled || !has_room(job)) {
        job->must_want = true;
        return false;
    }
    move(job, delivery->message);
    job->handled++;
    pass_empty_grips(job);
    return true;
}

/* Any other answer than DONE says that the queue, or the hold, has gone. */
static void on_event(struct endpoint *e, const Pb__Event *event)
{
    struct grip *grip = CONTAINER_OF(e, struct grip, endpoint);
    struct requeuing *job = grip->job;
    grip->found_none = event->kind != PB__EVENT_KIND__DONE || !event->first;
    job->has_run_dry |= grip->found_none;
    pass_empty_grips(job);
    context_stay_awake(job->request->ctx);
}

static void on_applied(struct endpoint *e, uint64_t first_tag, uint64_t count)
{
    struct requeuing *job = CONTAINER_OF(e, struct requeuing, endpoint);
    context_stay_awake(job->request->ctx);
    job->is_closed = job->is_closing;
    for (size_t i = first_tag; !job->is_closing && i < first_tag + count; i++) {
        link_settle(job->source, job->grips[i].endpoint.id, 0, SETTLE_ACK);
        job->grips[i].is_acked = true;
        job->moved++;
    }
}

static void on_refeed(struct endpoint *e, struct link *link)
{
    struct requeuing *job = CONTAINER_OF(e, struct requeuing, endpoint);
    job->must_want |= link == job->source;
}

/* The loss of a target's link shows as a copy that is never confirmed. */
static void on_link_lost(struct endpoint *e, struct link *link)
{
    struct requeuing *job = CONTAINER_OF(e, struct requeuing, endpoint);
    job->has_lost_link |= link == job->source;
}

static const struct endpoint_ops GRIP_OPS = {.event = on_event, .deliver = on_deliver};
static const struct endpoint_ops REQUEUING_OPS = {
    .applied = on_applied, .refeed = on_refeed, .link_lost = on_link_lost};

/* What has not been moved goes back to its place, not marked as redelivered. */
static void let_go(struct requeuing *job)
{
    for (; job->asked > 0; job->asked--) {
        struct grip *grip = &job->grips[job->asked - 1];
        if (!grip->is_acked && !grip->found_none)
            link_send(job->source, &(struct op){.type = OP_RELEASE, .subject = grip->endpoint.id});
        endpoint_remove(job->request->ctx, &grip->endpoint);
    }
}

static void free_requeuing(void *state)
{
    struct requeuing *job = state;
    let_go(job);
    endpoint_remove(job->request->ctx, &job->endpoint);
    dispatch_free(&job->dispatch);
    free(job->grips);
    free(job);
}

static void take_more(struct requeuing *job)
{
    if (job->must_want && has_room(job)) {
        job->must_want = false;
        for (size_t i = job->handled; i < job->asked; i++)
            link_want(job->source, job->grips[i].endpoint.id, 0);
    }
    for (; !job->has_run_dry && job->asked < MIN(job->count, job->handled + WINDOW); job->asked++) {
        struct grip *grip = &job->grips[job->asked];
        grip->job = job;
        endpoint_add(job->request->ctx, &grip->endpoint, &GRIP_OPS);
        link_send(job->source,
                  &(struct op){.type = OP_GET, .subject = grip->endpoint.id, .first = job->queue});
    }
}

static void reply_outcome(struct request *r, const struct requeuing *job)
{
    reply_json(
        r, HTTP_OK,
        json_pack("{s:I, s:I, s:o}", "moved", (json_int_t)job->moved, "kept", (json_int_t)job->kept,
                  "reason",
                  json_of_text(job->kept ? amqp_error_reason(&job->first_reason) : nullptr)));
}

static void go_on(struct request *r)
{
    struct requeuing *job = r->state;
    if (job->is_closed) {
        reply_outcome(r, job);
        return;
    }
    if (job->handled + job->moved > job->progress_before)
        request_renew_patience(r);
    job->progress_before = job->handled + job->moved;
    if (job->has_lost_link || r->ctx->now_ms >= r->deadline_ms) {
        reply_error(r, HTTP_SERVUNAVAIL, "a queue is out of reach; no message has been lost");
        return;
    }
    if (job->is_closing)
        return;
    take_more(job);
    if (job->handled == job->asked && job->moved == job->sent) {
        let_go(job);
        job->is_closing = true;
        link_await(job->source, (struct receipt){job->endpoint.id, 0});
    }
}

static void post_requeue(struct request *r)
{
    const struct queue_info *queue = request_readable_queue(r);
    if (!queue)
        return;
    if (queue->settings.is_stream) {
        reply_error(r, HTTP_BADREQUEST, "messages cannot be taken out of a stream");
        return;
    }
    struct requeuing *job = request_keep(r, NEW(struct requeuing), free_requeuing);
    *job = (struct requeuing){.request = r,
                              .source = cluster_link(r->cluster, queue->shard),
                              .queue = queue->settings.id};
    endpoint_add(r->ctx, &job->endpoint, &REQUEUING_OPS);
    int64_t count = DEFAULT_COUNT;
    struct amqp_error err;
    if (field_as_number(r->body, "count", MAX_COUNT, &count, &err) ||
        field_as_name(r->body, "to", &job->to, &err) ||
        (job->to.ptr && find_target(job, job->to, &(struct queue_info *){}, &err))) {
        reply_refusal(r, &err);
        return;
    }
    job->count = (size_t)count;
    job->grips = must_calloc(job->count + 1, sizeof *job->grips);
    request_proceed(r, go_on);
}

const struct route REQUEUE_ROUTES[] = {
    {EVHTTP_REQ_POST, "/api/queues/{vhost}/*/requeue", post_requeue, .access = ACCESS_MANAGEMENT},
    {},
};
