#include "broker/ctl/perf/topology.h"

#include "broker/ctl/fields.h"
#include "broker/ctl/perf/amqp091.h"
#include "proto/table.h"

enum { DURABLE_BIT = 1 << 1 };

static struct short_text name_of(const char *prefix, uint64_t queue, const char *suffix)
{
    struct short_text name;
    snprintf(name.text, sizeof name.text, "%s.%" PRIu64 "%s", prefix, queue, suffix);
    return name;
}

struct short_text topology_queue(const struct plan *plan, uint64_t queue)
{
    return name_of(plan->name, queue, "");
}

struct short_text topology_morgue(const struct plan *plan, uint64_t queue)
{
    return name_of(plan->name, queue, ".dead");
}

const char *topology_exchange(const struct plan *plan)
{
    return plan->routing != ROUTING_DEFAULT || plan->delay_ms ? plan->name : "";
}

struct short_text topology_routing_key(const struct plan *plan, uint64_t queue)
{
    return plan->routing == ROUTING_TOPIC ? name_of("orders", queue, ".europe.created")
                                          : topology_queue(plan, queue);
}

void topology_write_routing_headers(struct writer *w, const struct plan *plan, uint64_t queue)
{
    if (plan->routing != ROUTING_HEADERS)
        return;
    table_write_string(w, "kind", BYTES_LITERAL("order"));
    table_write_int64(w, "queue", (int64_t)queue);
}

unsigned topology_declare_exchange(struct writer *w, const struct plan *plan)
{
    if (!*topology_exchange(plan))
        return 0;
    struct bytes type = bytes_of_string(ROUTING_NAMES[MAX(plan->routing, ROUTING_DIRECT)]);
    size_t start = amqp091_begin(w, EXCHANGE_DECLARE, plan->name);
    write_short_string(w, plan->delay_ms ? BYTES_LITERAL("x-delayed-message") : type);
    write_u8(w, DURABLE_BIT);
    size_t arguments = table_begin(w);
    if (plan->delay_ms)
        table_write_string(w, "x-delayed-type", type);
    table_end(w, arguments);
    method_end(w, start);
    return 1;
}

static unsigned write_delete(struct writer *w, enum method_id id, const char *name)
{
    size_t start = amqp091_begin(w, id, name);
    write_u8(w, 0);
    method_end(w, start);
    return 1;
}

unsigned topology_delete_exchange(struct writer *w, const struct plan *plan)
{
    return *topology_exchange(plan) ? write_delete(w, EXCHANGE_DELETE, plan->name) : 0;
}

static unsigned write_declare(struct writer *w, const struct plan *plan, const char *name,
                              const char *morgue)
{
    size_t start = amqp091_begin(w, QUEUE_DECLARE, name);
    write_u8(w, DURABLE_BIT);
    size_t arguments = table_begin(w);
    if (morgue) {
        table_write_string(w, "x-dead-letter-exchange", BYTES_LITERAL(""));
        table_write_string(w, "x-dead-letter-routing-key", bytes_of_string(morgue));
    }
    const char *key;
    json_t *value;
    json_object_foreach(plan->arguments, key, value)
    {
        if (!morgue && plan->dead_letter && strcmp(key, "x-queue-type") != 0)
            continue;
        if (json_is_integer(value))
            table_write_int64(w, key, json_integer_value(value));
        else if (json_is_boolean(value))
            table_write_bool(w, key, json_is_true(value));
        else
            table_write_string(w, key, bytes_of_json(value));
    }
    table_end(w, arguments);
    method_end(w, start);
    return 1;
}

static unsigned write_bind(struct writer *w, const struct plan *plan, uint64_t queue)
{
    struct short_text name = topology_queue(plan, queue);
    struct short_text key = plan->routing == ROUTING_TOPIC ? name_of("*", queue, ".#") : name;
    size_t start = amqp091_begin(w, QUEUE_BIND, name.text);
    write_short_string(w, bytes_of_string(plan->name));
    write_short_string(w, bytes_of_string(key.text));
    write_u8(w, 0);
    size_t arguments = table_begin(w);
    topology_write_routing_headers(w, plan, queue);
    table_end(w, arguments);
    method_end(w, start);
    return 1;
}

unsigned topology_declare_queue(struct writer *w, const struct plan *plan, uint64_t queue)
{
    struct short_text morgue = topology_morgue(plan, queue);
    unsigned requests = plan->dead_letter ? write_declare(w, plan, morgue.text, nullptr) : 0;
    requests += write_declare(w, plan, topology_queue(plan, queue).text,
                              plan->dead_letter ? morgue.text : nullptr);
    return requests + (*topology_exchange(plan) ? write_bind(w, plan, queue) : 0);
}

unsigned topology_delete_queue(struct writer *w, const struct plan *plan, uint64_t queue)
{
    unsigned requests = write_delete(w, QUEUE_DELETE, topology_queue(plan, queue).text);
    if (plan->dead_letter)
        requests += write_delete(w, QUEUE_DELETE, topology_morgue(plan, queue).text);
    return requests;
}
