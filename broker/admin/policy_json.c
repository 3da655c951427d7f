#include "broker/admin/policy_json.h"

#include "broker/admin/request.h"
#include "broker/catalog/pattern.h"
#include "broker/catalog/policy_keys.h"

static enum status read_pattern(const json_t *object, Pb__PolicyDefinition *policy,
                                struct amqp_error *err)
{
    const json_t *source = json_object_get(object, "pattern");
    if (!json_is_string(source))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'pattern' must be given, as a string");
    struct pattern *pattern = pattern_new(bytes_of_json(source), err);
    if (!pattern)
        return ST_REFUSED;
    pattern_free(pattern);
    policy->pattern = pb_of_bytes(bytes_of_json(source));
    return ST_OK;
}

enum status policy_of_json(const json_t *object, struct bytes vhost, struct bytes name,
                           bool is_operators, Pb__Definition **out, struct amqp_error *err)
{
    const json_t *priority = json_object_get(object, "priority");
    if (name.len == 0 || name.len > UINT8_MAX)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "the name of a policy must have 1 to %d bytes", UINT8_MAX);
    if (priority && !json_is_integer(priority) && !json_is_null(priority))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'priority' must be an integer");

    Pb__PolicyDefinition policy = PB__POLICY_DEFINITION__INIT;
    struct bytes apply_to = bytes_of_string(is_operators ? "queues" : "all");
    struct writer definition = {};
    bool refused = read_pattern(object, &policy, err) ||
                   field_as_name(object, "apply-to", &apply_to, err) ||
                   field_as_table(object, "definition", &definition, err);
    policy.vhost = pb_of_bytes(vhost);
    policy.name = pb_of_bytes(name);
    policy.apply_to = pb_of_bytes(apply_to);
    policy.priority = json_integer_value(priority);
    policy.definition = pb_of_bytes(writer_bytes(&definition));
    refused = refused || policy_check(&policy, is_operators, err);
    if (!refused)
        *out = protobuf_clone(is_operators
                                  ? &DEFINITION(OPERATOR_POLICY, operator_policy, &policy)->base
                                  : &DEFINITION(POLICY, policy, &policy)->base);
    writer_free(&definition);
    return refused ? ST_REFUSED : ST_OK;
}

json_t *json_of_policy(const Pb__PolicyDefinition *policy)
{
    return json_pack("{s:o, s:o, s:o, s:I}", "pattern", json_of_bytes(bytes_of_pb(policy->pattern)),
                     "apply-to", json_of_bytes(bytes_of_pb(policy->apply_to)), "definition",
                     json_of_table(bytes_of_pb(policy->definition)), "priority",
                     (json_int_t)policy->priority);
}

static void add_name(struct description d, const char *field, const Pb__PolicyDefinition *policy)
{
    if (policy)
        describe_text(d, field, bytes_of_pb(policy->name));
}

void policy_add_queue_fields(struct description d, struct queue_info *queue)
{
    const struct governors *governors = &queue_follow_policies(queue)->destination.governors;
    struct writer effective = {};
    policy_write_effective(&effective, governors);
    add_name(d, "policy", governors->policy);
    add_name(d, "operator_policy", governors->operator_policy);
    describe_json(d, "effective_policy_definition", json_of_table(writer_bytes(&effective)));
    writer_free(&effective);
}

void policy_add_exchange_fields(json_t *object, struct exchange *exchange)
{
    add_name((struct description){.object = object}, "policy",
             exchange_follow_policies(exchange)->destination.governors.policy);
}
