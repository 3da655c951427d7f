#include "broker/admin/parameters.h"

#include "broker/admin/list.h"

static bool is_private(struct bytes name)
{
    return bytes_has_prefix(name, BYTES_LITERAL(PRIVATE_PARAMETER));
}

Pb__Definition *parameter_new(struct bytes name, struct bytes value)
{
    Pb__ParameterDefinition parameter = PB__PARAMETER_DEFINITION__INIT;
    parameter.name = pb_of_bytes(name);
    parameter.value = pb_of_bytes(value);
    return protobuf_clone(&DEFINITION(PARAMETER, parameter, &parameter)->base);
}

enum status parameter_of_json(struct bytes name, const json_t *value, Pb__Definition **out,
                              struct amqp_error *err)
{
    if (name.len == 0 || name.len > UINT8_MAX || is_private(name))
        return amqp_refuse(
            err, AMQP_PRECONDITION_FAILED,
            "the name must have 1 to %d bytes, and not start with " PRIVATE_PARAMETER, UINT8_MAX);
    if (bytes_has_prefix(name, BYTES_LITERAL("mqtt_")))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "MQTT is not supported");
    if (!value || (bytes_is(name, "cluster_name") && !json_is_string(value)))
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'value' %s",
                           value ? "must be a string" : "is missing");
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    INVARIANT(text != nullptr);
    bool fits = strlen(text) <= SMALL_BODY_BYTES;
    if (fits)
        *out = parameter_new(name, bytes_of_string(text));
    free(text);
    return fits ? ST_OK
                : amqp_refuse(err, AMQP_PRECONDITION_FAILED, "'value' may have at most %d bytes",
                              SMALL_BODY_BYTES);
}

json_t *json_of_parameter(const Pb__Definition *d)
{
    if (!d || d->kind_case != PB__DEFINITION__KIND_PARAMETER ||
        is_private(bytes_of_pb(d->parameter->name)))
        return nullptr;
    return json_pack("{s:o, s:o?}", "name", json_of_bytes(bytes_of_pb(d->parameter->name)), "value",
                     json_loadb((const char *)d->parameter->value.data, d->parameter->value.len,
                                JSON_DECODE_ANY | JSON_ALLOW_NUL, nullptr));
}

Pb__Definition *parameter_find(const struct catalog *catalog, struct bytes name)
{
    const struct rule *rule =
        catalog_rule(catalog, (struct rule_key){PB__DEFINITION__KIND_PARAMETER, .name = name});
    return rule ? rule->entity.definition : nullptr;
}

static Pb__Definition *find_visible(const struct request *r)
{
    struct bytes name = r->parameters[0];
    return is_private(name) ? nullptr : parameter_find(cluster_catalog(r->cluster), name);
}

static void list_parameters(struct request *r)
{
    json_t *all = json_array();
    for (const struct rule *p = catalog_rules(cluster_catalog(r->cluster)); p; p = p->hh.next)
        json_array_append_new(all, json_of_parameter(p->entity.definition));
    reply_array(r, all);
}

static void get_parameter(struct request *r)
{
    if (find_visible(r))
        reply_json(r, HTTP_OK, json_of_parameter(find_visible(r)));
    else
        reply_not_found(r);
}

static void put_parameter(struct request *r)
{
    Pb__Definition *d;
    struct amqp_error err;
    if (parameter_of_json(r->parameters[0], json_object_get(r->body, "value"), &d, &err)) {
        reply_refusal(r, &err);
        return;
    }
    request_submit(r, COMMAND(DECLARE, declare, d),
                   find_visible(r) ? reply_no_content : reply_created);
    protobuf_free(d);
}

static void delete_parameter(struct request *r)
{
    if (find_visible(r))
        request_submit(r, COMMAND(REMOVE, remove, find_visible(r)), reply_no_content);
    else
        reply_not_found(r);
}

const struct route PARAMETER_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/global-parameters", list_parameters, .access = ACCESS_POLICYMAKER},
    {EVHTTP_REQ_GET, "/api/global-parameters/*", get_parameter, .access = ACCESS_POLICYMAKER},
    {EVHTTP_REQ_PUT, "/api/global-parameters/*", put_parameter, .access = ACCESS_ADMINISTRATOR},
    {EVHTTP_REQ_DELETE, "/api/global-parameters/*", delete_parameter,
     .access = ACCESS_ADMINISTRATOR},
    {},
};

json_t *json_of_cluster_name(const struct cluster *cluster)
{
    json_t *chosen =
        json_of_parameter(parameter_find(cluster_catalog(cluster), BYTES_LITERAL("cluster_name")));
    json_t *name = chosen ? json_incref(json_object_get(chosen, "value"))
                          : json_string(cluster_name(cluster).text);
    json_decref(chosen);
    return name;
}
