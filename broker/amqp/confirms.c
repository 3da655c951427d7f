/* Publisher confirms. They go out in order, a run at a time. */
#include "broker/amqp/counting.h"

enum { CONFIRM_REFUSED = 1 << 15 };

enum status on_confirm_select(struct channel *ch, struct amqp_error *err)
{
    if (ch->mode == MODE_TRANSACTION)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "cannot switch from tx to confirm mode");
    ch->mode = MODE_CONFIRM;
    return channel_reply(ch, CONFIRM_SELECT_OK, ch->method.confirm_select.no_wait);
}

uint64_t confirms_next_tag(const struct confirms *confirms)
{
    return confirms->first_tag + arrlenu(confirms->waiting) - confirms->head;
}

static uint16_t *waiting_for(const struct confirms *confirms, uint64_t tag)
{
    return &confirms->waiting[confirms->head + (tag - confirms->first_tag)];
}

void confirms_add(struct channel *ch, uint32_t shards)
{
    arrput(ch->confirms.waiting, (uint16_t)shards);
    server_count(channel_server(ch), COUNT_PUBLISH_TO_CONFIRM, 1);
    if (shards == 0)
        channel_attend(ch);
}

void confirms_applied(struct channel *ch, uint64_t first_tag, uint64_t count)
{
    uint16_t *waiting = waiting_for(&ch->confirms, first_tag);
    for (uint64_t i = 0; i < count; i++)
        waiting[i]--;
    channel_attend(ch);
}

void confirms_refused(struct channel *ch, uint64_t tag)
{
    *waiting_for(&ch->confirms, tag) |= CONFIRM_REFUSED;
}

void confirms_flush(struct channel *ch)
{
    struct confirms *confirms = &ch->confirms;
    size_t end = arrlenu(confirms->waiting);
    while (ch->state == CHANNEL_RUNNING && confirms->head < end) {
        uint16_t outcome = confirms->waiting[confirms->head];
        if (outcome & ~CONFIRM_REFUSED)
            break;
        size_t count = 1;
        while (confirms->head + count < end && confirms->waiting[confirms->head + count] == outcome)
            count++;
        channel_count(ch, COUNT_CONFIRM, outcome ? 0 : count);
        confirms->head += count;
        confirms->first_tag += count;
        (outcome ? method_write_nack : method_write_ack)(channel_writer(ch), ch->number,
                                                         confirms->first_tag - 1, count > 1);
    }
    if (confirms->head > 0 && 2 * confirms->head >= end) {
        arrdeln(confirms->waiting, 0, confirms->head);
        confirms->head = 0;
    }
}
