#include "broker/cluster/dispatch.h"

#include "broker/catalog/arguments.h"

void dispatch_free(struct dispatch *d)
{
    routing_free(&d->routing);
    arrfree(d->ids);
}

/* Reads leading digits, stopping once past MAX_DURATION_MS, and returns the rest. */
static struct bytes read_duration(struct bytes text, uint64_t *out)
{
    *out = 0;
    for (; text.len > 0 && text.ptr[0] >= '0' && text.ptr[0] <= '9'; text = bytes_from(text, 1))
        *out = MIN(10 * *out + (text.ptr[0] - '0'), MAX_DURATION_MS + 1);
    return text;
}

static enum status read_expiration(struct bytes text, uint64_t *ttl_ms, struct amqp_error *err)
{
    bool negative = bytes_has_prefix(text, BYTES_LITERAL("-"));
    struct bytes digits = bytes_from(text, negative || bytes_has_prefix(text, BYTES_LITERAL("+")));
    struct bytes rest = read_duration(digits, ttl_ms);
#define REFUSE(format, ...)                                                                        \
    amqp_refuse(err, AMQP_PRECONDITION_FAILED,                                                     \
                "invalid expiration '%.*s': " format "; it must be a number of milliseconds",      \
                BYTES_FORMAT(text), __VA_ARGS__)
    if (rest.len == digits.len)
        return REFUSE("%s", "no_integer");
    if (rest.len > 0)
        return REFUSE("{leftover_string,\"%.*s\"}", BYTES_FORMAT(rest));
    if (negative && *ttl_ms > 0)
        return REFUSE("{value_negative,%.*s}", BYTES_FORMAT(text));
    if (*ttl_ms > MAX_DURATION_MS)
        return REFUSE("{value_too_large,%.*s}", BYTES_FORMAT(text));
#undef REFUSE
    return ST_OK;
}

static enum status read_copies(struct dispatch *d, const struct field *field,
                               struct amqp_error *err)
{
    if (field->type != FIELD_ARRAY)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "invalid message: {unacceptable_type_in_header,\"%.*s\",%s}; it must be "
                           "an array of routing keys",
                           BYTES_FORMAT(field->name), field_type_name(field->type));
    d->message.has_copies = true;
    struct field element;
    struct bytes key;
    for (struct bytes rest = field->value; table_array_next(&rest, &element);)
        if (field_string(&element, &key) && key.len <= UINT8_MAX)
            arrput(d->routing.keys, key);
    return ST_OK;
}

/* Clients send it as any kind of number, or as text. Anything else means no delay. */
static uint64_t read_delay(const struct field *field)
{
    int64_t integer;
    double real;
    struct bytes text;
    uint64_t parsed;
    if (field_integer(field, &integer))
        return (uint64_t)MIN(MAX(integer, 0), MAX_DURATION_MS);
    if (field_real(field, &real))
        return real > 0 ? (uint64_t)MIN(real, (double)MAX_DURATION_MS) : 0;
    return field_string(field, &text) && read_duration(text, &parsed).len == 0 ? parsed : 0;
}

static void read_dedup_header(const struct field *field, struct publish_traits *traits)
{
    uint8_t widened[8];
    int64_t integer;
    bool is_integer = field_integer(field, &integer);
    struct bytes value = field->value;
    if (is_integer) {
        store_be64(widened, (uint64_t)integer);
        value = (struct bytes){widened, sizeof widened};
    }
    XXH128_hash_t digest = XXH3_128bits_withSeed(value.ptr, value.len, is_integer);
    traits->flags |= PUBLISH_DEDUP;
    traits->dedup_digest[0] = digest.low64;
    traits->dedup_digest[1] = digest.high64;
}

enum status dispatch_read(struct dispatch *d, bool follow_copies, struct amqp_error *err)
{
    if (properties_parse(d->message.properties, &d->properties, err) != ST_OK)
        return ST_REFUSED;
    d->traits.flags = 0;
    d->traits.priority = d->properties.priority;
    d->traits.delay_ms = 0;
    ARRAY_CLEAR(d->routing.keys);
    arrput(d->routing.keys, d->message.routing_key);
    if (d->properties.flags & PROPERTY_EXPIRATION) {
        d->traits.flags = PUBLISH_TTL;
        if (read_expiration(d->properties.expiration, &d->traits.ttl_ms, err) != ST_OK)
            return ST_REFUSED;
    }

    struct field field;
    for (struct bytes rest = d->properties.headers; rest.len > 0 && table_next(&rest, &field);) {
        if (follow_copies && (bytes_is(field.name, "CC") || bytes_is(field.name, "BCC"))) {
            if (read_copies(d, &field, err) != ST_OK)
                return ST_REFUSED;
        } else if (bytes_is(field.name, "x-delay")) {
            d->traits.delay_ms = read_delay(&field);
            d->traits.flags |= PUBLISH_DELAY;
        } else if (bytes_is(field.name, "x-deduplication-header") && field.type != FIELD_VOID) {
            read_dedup_header(&field, &d->traits);
        }
    }
    return ST_OK;
}

void dispatch_route(struct dispatch *d, struct catalog *catalog, struct exchange *exchange)
{
    catalog_route(catalog, exchange, &d->properties, d->traits.delay_ms > 0, &d->routing);
}

uint32_t dispatch_send(struct dispatch *d, const struct cluster *c, struct receipt receipt,
                       link_used_fn *used, void *context)
{
    struct queue_info **queues = d->routing.queues;
    d->full = nullptr;
    uint32_t sent = 0;
    for (size_t count = arrlenu(queues); count > 0; sent++) {
        uint32_t shard = queues[0]->shard;
        size_t others = 0;
        ARRAY_CLEAR(d->ids);
        for (size_t i = 0; i < count; i++) {
            if (queues[i]->shard == shard)
                arrput(d->ids, queues[i]->settings.id);
            else
                queues[others++] = queues[i];
        }
        count = others;
        struct link *link = cluster_link(c, shard);
        link_publish(link, &d->traits, &d->message, d->ids, arrlenu(d->ids), receipt);
        if (!link_has_room(link))
            d->full = link;
        if (used)
            used(context, link);
    }
    return sent;
}
