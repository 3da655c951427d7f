/* broker/net/handshakes.h: the TLS handshakes of AMQP and HTTP clients. Their arithmetic runs on a
 * thread of its own, so that no number of them holds up messages. */
#pragma once
#include "broker/net/loop.h"
#include "broker/net/renewal.h"

struct handshakes;

struct handshake_request {
    struct accepted socket;
    SSL *ssl; /* nullptr has one made, but only once the client has spoken. */
    bool asks_for_certificate;
    struct bytes plain_reply; /* For a client that does not speak TLS. It must stay valid. */
    /* Called once, from the loop. The socket and `ssl`, which may be nullptr, are the caller's. */
    void (*done)(const struct handshake_request *request, bool succeeded);
    void *context;
};

struct handshakes *handshakes_new(struct loop *loop, const struct settings *settings, int wake_fd);
/* Those under way fail. */
void handshakes_free(struct handshakes *all);
void handshakes_tick(struct handshakes *all);
void handshakes_collect(struct handshakes *all);
struct renewal *handshakes_renewal(const struct handshakes *all);
void handshakes_begin(struct handshakes *all, const struct handshake_request *request);
