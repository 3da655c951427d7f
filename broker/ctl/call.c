#include "broker/ctl/call.h"

#include "broker/ctl/text.h"
#include "broker/ctl/trust.h"
#include "broker/version.h"

#include <event2/buffer.h>
#include <netdb.h>

/* The client keeps time itself; this only overrides libevent's 50 s. */
enum { LONGEST_SILENCE_S = 24 * 60 * 60, MAX_HEADERS_BYTES = 64 * KIB };

static const char BINARY_TYPE[] = "application/octet-stream";

static json_t *read_answer(struct evhttp_request *response)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(response);
    const char *text = (const char *)evbuffer_pullup(body, -1);
    const char *type =
        evhttp_find_header(evhttp_request_get_input_headers(response), "Content-Type");
    size_t len = evbuffer_get_length(body);
    if (len == 0)
        return json_null();
    if (type && strcmp(type, BINARY_TYPE) == 0)
        return json_stringn_nocheck(text, len);
    return json_loadb(text, len, JSON_ALLOW_NUL, nullptr);
}

static void on_answer(struct evhttp_request *response, void *arg)
{
    struct call *call = arg;
    call->status = response ? evhttp_request_get_response_code(response) : 0;
    const char *tls_problem =
        !call->status && call->url->is_tls
            ? trust_problem(evhttp_connection_get_bufferevent(call->connection))
            : nullptr;
    if (call->status) {
        call->answer = read_answer(response);
    } else if (tls_problem) {
        call->problem = tls_problem;
    } else if (!response) {
        call->problem = "the connection ended with no answer in HTTP";
    } else if (call->next_address) {
        /* Such as localhost, which is ::1 first. Not from here, as it frees this connection. */
        event_active(call->dial, 0, 0);
        return;
    } else {
        call->problem = "cannot connect";
    }
    call->is_over = true;
}

static struct evhttp_request *compose(struct call *call)
{
    struct evhttp_request *message = evhttp_request_new(on_answer, call);
    struct evkeyvalq *headers = evhttp_request_get_output_headers(message);
    evhttp_add_header(headers, "Host", call->url->authority);
    evhttp_add_header(headers, "Authorization", call->url->authorization);
    evhttp_add_header(headers, "User-Agent", "tercetctl/" TERCET_VERSION);
    evhttp_add_header(headers, "Connection", "close");
    struct bytes raw = call->request->raw_body;
    if (raw.len) {
        evhttp_add_header(headers, "Content-Type",
                          call->request->is_binary ? BINARY_TYPE : "application/json");
        evbuffer_add_reference(evhttp_request_get_output_buffer(message), raw.ptr, raw.len, nullptr,
                               nullptr);
    } else if (call->request->body) {
        char *body = json_dumps(call->request->body, JSON_COMPACT);
        evhttp_add_header(headers, "Content-Type", "application/json");
        evbuffer_add(evhttp_request_get_output_buffer(message), body, strlen(body));
        free(body);
    }
    return message;
}

static void hang_up(struct call *call)
{
    if (call->connection)
        evhttp_connection_free(call->connection);
}

static void dial_next_address(evutil_socket_t, short, void *arg)
{
    struct call *call = arg;
    const struct addrinfo *address = call->next_address;
    call->next_address = address->ai_next;
    char host[NI_MAXHOST];
    INVARIANT(getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof host, nullptr, 0,
                          NI_NUMERICHOST) == 0);

    hang_up(call);
    struct bufferevent *tls = call->url->is_tls ? trust_new_stream(call->base, call->url) : nullptr;
    call->connection =
        evhttp_connection_base_bufferevent_new(call->base, nullptr, tls, host, call->url->port);
    INVARIANT(call->connection != nullptr);
    evhttp_connection_set_timeout(call->connection, LONGEST_SILENCE_S);
    evhttp_connection_set_max_headers_size(call->connection, MAX_HEADERS_BYTES);
    char *target = text_format("%s%s", call->url->prefix, call->request->path);
    if (evhttp_make_request(call->connection, compose(call), call->request->method, target) != 0) {
        call->problem = "cannot open a socket";
        call->is_over = true;
    }
    free(target);
}

struct call *call_new(struct event_base *base, const struct url *url, const struct request *request)
{
    struct call *call = NEW(struct call);
    *call = (struct call){.url = url, .problem = "no answer", .base = base, .request = request};
    call->dial = event_new(base, -1, 0, dial_next_address, call);
    int error = getaddrinfo(url->host, nullptr, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                            &call->addresses);
    if (error) {
        call->problem = gai_strerror(error);
        call->is_over = true;
    } else {
        call->next_address = call->addresses;
        event_active(call->dial, 0, 0);
    }
    return call;
}

void call_free(struct call *call)
{
    if (!call)
        return;
    hang_up(call);
    event_free(call->dial);
    if (call->addresses)
        freeaddrinfo(call->addresses);
    json_decref(call->answer);
    free(call);
}
