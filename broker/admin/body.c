/* The body of a request: parsing it, and reading its fields. */
#include "broker/admin/request.h"

#include <event2/buffer.h>
#include <inttypes.h>

enum { MAX_STRUCTURE_BYTES = 256 * KIB };

size_t request_max_body_bytes(const struct request *r)
{
    /* A byte of a message can take six of JSON, but base64 carries any in less than two. */
    if (r->route->carries_message)
        return 2 * r->ctx->settings->max_message_bytes + MIB;
    return r->route->max_body_bytes ? r->route->max_body_bytes : SMALL_BODY_BYTES;
}

void reply_too_large(struct request *r)
{
    reply_error(r, HTTP_ENTITYTOOLARGE, "this route takes a body of at most %zu bytes",
                request_max_body_bytes(r));
}

/* Parsed, a value takes up to a hundred times its size. Only strings have reason to be long. */
static bool has_too_much_structure(struct bytes text)
{
    size_t marks = 0;
    bool in_string = false;
    for (size_t i = 0; i < text.len; i++) {
        in_string ^= text.ptr[i] == '"';
        marks += !in_string;
        i += in_string && text.ptr[i] == '\\';
    }
    return marks > MAX_STRUCTURE_BYTES;
}

static void parse(struct request *r)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(r->http);
    struct bytes text = {evbuffer_pullup(input, -1), evbuffer_get_length(input)};
    if (bytes_has_prefix(text, BYTES_LITERAL("\xEF\xBB\xBF")))
        text = bytes_from(text, 3);
    size_t flags = JSON_REJECT_DUPLICATES | (r->route->carries_message ? JSON_ALLOW_NUL : 0);
    json_error_t error = {};
    if (has_too_much_structure(text))
        r->body =
            json_sprintf("it has more than %d bytes outside its strings", MAX_STRUCTURE_BYTES);
    else if (text.len == 0)
        r->body = json_object();
    else if (!(r->body = json_loadb((const char *)text.ptr, text.len, flags, &error)))
        r->body = json_sprintf("line %d: %s", error.line, error.text);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void on_parsed(struct request *r)
{
    if (json_is_object(r->body)) {
        request_proceed(r, r->route->handler);
        return;
    }
    reply_error(r, HTTP_BADREQUEST, "the body must be a JSON object: %s",
                json_is_string(r->body) ? json_string_value(r->body)
                : r->body               ? "it is an array"
                                        : "it is not UTF-8");
}

void body_take(struct request *r)
{
    size_t size = evbuffer_get_length(evhttp_request_get_input_buffer(r->http));
    if (size > request_max_body_bytes(r))
        reply_too_large(r);
    else if (r->route->raw_body ||
             (r->route->method != EVHTTP_REQ_POST && r->route->method != EVHTTP_REQ_PUT))
        request_proceed(r, r->route->handler);
    else
        request_work(r, size, parse, on_parsed);
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

enum status field_as_flag(const json_t *object, const char *name, bool *out, struct amqp_error *err)
{
    const json_t *value = json_object_get(object, name);
    struct bytes text = bytes_of_json(value);
    if (json_is_true(value) || bytes_is(text, "true"))
        *out = true;
    else if (json_is_false(value) || bytes_is(text, "false"))
        *out = false;
    else if (!is_absent(value))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'%s' must be true or false", name);
    return ST_OK;
}

enum status field_as_name(const json_t *object, const char *name, struct bytes *out,
                          struct amqp_error *err)
{
    const json_t *value = json_object_get(object, name);
    if (is_absent(value))
        return ST_OK;
    if (!json_is_string(value) || json_string_length(value) > UINT8_MAX)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'%s' must be a string of at most %d bytes", name, UINT8_MAX);
    *out = bytes_of_json(value);
    return ST_OK;
}

enum status field_as_number(const json_t *object, const char *name, int64_t max, int64_t *out,
                            struct amqp_error *err)
{
    const json_t *value = json_object_get(object, name);
    if (is_absent(value))
        return ST_OK;
    char *end = nullptr;
    int64_t number = json_is_integer(value)      ? json_integer_value(value)
                     : json_string_length(value) ? strtoll(json_string_value(value), &end, 10)
                                                 : -1;
    if (number < 0 || number > max || (end && *end))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "'%s' must be a whole number from 0 to %" PRId64, name, max);
    *out = number;
    return ST_OK;
}

enum status field_as_table(const json_t *object, const char *name, struct writer *out,
                           struct amqp_error *err)
{
    json_t *value = json_object_get(object, name);
    /* Erlang and PHP write an empty object so. */
    if (is_absent(value) || (json_is_array(value) && json_array_size(value) == 0))
        return ST_OK;
    if (!json_is_object(value))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'%s' must be an object", name);
    return table_of_json(value, out, err);
}
