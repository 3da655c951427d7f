#include "broker/admin/acting.h"

bool acting_begin(struct request *r)
{
    struct amqp_error err;
    r->agent = agent_new(r->server, r->user, r->vhost, &err);
    request_renew_patience(r);
    if (!r->agent) {
        err.code = AMQP_ACCESS_REFUSED;
        reply_refusal(r, &err);
    }
    return r->agent != nullptr;
}

bool acting_await(struct request *r, struct agent_reply *out)
{
    struct amqp_error err;
    enum status status = agent_next(r->agent, out, &err);
    if (status == ST_REFUSED)
        reply_refusal(r, &err);
    else if (status == ST_AGAIN)
        reply_if_overdue(r,
                         "the cluster has yet to answer, for lack of a majority or because of an "
                         "alarm; the request may still take effect");
    else
        request_renew_patience(r);
    return status == ST_OK;
}

static void await_done(struct request *r)
{
    if (acting_await(r, &(struct agent_reply){}))
        reply_written(r, *(int *)r->state);
}

void act(struct request *r, const struct agent_call *call, int status)
{
    for (size_t i = 0; i < ARRAY_LEN(call->names) && r->http; i++)
        if (call->names[i].len > UINT8_MAX)
            reply_error(r, HTTP_BADREQUEST, "a name may have at most %d bytes", UINT8_MAX);
    if (!r->http || !acting_begin(r))
        return;
    agent_call(r->agent, call);
    *(int *)request_keep(r, NEW(int), free) = status;
    r->handler = await_done;
}
