#include "broker/admin/exposition.h"

#include <event2/buffer.h>
#include <inttypes.h>

#define PRINT(r, ...) evbuffer_add_printf(evhttp_request_get_output_buffer((r)->http), __VA_ARGS__)

static void describe(struct request *r, const char *name, const char *type, const char *help)
{
    PRINT(r, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void expose_family(struct request *r, const char *name, const char *help)
{
    describe(r, name, strcmp(strrchr(name, '_'), "_total") == 0 ? "counter" : "gauge", help);
}

/* A byte that is not UTF-8 would fail the whole scrape. It is spelled out, as \xFF, so that two
 * names which differ in such bytes stay two series. */
static void write_label_value(struct request *r, struct bytes value)
{
    size_t plain = 0;
    while (plain < value.len) {
        uint8_t byte = value.ptr[plain];
        size_t len = byte >= 0xF0 ? 4 : byte >= 0xE0 ? 3 : byte >= 0xC0 ? 2 : 1;
        if (byte >= ' ' && byte != '"' && byte != '\\' && len <= value.len - plain &&
            amqp_text_is_valid(bytes_slice(value, plain, len))) {
            plain += len;
            continue;
        }
        reply_append_text(r, bytes_slice(value, 0, plain));
        if (byte == '"' || byte == '\\' || byte == '\n')
            PRINT(r, "\\%c", byte == '\n' ? 'n' : byte);
        else
            PRINT(r, "\\\\x%02X", byte);
        value = bytes_from(value, plain + 1);
        plain = 0;
    }
    reply_append_text(r, value);
}

void expose_sample(struct request *r, const char *name, const struct label *labels, uint64_t value)
{
    reply_append_text(r, bytes_of_string(name));
    for (const struct label *label = labels; label && label->name; label++) {
        PRINT(r, "%s%s=\"", label == labels ? "{" : "\",", label->name);
        write_label_value(r, label->value);
    }
    PRINT(r, "%s %" PRIu64 "\n", labels ? "\"}" : "", value);
}

void expose(struct request *r, const char *name, const struct label *labels, uint64_t value,
            const char *help)
{
    expose_family(r, name, help);
    expose_sample(r, name, labels, value);
}

void expose_histogram(struct request *r, const char *name, const struct histogram *h,
                      const uint64_t *scale, double per_unit, const char *help)
{
    describe(r, name, "histogram", help);
    uint64_t count = h->counts[0];
    for (size_t i = 0; scale[i] != UINT64_MAX; count += h->counts[++i])
        PRINT(r, "%s_bucket{le=\"%.15g\"} %" PRIu64 "\n", name, (double)scale[i] / per_unit, count);
    PRINT(r, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    PRINT(r, "%s_sum %.15g\n", name, (double)h->sum / per_unit);
    PRINT(r, "%s_count %" PRIu64 "\n", name, count);
}
