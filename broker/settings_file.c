/* Reading the settings file, as people really save it. */
#include "broker/settings_loader.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>

enum { MAX_LINE_BYTES = 64 * KIB };

struct reading {
    struct loader *loader;
    FILE *file;
    int line;
    int line_of[MAX_SETTINGS];
};

static bool starts_comment(char c)
{
    return c == ';' || c == '#';
}

static bool assign_quoted(struct loader *l, const struct setting *s, char *value)
{
    char quote = *value++;
    for (char *end = strchr(value, quote); end; end = strchr(end + 1, quote)) {
        const char *after = end + 1 + strspn(end + 1, " \t");
        if (*after != '\0' && !starts_comment(*after))
            continue;
        if (s->kind == SECRET && strchr(after, quote))
            return loader_refuse(l, "cannot tell which quote ends the %s; use the other kind",
                                 s->key);
        *end = '\0';
        return loader_assign(l, s, value);
    }
    return loader_refuse(l, "the value of %s does not end with the quote that starts it", s->key);
}

static bool assign_unquoted(struct loader *l, const struct setting *s, char *value)
{
    char *end = value;
    while (*end && !(starts_comment(*end) && (end == value || isblank((unsigned char)end[-1]))))
        end++;
    if (*end && s->kind == SECRET)
        return loader_refuse(l, "cannot tell if '%c' starts a comment; put the %s in quotes", *end,
                             s->key);
    while (end > value && isblank((unsigned char)end[-1]))
        end--;
    *end = '\0';
    if (strstr(value, "\u00A0"))
        return loader_refuse(l, "%s has a no-break space; retype it, or put the value in quotes",
                             s->key);
    return loader_assign(l, s, value);
}

static int load_pair(void *reading, const char *section, const char *key, const char *value)
{
    struct reading *r = reading;
    struct loader *l = r->loader;
    if (section[0] != '\0' && strcasecmp(section, "tercet") != 0)
        return loader_refuse(l, "unknown section [%s]; the only one is [tercet]", section);
    /* With the '=' forgotten, what passes for the key may include a secret. */
    if (key[0] == '\0' || strpbrk(key, " \t"))
        return loader_refuse(l, "expected 'key = value'");

    const struct setting *s = setting_find(key, strlen(key));
    if (s == nullptr)
        return loader_refuse(l, "unknown setting '%.*s'; tercetd --help lists them", MAX_KEY_BYTES,
                             key);
    int *set_on = &r->line_of[setting_number(s)];
    if (*set_on)
        return loader_refuse(l, "%s is already set on line %d", s->key, *set_on);
    *set_on = r->line;

    char copy[MAX_LINE_BYTES];
    snprintf(copy, sizeof copy, "%s", value);
    bool quoted = copy[0] == '"' || copy[0] == '\'';
    return quoted ? assign_quoted(l, s, copy) : assign_unquoted(l, s, copy);
}

/* fgets for inih, which neither tells its handler the line nor notices a line it cannot hold. */
static char *read_line(char *line, int size, void *reading)
{
    struct reading *r = reading;
    struct loader *l = r->loader;
    SET_SOURCE(l, "%s:%d", l->path, ++r->line);
    int len = 0, c = 0;
    while (c != '\n' && len < size - 1 && (c = getc(r->file)) != EOF)
        line[len++] = (char)c;
    line[len] = '\0';

    const char *carriage_return = strchr(line, '\r');
    if (ferror(r->file))
        loader_refuse(l, "cannot read the file: %s", strerror(errno));
    else if (memchr(line, '\0', len))
        loader_refuse(l, "the file is UTF-16 or binary; save it as UTF-8");
    else if (c != '\n' && c != EOF)
        loader_refuse(l, "the line is longer than %d KiB", MAX_LINE_BYTES / KIB);
    else if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")] != '\0')
        loader_refuse(l, "lines end in CR alone; save the file with LF or CRLF");
    return len > 0 && l->error[0] == '\0' ? line : nullptr;
}

bool loader_read_file(struct loader *l)
{
    memset(l->given, 0, sizeof l->given);
    SET_SOURCE(l, "%s", l->path);
    struct reading r = {l, .file = fopen(l->path, "re")};
    if (r.file == nullptr)
        return loader_refuse(l, "cannot open the settings file: %s", strerror(errno));

    ini_allow_inline_comments = false; /* It would cut a secret at " ;", even within quotes. */
    ini_allow_multiline = false;       /* It would join an indented key to the value above. */
    ini_stop_on_first_error = true;
    ini_max_line = MAX_LINE_BYTES;
    if (ini_parse_stream(read_line, &r, load_pair, &r) != 0 && l->error[0] == '\0')
        loader_refuse(l, "expected 'key = value'");
    fclose(r.file);
    return l->error[0] == '\0';
}
