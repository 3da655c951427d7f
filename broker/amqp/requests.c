/* What a channel asks of the cluster, and how the answers reach it. */
#include "broker/amqp/channel.h"

void channel_used(struct channel *ch, struct link *link)
{
    uint32_t group = link_group(link);
    while (arrlenu(ch->marks) <= group)
        arrput(ch->marks, 0);
    ch->marks[group] = link_mark(link);
}

void channel_send(struct channel *ch, struct link *link, const struct op *op)
{
    link_send(link, op);
    channel_used(ch, link);
}

enum status channel_then(struct channel *ch, channel_step *step)
{
    ch->resume = step;
    channel_attend(ch);
    return ST_OK;
}

enum status channel_ask_queue(struct channel *ch, const struct queue_info *queue, struct op op,
                              channel_step *step)
{
    op.subject = op.subject ? op.subject : ch->endpoint.id;
    op.first = ch->queue_id = queue->settings.id;
    channel_send(ch, cluster_link(channel_cluster(ch), queue->shard), &op);
    ch->awaited++;
    return channel_then(ch, step);
}

static enum status submit(struct channel *ch, Pb__Command *command, struct amqp_error *err)
{
    command->requester = ch->endpoint.id;
    command->connection = channel_connection_id(ch);
    /* Without a lease our copy may lack the very thing that the command is about. */
    enum status status = cluster_can_route(channel_cluster(ch))
                             ? catalog_check(channel_catalog(ch), command, err)
                             : ST_AGAIN;
    if (status == ST_OK) {
        /* What we found may be another client's change, which not every node has yet. */
        ch->awaited_version = catalog_version(channel_catalog(ch));
    } else if (status == ST_AGAIN) {
        struct link *link = cluster_link(channel_cluster(ch), CATALOG_GROUP);
        link_send_command(link, &command->base);
        channel_used(ch, link);
        ch->awaited++;
    }
    return status;
}

static enum status check_catalog_answer(struct channel *ch, struct amqp_error *err)
{
    if (ch->answer.kind != PB__EVENT_KIND__REFUSED)
        return channel_then(ch, ch->after_catalog);
    err->code = (uint16_t)ch->answer.first;
    snprintf(err->text, sizeof err->text, "%.*s", BYTES_FORMAT(bytes_of_pb(ch->answer.text)));
    return ST_REFUSED;
}

enum status channel_ask_catalog(struct channel *ch, Pb__Command *command, channel_step *step,
                                struct amqp_error *err)
{
    if (submit(ch, command, err) == ST_REFUSED)
        return ST_REFUSED;
    ch->answer.kind = PB__EVENT_KIND__CHANGED;
    ch->answer.second = false;
    ch->after_catalog = step;
    return channel_then(ch, check_catalog_answer);
}

void channel_forget_queue(struct channel *ch, uint64_t queue)
{
    Pb__Command command = PB__COMMAND__INIT;
    command.action_case = PB__COMMAND__ACTION_FORGET_QUEUE;
    command.forget_queue = queue;
    submit(ch, &command, &(struct amqp_error){});
}

void channel_await_sent(const struct channel *ch, struct channel *waiter)
{
    for (uint32_t group = 0; group < arrlenu(ch->marks); group++) {
        struct link *link = cluster_link(channel_cluster(ch), group);
        if (link_has_applied(link, ch->marks[group]))
            continue;
        link_await(link, (struct receipt){.endpoint = waiter->endpoint.id});
        channel_used(waiter, link);
        waiter->awaited++;
    }
}

enum status channel_retry_without_queue(struct channel *ch)
{
    channel_forget_queue(ch, ch->queue_id);
    return channel_then(ch, channel_run_method);
}

/* A channel that has failed since it asked awaits nothing. */
static void count_answer(struct channel *ch)
{
    if (ch->awaited > 0 && --ch->awaited == 0)
        channel_attend(ch);
}

void channel_take_answer(struct channel *ch, const Pb__Event *event)
{
    free(ch->answer.text.data);
    ch->answer = *event;
    ch->answer.text = event->text.len ? pb_of_bytes(bytes_copy(bytes_of_pb(event->text)))
                                      : (ProtobufCBinaryData){};
    ch->give_up_ms = 0;
    if (event->kind == PB__EVENT_KIND__CHANGED)
        ch->awaited_version = event->first;
    count_answer(ch);
}

static void on_event(struct endpoint *e, const Pb__Event *event)
{
    struct channel *ch = CONTAINER_OF(e, struct channel, endpoint);
    bool about_reply =
        event->kind == PB__EVENT_KIND__PRESENT || event->kind == PB__EVENT_KIND__ABSENT;
    if (ch->awaited == 0 || (about_reply && !ch->give_up_ms))
        return;
    if (event->kind == PB__EVENT_KIND__AUTO_DELETED)
        channel_forget_queue(ch, event->first);
    else
        channel_take_answer(ch, event);
}

static void on_refused(struct endpoint *e, uint64_t tag)
{
    struct channel *ch = CONTAINER_OF(e, struct channel, endpoint);
    if (ch->mode == MODE_CONFIRM)
        confirms_refused(ch, tag);
    else
        ch->transaction.refused = true;
}

static void on_applied(struct endpoint *e, uint64_t first_tag, uint64_t count)
{
    struct channel *ch = CONTAINER_OF(e, struct channel, endpoint);
    if (first_tag == 0)
        count_answer(ch);
    else if (ch->mode == MODE_CONFIRM)
        confirms_applied(ch, first_tag, count);
}

static bool depends_on(const struct channel *ch, const struct link *link)
{
    uint32_t group = link_group(link);
    if (group < arrlenu(ch->marks) && !link_has_applied(link, ch->marks[group]))
        return true;
    /* It waits for a lease or for visibility, or owns queues that go with the link. */
    return group == CATALOG_GROUP &&
           ((!channel_is_idle(ch) && ch->awaited == 0) || ch->connection->has_exclusive);
}

void channel_lose_link(struct channel *ch)
{
    struct amqp_error err;
    amqp_error_set(&err, AMQP_CONNECTION_FORCED,
                   "this node has lost touch with a majority of the cluster; connect to another");
    connection_fail(ch->connection, &err, 0);
}

static void on_link_lost(struct endpoint *e, struct link *link)
{
    struct channel *ch = CONTAINER_OF(e, struct channel, endpoint);
    if (ch->state == CHANNEL_RUNNING && depends_on(ch, link))
        channel_lose_link(ch);
}

const struct endpoint_ops CHANNEL_OPS = {
    .event = on_event,
    .refused = on_refused,
    .applied = on_applied,
    .reply = direct_reply_take,
    .link_lost = on_link_lost,
};
