#include "proto/frame.h"

void frame_write_heartbeat(struct writer *w)
{
    frame_extend(w, FRAME_HEARTBEAT, 0, 0);
}

void frame_write_content(struct writer *w, uint16_t channel, uint32_t frame_max,
                         struct bytes properties, struct bytes body)
{
    INVARIANT(frame_max >= FRAME_MIN_SIZE);
    frame_write_content_header(w, channel, properties, body.len);
    while (body.len) {
        size_t len = MIN(body.len, frame_max - FRAME_OVERHEAD);
        memcpy(frame_extend(w, FRAME_BODY, channel, len), body.ptr, len);
        body = bytes_from(body, len);
    }
}
