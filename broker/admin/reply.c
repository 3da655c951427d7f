/* Answering a request. */
#include "broker/admin/request.h"

#include <event2/buffer.h>
#include <stdarg.h>

static const struct outcome {
    int status;
    const char *error;
} ERRORS[] = {
    {HTTP_BADREQUEST, "bad_request"},
    {HTTP_UNAUTHORIZED, "not_authorized"},
    {HTTP_NOTFOUND, "not_found"},
    {HTTP_BADMETHOD, "method_not_allowed"},
    {HTTP_CONFLICT, "refused"},
    {HTTP_GONE, "removed"},
    {HTTP_UNSUPPORTED_TYPE, "bad_request"},
    {HTTP_SERVUNAVAIL, "unavailable"},
};

void reply_append(struct request *r, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT);
    INVARIANT(text != NULL);
    evbuffer_add(evhttp_request_get_output_buffer(r->http), text, strlen(text));
    free(text);
    json_decref(value);
}

void reply_written(struct request *r, int status)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(r->http);
    struct evbuffer *output = evhttp_request_get_output_buffer(r->http);
    evhttp_add_header(headers, "Content-Type", "application/json");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    /* libevent would send the body, and the client take it for the next answer. */
    if (evhttp_request_get_command(r->http) == EVHTTP_REQ_HEAD)
        evbuffer_drain(output, evbuffer_get_length(output));
    evhttp_send_reply(r->http, status, NULL, NULL);
    r->http = NULL;
}

void reply_json(struct request *r, int status, json_t *body)
{
    struct evbuffer *output = evhttp_request_get_output_buffer(r->http);
    evbuffer_drain(output, evbuffer_get_length(output));
    reply_append(r, body);
    reply_written(r, status);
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
                         status == HTTP_GONE ? json_of_text(r->ctx->settings->name) : NULL));
}

void reply_if_overdue(struct request *r, const char *reason)
{
    if (r->ctx->now_ms >= r->deadline_ms)
        reply_error(r, HTTP_SERVUNAVAIL, "%s", reason);
}
