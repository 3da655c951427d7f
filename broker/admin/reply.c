/* Answering a request. */
#include "broker/admin/callers.h"
#include "broker/admin/columns.h"
#include "broker/admin/json_text.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <stdarg.h>

enum { CHUNK_BYTES = 64 * KIB, MAX_UNSENT_BYTES = 256 * KIB, STALL_MS = 2000 };

static const struct outcome {
    int status;
    const char *error;
} ERRORS[] = {
    {HTTP_BADREQUEST, "bad_request"},
    {HTTP_UNAUTHORIZED, "not_authorised"},
    {HTTP_FORBIDDEN, "forbidden"},
    {HTTP_NOTFOUND, "not_found"},
    {HTTP_ENTITYTOOLARGE, "bad_request"},
    {HTTP_BADMETHOD, "method_not_allowed"},
    {HTTP_CONFLICT, "refused"},
    {HTTP_PRECONDITION_FAILED, "precondition_failed"},
    {HTTP_GONE, "removed"},
    {HTTP_UNSUPPORTED_TYPE, "bad_request"},
    {HTTP_SERVUNAVAIL, "unavailable"},
};

static struct evbuffer *output_of(const struct request *r)
{
    return evhttp_request_get_output_buffer(r->http);
}

void reply_append_text(struct request *r, struct bytes text)
{
    evbuffer_add(output_of(r), text.ptr, text.len);
}

void reply_append(struct request *r, json_t *value)
{
    struct writer text = {};
    write_json(&text, value);
    reply_append_text(r, writer_bytes(&text));
    writer_free(&text);
    json_decref(value);
}

static void add_headers(struct request *r, int status)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(r->http);
    if (!evhttp_find_header(headers, "Content-Type"))
        evhttp_add_header(headers, "Content-Type", "application/json");
    if (!evhttp_find_header(headers, "Cache-Control"))
        evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    /* A page that asks for the login itself does not want the browser's dialogue. */
    if (status == HTTP_UNAUTHORIZED && !*request_header(r, "X-Requested-With"))
        evhttp_add_header(headers, "WWW-Authenticate", "Basic realm=\"Tercet\", charset=\"UTF-8\"");
}

static void drop_output(struct request *r)
{
    evbuffer_drain(output_of(r), evbuffer_get_length(output_of(r)));
}

static void send_chunk(struct request *r)
{
    if (!r->is_streaming) {
        /* HTTP/1.0 has no chunks, so the end of the connection has to mark the answer's. */
        if (strcasecmp(request_header(r, "Connection"), "keep-alive") == 0)
            evhttp_remove_header(evhttp_request_get_input_headers(r->http), "Connection");
        add_headers(r, HTTP_OK);
        struct evbuffer *first = evbuffer_new();
        evbuffer_add_buffer(first, output_of(r));
        evhttp_send_reply_start(r->http, HTTP_OK, "OK");
        evbuffer_add_buffer(output_of(r), first);
        evbuffer_free(first);
        r->is_streaming = true;
    }
    evhttp_send_reply_chunk(r->http, output_of(r));
    drop_output(r);
}

/* The client sees that the answer is not whole. */
static void cut_short(struct request *r)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(r->http);
    if (connection)
        evhttp_connection_free(connection);
    else
        evhttp_request_free(r->http);
    r->http = nullptr;
}

bool reply_has_room(struct request *r)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(r->http);
    if (!connection) {
        cut_short(r);
        return false;
    }
    if (evbuffer_get_length(output_of(r)) >= CHUNK_BYTES)
        send_chunk(r);
    struct evbuffer *unsent = bufferevent_get_output(evhttp_connection_get_bufferevent(connection));
    if (evbuffer_get_length(unsent) < MAX_UNSENT_BYTES) {
        r->read_ms = r->ctx->now_ms;
        return request_has_time(r);
    }
    if (r->reserved && r->ctx->now_ms > r->read_ms + STALL_MS && admin_is_crowded(r->admin))
        cut_short(r);
    return false;
}

void reply_written(struct request *r, int status)
{
    if (r->is_streaming) {
        send_chunk(r);
        evhttp_send_reply_end(r->http);
    } else {
        add_headers(r, status);
        /* libevent would send the body, and the client take it for the next answer. */
        if (evhttp_request_get_command(r->http) == EVHTTP_REQ_HEAD)
            drop_output(r);
        if (r->trial_for)
            caller_turn_down(r, status);
        evhttp_send_reply(r->http, status, nullptr, nullptr);
    }
    r->http = nullptr;
}

void reply_json(struct request *r, int status, json_t *body)
{
    if (r->is_streaming) {
        json_decref(body);
        cut_short(r);
        return;
    }
    drop_output(r);
    evhttp_remove_header(evhttp_request_get_output_headers(r->http), "Content-Type");
    reply_append(r, columns_keep(body, status == HTTP_OK ? request_query(r, "columns") : nullptr));
    reply_written(r, status);
}

void reply_created(struct request *r)
{
    reply_written(r, HTTP_CREATED);
}

void reply_no_content(struct request *r)
{
    reply_written(r, HTTP_NOCONTENT);
}

void reply_created_if_changed(struct request *r)
{
    reply_written(r, request_has_changed(r) ? HTTP_CREATED : HTTP_NOCONTENT);
}

void reply_not_found(struct request *r)
{
    reply_json(r, HTTP_NOTFOUND,
               json_pack("{s:s, s:s}", "error", "Object Not Found", "reason", "Not Found"));
}

void reply_refusal(struct request *r, const struct amqp_error *err)
{
    int status = err->code == AMQP_NOT_FOUND           ? HTTP_NOTFOUND
                 : err->code == AMQP_ACCESS_REFUSED    ? HTTP_UNAUTHORIZED
                 : err->code == AMQP_CONNECTION_FORCED ? HTTP_SERVUNAVAIL
                                                       : HTTP_BADREQUEST;
    reply_error(r, status, "%s", amqp_error_reason(err));
}

void reply_error(struct request *r, int status, const char *format, ...)
{
    char reason[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);

    const struct outcome *outcome = ERRORS;
    while (outcome->status != status)
        INVARIANT(++outcome < ERRORS + ARRAY_LEN(ERRORS));
    reply_json(r, status,
               json_pack("{s:s, s:o, s:o*}", "error", outcome->error, "reason",
                         json_of_text(reason), "node",
                         status == HTTP_GONE ? json_of_text(r->ctx->settings->name) : nullptr));
}

void reply_if_overdue(struct request *r, const char *reason)
{
    if (r->ctx->now_ms >= r->deadline_ms)
        reply_error(r, HTTP_SERVUNAVAIL, "%s", reason);
}
