/* broker/replica/stream_cursor.h: an endpoint's place in a stream, for any protocol.
 *
 * The endpoint sends stream_cursor_op, and is answered like any consumer: DONE (call
 * stream_cursor_started), REFUSED or GONE. It ends with OP_CANCEL or OP_RELEASE. In between it
 * calls stream_cursor_allow as it has room, and stream_cursor_resume where another consumer would
 * call link_want. Neither costs a commit. */
#pragma once
#include "broker/ledger.h"
#include "broker/replica/link.h"

struct stream_cursor {
    struct link *link;
    uint64_t queue;
    struct stream_window window;
    uint64_t next_number, next_offset;

    /* Only for a reader with a name. */
    uint64_t position;
    struct ledger unsettled; /* By offset. */
    uint64_t first_requeued, stored;
};

/* The operation borrows from `packed`, which the caller frees. `flags` are those of OP_CONSUME. */
struct op stream_cursor_op(struct stream_cursor *cursor, struct link *link, uint64_t queue,
                           uint64_t endpoint, const Pb__StreamRequest *request, uint8_t flags,
                           struct writer *packed);
void stream_cursor_started(struct stream_cursor *cursor, const Pb__Event *done);
void stream_cursor_free(struct stream_cursor *cursor);

/* Lets `room` deliveries follow those that have been taken. */
void stream_cursor_allow(struct stream_cursor *cursor, uint32_t room);
/* Has the stream fed again from the first message that has not been taken. */
void stream_cursor_resume(struct stream_cursor *cursor);
/* False for a delivery that is to be ignored. Otherwise take it, or pause and resume later. */
bool stream_cursor_expects(struct stream_cursor *cursor, const struct delivery *delivery);
void stream_cursor_take(struct stream_cursor *cursor, const struct delivery *delivery);
/* Moves a named reader's stored position up to its first message that is unsettled or requeued. */
void stream_cursor_settle(struct stream_cursor *cursor, uint64_t offset, enum settlement how);
