#include "broker/settings_values.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>

#define DIGITS "0123456789"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_." DIGITS

struct unit {
    const char *name;
    double factor;
};

static const struct unit SIZE_UNITS[] = {
    {"", 1},         {"B", 1},      {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30},
    {"TiB", 0x1p40}, {"K", 0x1p10}, {"M", 0x1p20},   {"G", 0x1p30},   {"T", 0x1p40},
    {"kB", 1e3},     {"MB", 1e6},   {"GB", 1e9},     {"TB", 1e12},    {nullptr, 0},
};

/* No bare number: people would disagree on whether it means seconds or milliseconds. */
static const struct unit DURATION_UNITS[] = {
    {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"min", 60e3}, {"h", 3600e3}, {nullptr, 0},
};

/* An amount too large to hold becomes UINT64_MAX, for the caller's range check to refuse. */
static bool parse_amount(const char *text, const struct unit *units, uint64_t *out)
{
    char *end;
    double number = strtod(text, &end);
    if (end == text || end != text + strspn(text, DIGITS "."))
        return false;

    end += strspn(end, " ");
    for (const struct unit *unit = units; unit->name; unit++) {
        if (strcasecmp(end, unit->name) == 0) {
            double amount = number * unit->factor + 0.5;
            *out = amount < 0x1p63 ? (uint64_t)amount : UINT64_MAX;
            return true;
        }
    }
    return false;
}

const char *settings_parse_count(const char *text, uint64_t *count)
{
    *count = strtoull(text, nullptr, 10);
    return text[0] && text[strspn(text, DIGITS)] == '\0' ? nullptr : "expected a whole number";
}

const char *settings_parse_size(const char *text, uint64_t *bytes)
{
    return parse_amount(text, SIZE_UNITS, bytes) ? nullptr
                                                 : "expected a size such as 64KiB, 128MiB or 2GiB";
}

const char *settings_parse_duration(const char *text, uint64_t *ms)
{
    return parse_amount(text, DURATION_UNITS, ms)
               ? nullptr
               : "expected a duration with its unit, such as 1500ms, 5s or 2min";
}

static const char *check_host(const char *host, bool bracketed)
{
    struct in6_addr scratch;
    if (bracketed)
        return inet_pton(AF_INET6, host, &scratch) == 1 ? nullptr
                                                        : "not an IPv6 address in brackets";
    if (host[0] == '\0')
        return "the host is missing; 0.0.0.0 means every IPv4 interface";
    if (host[strspn(host, HOST_CHARACTERS)] != '\0')
        return "expected host:port, with an IPv6 address in brackets as in [::1]:5672";
    if (host[strspn(host, DIGITS ".")] == '\0' && inet_pton(AF_INET, host, &scratch) != 1)
        return "not an IPv4 address";
    return nullptr;
}

const char *settings_parse_address(const char *text, struct address *out)
{
    const char *colon = strrchr(text, ':');
    if (colon == nullptr || strchr(colon, ']'))
        return "expected host:port, such as 127.0.0.1:5672";

    const char *digits = colon + 1;
    unsigned long port = strtoul(digits, nullptr, 10);
    if (digits[strspn(digits, DIGITS)] != '\0' || port < 1 || port > UINT16_MAX)
        return "the port must be a number from 1 to 65535";

    bool bracketed = text[0] == '[' && colon[-1] == ']';
    size_t host_len = (size_t)(colon - text) - (bracketed ? 2 : 0);
    if (host_len >= sizeof out->host)
        return "the host is longer than 255 bytes";

    *out = (struct address){.port = (uint16_t)port};
    memcpy(out->host, bracketed ? text + 1 : text, host_len);
    return check_host(out->host, bracketed);
}

static const char *append_address(struct address_list *list, const char *text)
{
    if (list->count == SETTINGS_MAX_SEEDS)
        return "there are more than 64 addresses";

    struct address *added = &list->items[list->count++];
    const char *problem = settings_parse_address(text, added);
    for (const struct address *other = list->items; !problem && other < added; other++) {
        if (other->port == added->port && strcasecmp(other->host, added->host) == 0)
            problem = "an address is listed twice";
    }
    return problem;
}

const char *settings_parse_addresses(const char *text, struct address_list *out)
{
    char *copy = strdup(text), *rest = copy;
    INVARIANT(copy != nullptr);
    const char *problem = nullptr;
    out->count = 0;
    while (rest && !problem) {
        const char *item = strsep(&rest, ", \t");
        if (item[0] != '\0')
            problem = append_address(out, item);
    }
    free(copy);
    return problem;
}

struct address_text address_format(const struct address *address)
{
    struct address_text out;
    snprintf(out.text, sizeof out.text, strchr(address->host, ':') ? "[%s]:%u" : "%s:%u",
             address->host, address->port);
    return out;
}

const char *settings_read_secret(const char *path, char *text, size_t size)
{
    char content[4 * KIB];
    FILE *file = fopen(path, "re");
    size_t len = file ? fread(content, 1, sizeof content - 1, file) : 0;
    const char *problem = !file || ferror(file) ? strerrordesc_np(errno) : nullptr;
    if (file)
        fclose(file);
    if (problem)
        return problem;
    if (memchr(content, '\0', len))
        return "the file is UTF-16 or binary; it must hold a line of text";
    bool is_cut = len == sizeof content - 1;
    while (len > 0 && isspace((unsigned char)content[len - 1]))
        len--;
    content[len] = '\0';
    const char *start = content + (strncmp(content, "\uFEFF", 3) == 0 ? 3 : 0);
    start += strspn(start, " \t\r\n");
    if (is_cut || (size_t)snprintf(text, size, "%s", start) >= size)
        return "the file is too long";
    return text[0] ? nullptr : "the file is empty";
}
