#include "broker/cluster/death.h"

#include "proto/properties.h"
#include "proto/table.h"

static const char *const REASONS[] = {
    [DEATH_REJECTED] = "rejected",
    [DEATH_EXPIRED] = "expired",
    [DEATH_MAXLEN] = "maxlen",
    [DEATH_DELIVERY_LIMIT] = "delivery_limit",
};

static struct bytes history_of(struct bytes headers)
{
    struct field field;
    bool found = table_find(headers, "x-death", &field) && field.type == FIELD_ARRAY;
    return found ? field.value : (struct bytes){};
}

static bool entry_has(const struct field *entry, const char *name, struct bytes value)
{
    struct field field;
    struct bytes text;
    return entry->type == FIELD_TABLE && table_find(entry->value, name, &field) &&
           field_string(&field, &text) && bytes_equal(text, value);
}

static void write_routing_keys(struct writer *w, const struct message *message,
                               struct bytes headers)
{
    size_t start = table_begin_array(w, "routing-keys");
    table_write_string(w, nullptr, message->routing_key);
    struct field copies, key;
    if (message->has_copies && table_find(headers, "CC", &copies))
        for (struct bytes rest = copies.value; table_array_next(&rest, &key);)
            if (key.type == FIELD_STRING)
                table_write_string(w, nullptr, key.value);
    table_end(w, start);
}

/* Writes x-death with this death first. Returns how many of its entries are now ours. */
static uint8_t write_history(struct writer *w, const struct message *message,
                             const struct properties *properties, struct bytes queue,
                             const struct letter *letter)
{
    struct bytes reason = bytes_of_string(REASONS[letter->reason]);
    struct bytes history = history_of(properties->headers);
    struct field entry, count;
    int64_t earlier = 0;
    size_t repeated = SIZE_MAX, position = 0;
    for (struct bytes rest = history; repeated == SIZE_MAX && table_array_next(&rest, &entry);
         position++) {
        if (!entry_has(&entry, "queue", queue) || !entry_has(&entry, "reason", reason))
            continue;
        repeated = position;
        if (table_find(entry.value, "count", &count))
            field_integer(&count, &earlier);
    }

    size_t array = table_begin_array(w, "x-death"), table = table_begin_table(w, nullptr);
    table_write_int64(w, "count", MIN(earlier, INT64_MAX - 1) + 1);
    table_write_string(w, "reason", reason);
    table_write_string(w, "queue", queue);
    table_write_timestamp(w, "time", letter->time_ms / 1000);
    table_write_string(w, "exchange", message->exchange);
    write_routing_keys(w, message, properties->headers);
    if (properties->flags & PROPERTY_EXPIRATION)
        table_write_string(w, "original-expiration", properties->expiration);
    table_end(w, table);
    position = 0;
    for (struct bytes rest = history; table_array_next(&rest, &entry); position++)
        if (position != repeated)
            table_write_value(w, nullptr, entry.type, entry.value);
    table_end(w, array);
    return repeated < message->deaths ? message->deaths : MIN(message->deaths + 1, UINT8_MAX);
}

struct message death_rewrite(const struct message *message, const Pb__QueueSettings *queue,
                             const struct letter *letter, struct death_buffers *buffers)
{
    struct properties properties = properties_load(message->properties);
    struct bytes name = bytes_of_pb(queue->name), reason = bytes_of_string(REASONS[letter->reason]);
    struct writer *w = &buffers->headers;
    struct field field;
    w->len = 0;
    for (struct bytes rest = properties.headers; table_next(&rest, &field);) {
        bool replaced = bytes_is(field.name, "x-death") ||
                        bytes_has_prefix(field.name, BYTES_LITERAL("x-last-death-")) ||
                        (queue->has_dead_letter_key && bytes_is(field.name, "BCC"));
        if (!replaced)
            table_write_field(w, &field);
    }

    struct message dead = *message;
    dead.deaths = write_history(w, message, &properties, name, letter);
    if (!table_find(properties.headers, "x-first-death-queue", &field)) {
        table_write_string(w, "x-first-death-exchange", message->exchange);
        table_write_string(w, "x-first-death-queue", name);
        table_write_string(w, "x-first-death-reason", reason);
    }
    table_write_string(w, "x-last-death-exchange", message->exchange);
    table_write_string(w, "x-last-death-queue", name);
    table_write_string(w, "x-last-death-reason", reason);

    properties.flags &= ~PROPERTY_EXPIRATION;
    dead.properties =
        properties_with_headers(&buffers->properties, properties, writer_bytes(&buffers->headers));
    dead.exchange = bytes_of_pb(queue->dead_letter_exchange);
    if (queue->has_dead_letter_key) {
        dead.routing_key = bytes_of_pb(queue->dead_letter_key);
        dead.has_copies = false;
    }
    return dead;
}

struct message death_end_delay(const struct message *message, uint64_t delay_ms,
                               struct death_buffers *buffers)
{
    struct properties properties = properties_load(message->properties);
    struct field field;
    buffers->headers.len = 0;
    for (struct bytes rest = properties.headers; table_next(&rest, &field);)
        if (!bytes_is(field.name, "x-delay"))
            table_write_field(&buffers->headers, &field);
    /* In 32 bits where it fits, because pika reads a 64-bit integer as unsigned. */
    uint8_t negated[8];
    store_be64(negated, -delay_ms);
    bool narrow = delay_ms <= INT32_MAX;
    table_write_value(&buffers->headers, "x-delay", narrow ? FIELD_INT32 : FIELD_INT64,
                      bytes_from((struct bytes){negated, sizeof negated}, narrow ? 4 : 0));
    struct message released = *message;
    released.properties =
        properties_with_headers(&buffers->properties, properties, writer_bytes(&buffers->headers));
    return released;
}

/* Any publisher can write x-death, so it may hold anything. */
static void take_name(const struct field *field, struct bytes *name)
{
    if (field->type == FIELD_STRING && field->value.len <= UINT8_MAX)
        *name = field->value;
}

struct bytes death_undo(struct message *message)
{
    struct bytes history = history_of(properties_load(message->properties).headers), queue = {};
    struct field latest, field, key;
    message->deaths = 0;
    if (!table_array_next(&history, &latest) || latest.type != FIELD_TABLE)
        return queue;
    if (table_find(latest.value, "queue", &field))
        take_name(&field, &queue);
    if (table_find(latest.value, "exchange", &field))
        take_name(&field, &message->exchange);
    if (table_find(latest.value, "routing-keys", &field) && field.type == FIELD_ARRAY &&
        table_array_next(&field.value, &key))
        take_name(&key, &message->routing_key);
    return queue;
}

bool death_is_cycle(const struct message *message, struct bytes headers, struct bytes queue)
{
    struct bytes rest = history_of(headers);
    struct field entry;
    for (size_t i = 0; i < message->deaths && table_array_next(&rest, &entry); i++) {
        if (entry_has(&entry, "reason", bytes_of_string(REASONS[DEATH_REJECTED])))
            return false;
        if (entry_has(&entry, "queue", queue))
            return true;
    }
    return false;
}
