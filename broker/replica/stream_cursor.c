#include "broker/replica/stream_cursor.h"

/* Numbers leap at each resumption, so that nothing still on its way passes for what follows. */
static constexpr uint64_t NUMBER_LEAP = UINT64_C(1) << 24;

struct op stream_cursor_op(struct stream_cursor *cursor, struct link *link, uint64_t queue,
                           uint64_t endpoint, const Pb__StreamRequest *request, uint8_t flags,
                           struct writer *packed)
{
    *cursor =
        (struct stream_cursor){link, queue, {.consumer = endpoint}, .first_requeued = UINT64_MAX};
    write_protobuf(packed, &request->base);
    return (struct op){OP_READ, flags, endpoint, .first = queue, .targets = writer_bytes(packed)};
}

void stream_cursor_started(struct stream_cursor *cursor, const Pb__Event *done)
{
    cursor->position = done->first;
}

void stream_cursor_free(struct stream_cursor *cursor)
{
    ledger_free(&cursor->unsettled);
}

void stream_cursor_allow(struct stream_cursor *cursor, uint32_t room)
{
    uint64_t credit = cursor->next_number + MIN(room, NUMBER_LEAP - 1);
    if (credit <= cursor->window.credit)
        return;
    cursor->window.credit = credit;
    link_read(cursor->link, &cursor->window);
}

void stream_cursor_resume(struct stream_cursor *cursor)
{
    struct stream_window *window = &cursor->window;
    window->credit = MAX(window->credit, cursor->next_number) + NUMBER_LEAP;
    window->number = cursor->next_number += NUMBER_LEAP;
    window->offset = cursor->next_offset;
    link_read(cursor->link, window);
}

bool stream_cursor_expects(struct stream_cursor *cursor, const struct delivery *delivery)
{
    if (delivery->number == cursor->next_number) {
        /* What a filter has passed over need not be looked at again after a pause. */
        cursor->next_offset = delivery->offset;
        return true;
    }
    /* From a replica that was told our window before it had heard of us. */
    if (delivery->number == 0)
        stream_cursor_resume(cursor);
    return false;
}

void stream_cursor_take(struct stream_cursor *cursor, const struct delivery *delivery)
{
    cursor->next_number++;
    cursor->next_offset = delivery->offset + 1;
    if (cursor->position)
        ledger_append(&cursor->unsettled, (struct ledger_item){delivery->offset, cursor, 0, 0});
}

void stream_cursor_settle(struct stream_cursor *cursor, uint64_t offset, enum settlement how)
{
    if (!cursor->position)
        return;
    ledger_remove(&cursor->unsettled, ledger_seek(&cursor->unsettled, offset));
    if (how == SETTLE_FAILED || how == SETTLE_RETURNED)
        cursor->first_requeued = MIN(cursor->first_requeued, offset);
    const struct ledger_item *oldest = ledger_seek(&cursor->unsettled, 0);
    uint64_t resume_at = MIN(oldest ? oldest->key : cursor->next_offset, cursor->first_requeued);
    if (resume_at <= cursor->stored)
        return;
    cursor->stored = resume_at;
    link_store_position(cursor->link, cursor->queue, cursor->position, resume_at);
}
