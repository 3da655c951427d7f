#include "broker/ctl/resources.h"

#include "broker/ctl/form.h"
#include "broker/ctl/input.h"
#include "broker/ctl/output.h"
#include "broker/ctl/text.h"

enum outcome resource_list(struct ctl *ctl)
{
    const struct command *command = ctl->command;
    bool is_table = !ctl_has(ctl, OPTION_JSON);
    char *keys = output_column_keys(command->columns);
    char *path =
        text_format("%s%s%s", command->path, is_table ? "?columns=" : "", is_table ? keys : "");
    json_t *rows = nullptr;
    enum outcome outcome = ctl_get(ctl, path, ctl->operands, &rows);
    if (rows && is_table)
        output_columns(command->columns, rows);
    else if (rows)
        output_json(rows);
    json_decref(rows);
    free(path);
    free(keys);
    return outcome;
}

enum outcome resource_show(struct ctl *ctl)
{
    json_t *object = nullptr;
    enum outcome outcome = ctl_get(ctl, ctl->command->path, ctl->operands, &object);
    if (object && ctl_has(ctl, OPTION_JSON))
        output_json(object);
    else if (object)
        output_fields(object);
    json_decref(object);
    return outcome;
}

enum outcome resource_change(struct ctl *ctl)
{
    const struct command *command = ctl->command;
    json_t *body = nullptr;
    enum outcome outcome = command->form ? form_fill(ctl, &body) : CTL_OK;
    if (outcome != CTL_OK)
        return outcome;
    char *path = command->options & OPTION_BIT(OPTION_IF_UNUSED)
                     ? text_format("%s?if-empty=%s&if-unused=%s", command->path,
                                   ctl_has(ctl, OPTION_IF_EMPTY) ? "true" : "false",
                                   ctl_has(ctl, OPTION_IF_UNUSED) ? "true" : "false")
                     : text_format("%s", command->path);
    outcome = ctl_send(ctl, command->method, path, ctl->operands, body, nullptr);
    free(path);
    return outcome;
}

/* The API's name for the binding in the list that has these fields, or nullptr. */
static const char *key_of_binding(const json_t *bindings, const json_t *wanted)
{
    JSON_FOREACH (binding, bindings)
        if (field_is(binding, "routing_key", field_text(wanted, "routing_key")) &&
            json_equal(json_object_get(binding, "arguments"), json_object_get(wanted, "arguments")))
            return field_text(binding, "properties_key");
    return nullptr;
}

enum outcome resource_unbind(struct ctl *ctl)
{
    json_t *wanted = nullptr, *bindings = nullptr;
    enum outcome outcome = form_fill(ctl, &wanted);
    if (outcome == CTL_OK)
        outcome = ctl_get(ctl, ctl->command->path, ctl->operands, &bindings);
    const char *names[] = {ctl->operands[0], ctl->operands[1], key_of_binding(bindings, wanted)};
    char *path = text_format("%s/{}", ctl->command->path);
    if (outcome == CTL_OK)
        outcome =
            names[2]
                ? ctl_send(ctl, EVHTTP_REQ_DELETE, path, names, nullptr, nullptr)
                : ctl_fail(&ctl->failure, CTL_NOT_FOUND,
                           "'%s' has no binding to '%s' with that routing key and those arguments",
                           names[0], names[1]);
    free(path);
    json_decref(bindings);
    json_decref(wanted);
    return outcome;
}

enum outcome resource_call(struct ctl *ctl)
{
    static const struct {
        const char *name;
        enum evhttp_cmd_type method;
    } METHODS[] = {{"GET", EVHTTP_REQ_GET},
                   {"PUT", EVHTTP_REQ_PUT},
                   {"POST", EVHTTP_REQ_POST},
                   {"DELETE", EVHTTP_REQ_DELETE}};
    struct request request = {.path = ctl->operands[1]};
    for (size_t i = 0; i < ARRAY_LEN(METHODS); i++)
        if (strcasecmp(ctl->operands[0], METHODS[i].name) == 0)
            request.method = METHODS[i].method;
    request.is_once = request.method == EVHTTP_REQ_POST;
    bool is_plain = *request.path == '/';
    for (const char *c = request.path; *c; c++)
        is_plain &= *c > ' ' && *c <= '~';
    if (!request.method || !is_plain)
        return ctl_fail(&ctl->failure, CTL_USAGE,
                        "expected GET, PUT, POST or DELETE, and a percent-encoded path such as "
                        "/api/queues/%%2F");

    struct writer body = {};
    json_t *answer = nullptr;
    enum outcome outcome =
        ctl->operands[2] ? input_read(ctl->operands[2], &body, &ctl->failure) : CTL_OK;
    request.raw_body = writer_bytes(&body);
    if (outcome == CTL_OK)
        outcome = client_request(ctl->client, request, &answer);
    if (json_is_object(answer) || json_is_array(answer))
        output_json(answer);
    json_decref(answer);
    writer_free(&body);
    return outcome;
}
