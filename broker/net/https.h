/* broker/net/https.h: TLS under libevent's HTTP server. */
#pragma once
#include "broker/net/loop.h"

/* For evhttp_set_bevcb. */
struct bufferevent *https_stream_new(struct loop *loop);
/* Once libevent has given the stream its socket, and before the loop has polled that: keeps the
 * stream from libevent until the handshake has been done off the loop. */
void https_shake_hands(struct loop *loop, struct bufferevent *stream);
