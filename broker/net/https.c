#include "broker/net/https.h"

#include "broker/net/handshakes.h"

#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>

static const char TLS_ONLY[] =
    "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n"
    "Content-Length: 69\r\n\r\n"
    "{\"error\":\"bad_request\",\"reason\":\"this port speaks TLS; use https://\"}";

struct bufferevent *https_stream_new(struct loop *loop)
{
    struct bufferevent *stream = bufferevent_openssl_socket_new(
        loop->base, -1, renewal_new_session(handshakes_renewal(loop->handshakes)),
        BUFFEREVENT_SSL_ACCEPTING, BEV_OPT_CLOSE_ON_FREE);
    INVARIANT(stream != nullptr);
    bufferevent_openssl_set_allow_dirty_shutdown(stream, true);
    return stream;
}

static void on_handshake(const struct handshake_request *request, bool succeeded)
{
    struct bufferevent *stream = request->context;
    bufferevent_event_cb owner;
    bufferevent_getcb(stream, nullptr, nullptr, &owner, nullptr);
    if (owner && succeeded)
        bufferevent_enable(stream, EV_READ);
    else if (owner)
        bufferevent_trigger_event(stream, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
    bufferevent_decref(stream);
}

void https_shake_hands(struct loop *loop, struct bufferevent *stream)
{
    struct handshake_request request = {.socket = socket_describe(bufferevent_getfd(stream)),
                                        .ssl = bufferevent_openssl_get_ssl(stream),
                                        .plain_reply = BYTES_LITERAL(TLS_ONLY),
                                        .done = on_handshake,
                                        .context = stream};
    bufferevent_incref(stream);
    bufferevent_disable(stream, EV_READ | EV_WRITE);
    handshakes_begin(loop->handshakes, &request);
}
