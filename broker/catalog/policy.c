#include "broker/catalog/policy.h"

#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/pattern.h"
#include "broker/catalog/policy_keys.h"

uint64_t catalog_policy_version(const struct catalog *catalog)
{
    return catalog->policy_version;
}

void policy_adopt(struct rule *rule, const Pb__Definition *definition)
{
    if (!rule->pattern)
        arrput(rule->vhost->policies, rule);
    pattern_free(rule->pattern);
    /* Another release of PCRE2 may refuse what this one took, and then nothing matches. */
    struct amqp_error err;
    rule->pattern = pattern_new(bytes_of_pb(definition->policy->pattern), &err);
    rule->pattern = rule->pattern ? rule->pattern : pattern_new(BYTES_LITERAL("(*FAIL)"), &err);
    rule->targets = policy_targets(definition->policy);
    rule->vhost->policy_changes++;
}

void policy_disown(struct rule *rule)
{
    size_t at = 0;
    while (rule->vhost->policies[at] != rule)
        at++;
    arrdel(rule->vhost->policies, at);
    pattern_free(rule->pattern);
    rule->vhost->policy_changes++;
}

/* Of those with the highest priority, the oldest. */
static struct governors find_governors(const struct vhost *vhost, struct bytes name,
                                       unsigned targets)
{
    struct governors found = {.as_of = vhost->policy_changes};
    uint32_t steps_left = MAX_MATCH_STEPS;
    ARRAY_FOREACH (each, vhost->policies) {
        const struct rule *rule = *each;
        const Pb__Definition *d = rule->entity.definition;
        const Pb__PolicyDefinition **best =
            d->kind_case == PB__DEFINITION__KIND_POLICY ? &found.policy : &found.operator_policy;
        if ((rule->targets & targets) && (!*best || d->policy->priority > (*best)->priority) &&
            pattern_matches_within(rule->pattern, name, &steps_left))
            *best = d->policy;
    }
    return found;
}

static unsigned queue_targets(struct bytes arguments)
{
    struct field field;
    if (!table_find(arguments, "x-queue-type", &field))
        return TARGET_UNTYPED;
    return bytes_is(field.value, "quorum")   ? TARGET_QUORUM
           : bytes_is(field.value, "stream") ? TARGET_STREAM
                                             : TARGET_CLASSIC;
}

/* A negative number means no limit. */
static bool is_lower(const struct field *a, const struct field *b)
{
    int64_t left, right;
    return field_integer(a, &left) && field_integer(b, &right) && (uint64_t)left < (uint64_t)right;
}

static struct bytes definition_of(const Pb__PolicyDefinition *policy)
{
    return policy ? bytes_of_pb(policy->definition) : (struct bytes){};
}

void policy_write_effective(struct writer *w, const struct governors *governors)
{
    struct bytes users = definition_of(governors->policy);
    struct bytes operators = definition_of(governors->operator_policy);
    struct field field, other;
    for (struct bytes rest = users; table_next(&rest, &field);)
        if (!table_find_bytes(operators, field.name, &other))
            table_write_field(w, &field);
    for (struct bytes rest = operators; table_next(&rest, &field);) {
        bool is_stricter = policy_key(field.name)->precedence == LOWER_WINS &&
                           table_find_bytes(users, field.name, &other) && is_lower(&other, &field);
        table_write_field(w, is_stricter ? &other : &field);
    }
}

static bool policy_wins(const struct policy_key *key, const struct field *field,
                        struct bytes arguments)
{
    struct field argument;
    if (key->precedence == NO_EFFECT)
        return false;
    if (key->precedence == POLICY_WINS || queue_targets(arguments) == TARGET_STREAM ||
        !table_find(arguments, key->argument, &argument))
        return true;
    if (key->precedence == POLICY_WINS_IF_QUORUM)
        return queue_targets(arguments) == TARGET_QUORUM;
    return key->precedence == LOWER_WINS && is_lower(field, &argument);
}

/* What the policies decide comes first, and so hides the argument of the same name. */
static struct writer merge_arguments(const struct governors *governors, struct bytes arguments)
{
    struct writer effective = {}, merged = {};
    struct field field;
    policy_write_effective(&effective, governors);
    bool dead_letters = table_find(arguments, "x-dead-letter-exchange", &field) ||
                        table_find(writer_bytes(&effective), "dead-letter-exchange", &field);
    for (struct bytes rest = writer_bytes(&effective); table_next(&rest, &field);) {
        const struct policy_key *key = policy_key(field.name);
        if (policy_wins(key, &field, arguments) &&
            (dead_letters || !bytes_is(field.name, "dead-letter-routing-key")))
            table_write_value(&merged, key->argument, field.type, field.value);
    }
    write_bytes(&merged, arguments);
    writer_free(&effective);
    return merged;
}

struct queue_info *queue_follow_policies(struct queue_info *queue)
{
    struct destination *d = &queue->destination;
    if (queue->delays_for || d->governors.as_of == d->vhost->policy_changes)
        return queue;
    Pb__QueueDefinition definition = *queue_definition(queue);
    struct bytes arguments = bytes_of_pb(definition.arguments);
    d->governors = find_governors(d->vhost, d->name, queue_targets(arguments));
    bytes_free(queue->merged_arguments);
    queue->merged_arguments = (struct bytes){};
    if (d->governors.policy || d->governors.operator_policy) {
        struct writer merged = merge_arguments(&d->governors, arguments);
        queue->merged_arguments = bytes_copy(writer_bytes(&merged));
        definition.arguments = pb_of_bytes(queue->merged_arguments);
        writer_free(&merged);
    }
    Pb__QueueSettings before = queue->settings;
    INVARIANT(queue_arguments_parse(&definition, queue, &(struct amqp_error){}) == ST_OK);
    queue->settings.id = before.id;
    queue->settings.vhost = before.vhost;
    return queue;
}

struct exchange *exchange_follow_policies(struct exchange *exchange)
{
    static const char KEY[] = "alternate-exchange";
    struct destination *d = &exchange->destination;
    if (d->name.len == 0 || d->governors.as_of == d->vhost->policy_changes)
        return exchange;
    d->governors = find_governors(d->vhost, d->name, TARGET_EXCHANGE);
    struct field field;
    exchange->has_alternate =
        (table_find(bytes_of_pb(exchange_definition(exchange)->arguments), KEY, &field) ||
         table_find(definition_of(d->governors.policy), KEY, &field)) &&
        field_string(&field, &exchange->alternate);
    return exchange;
}

void queue_write_typed_arguments(struct writer *w, const struct vhost *vhost,
                                 const Pb__QueueDefinition *definition)
{
    struct bytes arguments = bytes_of_pb(definition->arguments);
    struct bytes type = bytes_of_pb(vhost_definition(vhost)->default_queue_type);
    write_bytes(w, arguments);
    if (type.len > 0 && !definition->is_exact_copy &&
        !table_find(arguments, "x-queue-type", &(struct field){}))
        table_write_string(
            w, "x-queue-type",
            definition->durable && !definition->auto_delete ? type : BYTES_LITERAL("classic"));
}

enum status queue_wishes_for(const struct vhost *vhost, const Pb__QueueDefinition *definition,
                             struct queue_wishes *out, struct amqp_error *err)
{
    struct argument_owner owner = {"queue", bytes_of_pb(definition->name), vhost->name};
    /* A policy is not to hide a bad argument. */
    if (queue_wishes_parse(owner, bytes_of_pb(definition->arguments), out, err) != ST_OK)
        return ST_REFUSED;
    struct writer typed = {};
    queue_write_typed_arguments(&typed, vhost, definition);
    struct governors governors =
        find_governors(vhost, owner.name, queue_targets(writer_bytes(&typed)));
    struct writer merged = merge_arguments(&governors, writer_bytes(&typed));
    enum status status = queue_wishes_parse(owner, writer_bytes(&merged), out, err);
    writer_free(&typed);
    writer_free(&merged);
    return status;
}
