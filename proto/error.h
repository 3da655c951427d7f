/* proto/error.h: AMQP reply codes, and the text that goes with them in a close method. */
#pragma once
#include "proto/bytes.h"

enum amqp_code {
    AMQP_REPLY_SUCCESS = 200,
    AMQP_REDIRECT = 302,
    AMQP_CONTENT_TOO_LARGE = 311,
    AMQP_NO_ROUTE = 312,
    AMQP_NO_CONSUMERS = 313,
    AMQP_CONNECTION_FORCED = 320,
    AMQP_INVALID_PATH = 402,
    AMQP_ACCESS_REFUSED = 403,
    AMQP_NOT_FOUND = 404,
    AMQP_RESOURCE_LOCKED = 405,
    AMQP_PRECONDITION_FAILED = 406,
    AMQP_FRAME_ERROR = 501,
    AMQP_SYNTAX_ERROR = 502,
    AMQP_COMMAND_INVALID = 503,
    AMQP_CHANNEL_ERROR = 504,
    AMQP_UNEXPECTED_FRAME = 505,
    AMQP_RESOURCE_ERROR = 506,
    AMQP_NOT_ALLOWED = 530,
    AMQP_NOT_IMPLEMENTED = 540,
    AMQP_INTERNAL_ERROR = 541,
};

struct amqp_error {
    uint16_t code;
    char text[256]; /* Valid UTF-8 that fits a short string. */
};

/* A hard error closes the connection, a soft one only the channel. */
bool amqp_error_is_hard(uint16_t code);

/* The text is the code's name, " - " and as many whole characters of the message as fit. */
[[gnu::cold, gnu::format(printf, 3, 4)]]
void amqp_error_set(struct amqp_error *err, uint16_t code, const char *format, ...);

/* Sets `err` and yields ST_REFUSED. A macro, so that the compiler sees which paths fail. */
#define amqp_refuse(err, code, ...)                                                                \
    ({                                                                                             \
        amqp_error_set(err, code, __VA_ARGS__);                                                    \
        (enum status) ST_REFUSED;                                                                  \
    })

/* The text without the code's name. */
static inline const char *amqp_error_reason(const struct amqp_error *err)
{
    const char *dash = strstr(err->text, " - ");
    return dash ? dash + strlen(" - ") : err->text;
}

/* Whether `text` is well-formed UTF-8, as names and reply texts must be. */
bool amqp_text_is_valid(struct bytes text);
