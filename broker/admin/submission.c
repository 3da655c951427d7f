/* Changing the catalog on behalf of a request. */
#include "broker/admin/request.h"

struct submission {
    struct endpoint endpoint;
    struct context *ctx;
    handler_fn *then;
    bool awaits_answer, has_changed;
    uint64_t version;
    struct amqp_error refusal; /* With code 0, there is none. */
};

static void on_event(struct endpoint *e, const Pb__Event *event)
{
    struct submission *s = CONTAINER_OF(e, struct submission, endpoint);
    s->awaits_answer = false;
    if (event->kind == PB__EVENT_KIND__REFUSED) {
        s->refusal.code = (uint16_t)event->first;
        snprintf(s->refusal.text, sizeof s->refusal.text, "%.*s",
                 BYTES_FORMAT(bytes_of_pb(event->text)));
    } else {
        s->version = event->first;
        s->has_changed = event->second;
    }
}

static const struct endpoint_ops SUBMISSION_OPS = {.event = on_event};

void submission_free(struct submission *s)
{
    if (s)
        endpoint_remove(s->ctx, &s->endpoint);
    free(s);
}

static void await_outcome(struct request *r)
{
    const struct submission *s = r->submission;
    if (s->refusal.code) {
        reply_refusal(r, &s->refusal);
    } else if (s->awaits_answer || cluster_visible_version(r->cluster) < s->version ||
               catalog_version(cluster_catalog(r->cluster)) < s->version) {
        reply_if_overdue(r, "a majority of the cluster has yet to answer; the change may still "
                            "take effect");
    } else {
        r->handler = s->then;
        r->handler(r);
    }
}

void request_submit(struct request *r, Pb__Command *command, handler_fn *then)
{
    submission_free(r->submission);
    struct submission *s = r->submission = NEW(struct submission);
    const struct catalog *catalog = cluster_catalog(r->cluster);
    *s = (struct submission){.ctx = r->ctx, .then = then, .version = catalog_version(catalog)};
    endpoint_add(r->ctx, &s->endpoint, &SUBMISSION_OPS);
    command->requester = s->endpoint.id;

    struct amqp_error err;
    enum status status =
        cluster_can_route(r->cluster) ? catalog_check(catalog, command, &err) : ST_AGAIN;
    if (status == ST_REFUSED)
        s->refusal = err;
    if (status == ST_AGAIN)
        link_send_command(cluster_link(r->cluster, CATALOG_GROUP), &command->base);
    s->awaits_answer = status == ST_AGAIN;
    request_renew_patience(r);
    r->handler = await_outcome;
    context_stay_awake(r->ctx);
}

bool request_has_changed(const struct request *r)
{
    return r->submission->has_changed;
}
