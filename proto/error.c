#include "proto/error.h"

#include <stdarg.h>

enum { UTF8_CHARACTER_MAX = 4 };

static const struct reply_code {
    uint16_t code;
    const char *name;
    bool hard;
} reply_codes[] = {
    {AMQP_REPLY_SUCCESS, "REPLY_SUCCESS", false},
    {AMQP_REDIRECT, "REDIRECT", true},
    {AMQP_CONTENT_TOO_LARGE, "CONTENT_TOO_LARGE", false},
    {AMQP_NO_ROUTE, "NO_ROUTE", false},
    {AMQP_NO_CONSUMERS, "NO_CONSUMERS", false},
    {AMQP_CONNECTION_FORCED, "CONNECTION_FORCED", true},
    {AMQP_INVALID_PATH, "INVALID_PATH", true},
    {AMQP_ACCESS_REFUSED, "ACCESS_REFUSED", false},
    {AMQP_NOT_FOUND, "NOT_FOUND", false},
    {AMQP_RESOURCE_LOCKED, "RESOURCE_LOCKED", false},
    {AMQP_PRECONDITION_FAILED, "PRECONDITION_FAILED", false},
    {AMQP_FRAME_ERROR, "FRAME_ERROR", true},
    {AMQP_SYNTAX_ERROR, "SYNTAX_ERROR", true},
    {AMQP_COMMAND_INVALID, "COMMAND_INVALID", true},
    {AMQP_CHANNEL_ERROR, "CHANNEL_ERROR", true},
    {AMQP_UNEXPECTED_FRAME, "UNEXPECTED_FRAME", true},
    {AMQP_RESOURCE_ERROR, "RESOURCE_ERROR", true},
    {AMQP_NOT_ALLOWED, "NOT_ALLOWED", true},
    {AMQP_NOT_IMPLEMENTED, "NOT_IMPLEMENTED", true},
    {AMQP_INTERNAL_ERROR, "INTERNAL_ERROR", true},
};

static struct reply_code find_code(uint16_t code)
{
    for (size_t i = 0; i < ARRAY_LEN(reply_codes); i++)
        if (reply_codes[i].code == code)
            return reply_codes[i];
    return (struct reply_code){code, "UNKNOWN", true};
}

static const char *code_name(uint16_t code)
{
    return find_code(code).name;
}

bool amqp_error_is_hard(uint16_t code)
{
    return find_code(code).hard;
}

/* The length of the character that starts `text`, or 0 if it is malformed. */
static size_t character_len(struct bytes text)
{
    static const uint32_t least_for_len[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t lead = text.ptr[0];
    if (lead < 0x80)
        return 1;

    size_t len = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead >= 0xF8 || len > text.len)
        return 0;
    uint32_t point = lead & (0x7F >> len);
    for (size_t i = 1; i < len; i++) {
        if ((text.ptr[i] & 0xC0) != 0x80)
            return 0;
        point = point << 6 | (text.ptr[i] & 0x3F);
    }
    bool surrogate = point >= 0xD800 && point <= 0xDFFF;
    return point < least_for_len[len] || point > 0x10FFFF || surrogate ? 0 : len;
}

bool amqp_text_is_valid(struct bytes text)
{
    while (text.len) {
        size_t len = character_len(text);
        if (len == 0)
            return false;
        text = bytes_from(text, len);
    }
    return true;
}

void amqp_error_set(struct amqp_error *err, uint16_t code, const char *format, ...)
{
    /* With room to see the whole of a character that straddles the limit. */
    char full[sizeof err->text + UTF8_CHARACTER_MAX];
    size_t prefix_len = (size_t)snprintf(full, sizeof full, "%s - ", code_name(code));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(full + prefix_len, sizeof full - prefix_len, format, arguments);
    va_end(arguments);

    /* Messages quote the client's bytes, and some clients throw on a reply that is not UTF-8. */
    struct bytes text = bytes_of_string(full);
    size_t end = 0;
    while (end < text.len) {
        size_t len = character_len(bytes_from(text, end));
        if (len == 0) {
            full[end] = '?';
            len = 1;
        }
        if (end + len >= sizeof err->text)
            break;
        end += len;
    }
    err->code = code;
    memcpy(err->text, full, end);
    err->text[end] = '\0';
}
