/* broker/net/wire.h: one socket to a peer, carrying envelopes and their payloads. */
#pragma once
#include "broker/net/loop.h"
#include "broker/net/tls.h"
#include "proto/buffer.h"
#include "proto/peer.pb-c.h"

struct wire {
    struct loop *loop;
    int fd;
    struct tls *tls; /* Or nullptr. */
    struct event *readable, *writable;
    size_t max_frame_bytes;
    /* Called for each frame. It may set `broken`, and may not free the wire. */
    void (*received)(struct wire *wire, const Pb__Envelope *envelope, struct span payload);
    bool broken; /* Its owner frees it, outside its callbacks. */
    bool heard;  /* Set whenever bytes come. */

    uint8_t sizes[8]; /* Of the frame that is coming in. */
    size_t sizes_len;
    struct buffer *frame;
    size_t frame_len;

    struct span *queue; /* To be sent, followed by `tail`. */
    struct writer tail;
    size_t queued_bytes;
    bool blocked;
};

void wire_open(struct wire *wire, struct loop *loop, int fd);
/* From `received`: all that follows, either way, goes through `ssl`, which the wire takes over. */
void wire_encrypt(struct wire *wire, SSL *ssl);
void wire_close(struct wire *wire);
void wire_send(struct wire *wire, const Pb__Envelope *envelope, const struct span *payload,
               size_t payload_count);
void wire_flush(struct wire *wire);
