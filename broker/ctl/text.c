#include "broker/ctl/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <wchar.h>

enum { ESCAPE_COLUMNS = sizeof "\\xff" - 1 };

struct glyph {
    size_t len, columns;
    bool is_escaped;
};

static bool reorders_line(wchar_t c)
{
    return (c >= 0x202A && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}

static struct glyph first_glyph(struct bytes text)
{
    wchar_t c = 0;
    size_t len = mbrtowc(&c, (const char *)text.ptr, text.len, &(mbstate_t){});
    if (len == 0 || len > text.len || wcwidth(c) < 0 || reorders_line(c))
        return (struct glyph){.len = 1, .columns = ESCAPE_COLUMNS, .is_escaped = true};
    return (struct glyph){.len = len, .columns = (size_t)wcwidth(c)};
}

size_t text_write(FILE *out, struct bytes text, size_t max_columns)
{
    size_t columns = 0;
    while (text.len) {
        struct glyph glyph = first_glyph(text);
        if (glyph.columns > max_columns - columns)
            break;
        if (out && glyph.is_escaped)
            fprintf(out, "\\x%02x", text.ptr[0]);
        else if (out)
            fwrite(text.ptr, 1, glyph.len, out);
        columns += glyph.columns;
        text = bytes_from(text, glyph.len);
    }
    return columns;
}

bool text_is_plain(struct bytes text)
{
    for (struct glyph glyph; text.len; text = bytes_from(text, glyph.len)) {
        glyph = first_glyph(text);
        if (glyph.is_escaped)
            return false;
    }
    return true;
}

#define FORMAT_ARGUMENTS(format)                                                                   \
    ({                                                                                             \
        char *formatted;                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        INVARIANT(vasprintf(&formatted, format, arguments) >= 0);                                  \
        va_end(arguments);                                                                         \
        formatted;                                                                                 \
    })

char *text_format(const char *format, ...)
{
    return FORMAT_ARGUMENTS(format);
}

void text_line(FILE *out, const char *format, ...)
{
    char *line = FORMAT_ARGUMENTS(format);
    text_write(out, bytes_of_string(line), SIZE_MAX);
    fputc('\n', out);
    free(line);
}

char *text_without_password(const char *text)
{
    const char *at = strrchr(text, '@');
    const char *scheme_end = strstr(text, "://");
    if (!at)
        return text_format("%s", text);

    const char *user = at;
    if (scheme_end && scheme_end < at)
        user = scheme_end + strlen("://");
    else
        while (user > text && user[-1] != ' ')
            user--;
    const char *colon = memchr(user, ':', (size_t)(at - user));
    return colon ? text_format("%.*s:***%s", (int)(colon - text), text, at)
                 : text_format("%s", text);
}

struct short_text text_size(int64_t bytes)
{
    static const char *const UNITS[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 999.95; unit++)
        amount /= 1000;
    struct short_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 1 : 0, amount, UNITS[unit]);
    return size;
}

struct short_text text_count(int64_t count, const char *noun)
{
    struct short_text counted;
    snprintf(counted.text, sizeof counted.text, "%" PRId64 " %s%s", count, noun,
             count == 1 ? "" : "s");
    return counted;
}
