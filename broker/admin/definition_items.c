/* The objects in the lists of a definitions file. */
#include "broker/admin/definitions.h"
#include "broker/admin/exact_arguments.h"
#include "broker/admin/parameters.h"
#include "broker/admin/policy_json.h"
#include "broker/admin/request.h"
#include "broker/admin/tenant_json.h"

#include <ctype.h>

#define refuse(err, ...) amqp_refuse(err, AMQP_PRECONDITION_FAILED, __VA_ARGS__)
#define POLICY_KEYS "pattern, apply-to, definition, priority"
#define METADATA_KEYS "description, tags, default_queue_type, protected_from_deletion"

/* Their values are words of the format, and not names that users choose. */
static const char WORD_KEYS[] = "type, destination_type, component, apply-to, hashing_algorithm, "
                                "default_queue_type, overflow, queue-mode, dead-letter-strategy, "
                                "queue-leader-locator, queue-master-locator, delayed-retry-type, "
                                "x-queue-type, x-overflow";

char *tidy_word(const char *word)
{
    char *tidy = strdup(word + strspn(word, " \t"));
    INVARIANT(tidy != nullptr);
    for (size_t len = strlen(tidy); len > 0 && strchr(" \t", tidy[len - 1]);)
        tidy[--len] = '\0';
    for (char *c = tidy; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return tidy;
}

static bool is_among(const char *words, const char *word)
{
    return find_choice(words, bytes_of_string(word)) >= 0;
}

/* The line of the first key in the item that `text` quotes, or else the item's own. */
static struct origin origin_of_key(const struct item *item, const char *text)
{
    struct origin origin = item->origin;
    const char *open = strchr(text, '\''), *close = open ? strchr(open + 1, '\'') : nullptr;
    if (!close)
        return origin;
    char quoted[UINT8_MAX + 3];
    size_t len = (size_t)snprintf(quoted, sizeof quoted, "\"%.*s\"",
                                  MIN((int)(close - open - 1), UINT8_MAX), open + 1);
    for (struct bytes rest = item->text; rest.len >= len; rest = bytes_from(rest, 1)) {
        if (strncasecmp((const char *)rest.ptr, quoted, len) == 0)
            return origin;
        origin.line += rest.ptr[0] == '\n';
    }
    return item->origin;
}

static void complain_of(const struct item *item, const char *what, const struct amqp_error *err)
{
    const char *reason = amqp_error_reason(err);
    struct bytes name = bytes_of_json(json_object_get(item->object, "name"));
    definitions_complain(item->all, origin_of_key(item, reason), "%s%s%.*s%s: %s", what,
                         name.len ? " '" : "", BYTES_FORMAT(name), name.len ? "'" : "", reason);
}

/* Gives the key its proper spelling, and so too its value if that is a word. */
static enum status respell(json_t *object, const char *key, const char *proper,
                           struct amqp_error *err)
{
    json_t *value = json_object_get(object, key);
    if (json_is_string(value) && is_among(WORD_KEYS, proper)) {
        char *word = tidy_word(json_string_value(value));
        json_string_set(value, word);
        free(word);
    }
    if (strcmp(key, proper) == 0)
        return ST_OK;
    if (json_object_get(object, proper))
        return refuse(err, "'%s' is given twice", key);
    json_object_set(object, proper, value);
    json_object_del(object, key);
    return ST_OK;
}

/* With no `keys`, any may be there. */
static enum status tidy_keys(json_t *object, const char *keys, struct amqp_error *err)
{
    enum status status = ST_OK;
    for (void *at = json_object_iter(object), *next; at && status == ST_OK; at = next) {
        next = json_object_iter_next(object, at);
        const char *key = json_object_iter_key(at);
        char *proper = tidy_word(key);
        status = keys && !is_among(keys, proper)
                     ? refuse(err, "unknown key '%s'; there are %s", key, keys)
                     : respell(object, key, proper, err);
        free(proper);
    }
    return status;
}

/* Applications keep arguments of their own there, so only what is nearly one of ours is wrong. */
enum status tidy_queue_arguments(json_t *object, struct amqp_error *err)
{
    enum status status = ST_OK;
    for (void *at = json_object_iter(object), *next; at && status == ST_OK; at = next) {
        next = json_object_iter_next(object, at);
        const char *key = json_object_iter_key(at);
        char *proper = tidy_word(key);
        const char *meant = queue_argument_near(proper);
        if (meant && strcmp(meant, proper) == 0)
            status = respell(object, key, proper, err);
        else if (meant)
            status = refuse(err, "unknown argument '%s'; did you mean %s?", key, meant);
        free(proper);
    }
    return status;
}

static enum status require_name(const struct item *item, const char *key, ProtobufCBinaryData *out,
                                struct amqp_error *err)
{
    struct bytes name = {};
    if (field_as_name(item->object, key, &name, err) != ST_OK)
        return ST_REFUSED;
    *out = pb_of_bytes(name);
    return name.ptr ? ST_OK : refuse(err, "'%s' is missing", key);
}

static enum status read_vhost_name(const struct item *item, ProtobufCBinaryData *out,
                                   struct amqp_error *err)
{
    struct bytes name = item->only_vhost;
    if (!name.len && field_as_name(item->object, "vhost", &name, err) != ST_OK)
        return ST_REFUSED;
    *out = pb_of_bytes(name);
    return name.len ? ST_OK
                    : refuse(err, "'vhost' is missing; the export of one vhost has to be imported "
                                  "into a vhost");
}

static enum status read_flag(const struct item *item, const char *key, bool absent,
                             protobuf_c_boolean *out, struct amqp_error *err)
{
    enum status status = field_as_flag(item->object, key, &absent, err);
    *out = absent;
    return status;
}

/* Adds a copy of the definition, with the item's arguments in its field `arguments`. */
static enum status add_with_arguments(struct item *item, enum stage stage, Pb__Definition *d,
                                      ProtobufCBinaryData *arguments, struct amqp_error *err)
{
    struct writer table = {};
    enum status status = exact_arguments_import(item->object, &table)
                             ? ST_OK
                             : field_as_table(item->object, "arguments", &table, err);
    *arguments = pb_of_bytes(writer_bytes(&table));
    if (status == ST_OK)
        definitions_add(item->all, stage, protobuf_clone(&d->base), item->origin);
    writer_free(&table);
    return status;
}

/* rabbitmqctl also writes the type beside the arguments. */
static void move_type_into_arguments(json_t *queue)
{
    const char *type = json_string_value(json_object_get(queue, "type"));
    json_t *arguments = json_object_get(queue, "arguments");
    if (!type || json_object_get(arguments, "x-queue-type"))
        return;
    if (!arguments || (json_is_array(arguments) && json_array_size(arguments) == 0))
        json_object_set_new(queue, "arguments", arguments = json_object());
    char name[UINT8_MAX + 1];
    bool is_module = sscanf(type, "rabbit_%255[a-z]_queue", name) == 1;
    json_object_set_new(arguments, "x-queue-type", json_string(is_module ? name : type));
}

static enum status read_queue(struct item *item, struct amqp_error *err)
{
    Pb__QueueDefinition q = PB__QUEUE_DEFINITION__INIT;
    if (require_name(item, "name", &q.name, err) || read_vhost_name(item, &q.vhost, err) ||
        read_flag(item, "durable", true, &q.durable, err) ||
        read_flag(item, "auto_delete", false, &q.auto_delete, err))
        return ST_REFUSED;
    if (q.name.len == 0)
        return refuse(err, "'name' is empty");
    move_type_into_arguments(item->object);
    struct writer exact = {};
    q.is_exact_copy = exact_arguments_import(item->object, &exact);
    writer_free(&exact);
    if (!q.is_exact_copy && tidy_queue_arguments(json_object_get(item->object, "arguments"), err))
        return ST_REFUSED;
    return add_with_arguments(item, STAGE_DESTINATIONS, DEFINITION(QUEUE, queue, &q), &q.arguments,
                              err);
}

static enum status read_exchange(struct item *item, struct amqp_error *err)
{
    Pb__ExchangeDefinition e = PB__EXCHANGE_DEFINITION__INIT;
    if (require_name(item, "name", &e.name, err))
        return ST_REFUSED;
    /* These are the broker's own. */
    if (e.name.len == 0 || bytes_has_prefix(bytes_of_pb(e.name), BYTES_LITERAL("amq.")))
        return ST_OK;
    if (read_vhost_name(item, &e.vhost, err) || require_name(item, "type", &e.type, err) ||
        read_flag(item, "durable", true, &e.durable, err) ||
        read_flag(item, "auto_delete", false, &e.auto_delete, err) ||
        read_flag(item, "internal", false, &e.internal, err))
        return ST_REFUSED;
    return add_with_arguments(item, STAGE_DESTINATIONS, DEFINITION(EXCHANGE, exchange, &e),
                              &e.arguments, err);
}

static enum status read_binding(struct item *item, struct amqp_error *err)
{
    Pb__BindingDefinition b = PB__BINDING_DEFINITION__INIT;
    ProtobufCBinaryData type;
    struct bytes key = {};
    if (read_vhost_name(item, &b.vhost, err) || require_name(item, "source", &b.source, err) ||
        require_name(item, "destination", &b.destination, err) ||
        require_name(item, "destination_type", &type, err) ||
        field_as_name(item->object, "routing_key", &key, err))
        return ST_REFUSED;
    b.key = pb_of_bytes(key);
    b.to_exchange = bytes_is(bytes_of_pb(type), "exchange");
    if (!b.to_exchange && !bytes_is(bytes_of_pb(type), "queue"))
        return refuse(err, "'destination_type' must be queue or exchange");
    /* Every queue has this one. */
    if (b.source.len == 0 && !b.to_exchange && bytes_equal(key, bytes_of_pb(b.destination)))
        return ST_OK;
    return add_with_arguments(item, STAGE_BINDINGS, DEFINITION(BINDING, binding, &b), &b.arguments,
                              err);
}

static enum status add_tenant(struct item *item, Pb__Definition__KindCase kind, enum stage stage,
                              const json_t *object, struct amqp_error *err)
{
    Pb__Definition *d;
    if (tenant_of_json(kind, object, &d, err) != ST_OK)
        return ST_REFUSED;
    definitions_add(item->all, stage, d, item->origin);
    return ST_OK;
}

static enum status add_limits(struct item *item, json_t *limits, const char *owner_key,
                              struct bytes owner, struct amqp_error *err)
{
    if (limits && !json_is_object(limits) && !json_is_null(limits) &&
        !(json_is_array(limits) && json_array_size(limits) == 0))
        return refuse(err, "'limits' must be an object");
    enum status status = tidy_keys(limits, nullptr, err);
    for (void *at = json_object_iter(limits); at && status == ST_OK;
         at = json_object_iter_next(limits, at)) {
        json_t *limit = json_pack("{s:o, s:s, s:O}", owner_key, json_of_bytes(owner), "name",
                                  json_object_iter_key(at), "value", json_object_iter_value(at));
        status = add_tenant(item, PB__DEFINITION__KIND_LIMIT, STAGE_RULES, limit, err);
        json_decref(limit);
    }
    return status;
}

static enum status read_user(struct item *item, struct amqp_error *err)
{
    if (add_tenant(item, PB__DEFINITION__KIND_USER, STAGE_TENANTS, item->object, err) != ST_OK)
        return ST_REFUSED;
    return add_limits(item, json_object_get(item->object, "limits"), "user",
                      bytes_of_json(json_object_get(item->object, "name")), err);
}

static enum status read_vhost(struct item *item, struct amqp_error *err)
{
    json_t *limits = json_object_get(item->object, "limits");
    if (tidy_keys(json_object_get(item->object, "metadata"), METADATA_KEYS, err) ||
        add_tenant(item, PB__DEFINITION__KIND_VHOST, STAGE_TENANTS, item->object, err))
        return ST_REFUSED;
    /* As a list they only repeat the parameter vhost-limits. */
    return add_limits(item, json_is_array(limits) ? nullptr : limits, "vhost",
                      bytes_of_json(json_object_get(item->object, "name")), err);
}

static enum status read_permission(struct item *item, struct amqp_error *err)
{
    return add_tenant(item, PB__DEFINITION__KIND_PERMISSION, STAGE_RULES, item->object, err);
}

static enum status read_topic_permission(struct item *item, struct amqp_error *err)
{
    return add_tenant(item, PB__DEFINITION__KIND_TOPIC_PERMISSION, STAGE_RULES, item->object, err);
}

static enum status add_policy(struct item *item, json_t *object, bool is_operators,
                              struct amqp_error *err)
{
    ProtobufCBinaryData vhost, name;
    Pb__Definition *d;
    if (read_vhost_name(item, &vhost, err) || require_name(item, "name", &name, err) ||
        tidy_keys(json_object_get(object, "definition"), nullptr, err) ||
        policy_of_json(object, bytes_of_pb(vhost), bytes_of_pb(name), is_operators, &d, err))
        return ST_REFUSED;
    definitions_add(item->all, STAGE_RULES, d, item->origin);
    return ST_OK;
}

static enum status read_policy(struct item *item, struct amqp_error *err)
{
    return add_policy(item, item->object, false, err);
}

static enum status read_parameter(struct item *item, struct amqp_error *err)
{
    json_t *value = json_object_get(item->object, "value");
    ProtobufCBinaryData component, vhost;
    if (require_name(item, "component", &component, err) || read_vhost_name(item, &vhost, err))
        return ST_REFUSED;
    if (bytes_is(bytes_of_pb(component), "vhost-limits"))
        return add_limits(item, value, "vhost", bytes_of_pb(vhost), err);
    if (!bytes_is(bytes_of_pb(component), "operator_policy"))
        return refuse(err, "the component %.*s is not supported",
                      BYTES_FORMAT(bytes_of_pb(component)));
    return tidy_keys(value, POLICY_KEYS, err) ? ST_REFUSED : add_policy(item, value, true, err);
}

static enum status read_global_parameter(struct item *item, struct amqp_error *err)
{
    ProtobufCBinaryData name;
    Pb__Definition *d;
    if (require_name(item, "name", &name, err) != ST_OK)
        return ST_REFUSED;
    /* It belongs to the cluster that was exported. */
    if (bytes_is(bytes_of_pb(name), "internal_cluster_id"))
        return ST_OK;
    if (parameter_of_json(bytes_of_pb(name), json_object_get(item->object, "value"), &d, err))
        return ST_REFUSED;
    definitions_add(item->all, STAGE_RULES, d, item->origin);
    return ST_OK;
}

static const struct section SECTIONS[] = {
    {"users", "user", "name, password, password_hash, hashing_algorithm, tags, limits", read_user,
     true},
    {"vhosts", "vhost", "name, metadata, limits, tracing, " METADATA_KEYS, read_vhost, true},
    {"permissions", "permission", "user, vhost, configure, write, read", read_permission, true},
    {"topic_permissions", "topic permission", "user, vhost, exchange, write, read",
     read_topic_permission, true},
    {"global_parameters", "global parameter", "name, value", read_global_parameter, true},
    {"parameters", "parameter", "name, vhost, component, value", read_parameter, false},
    {"policies", "policy", "name, vhost, " POLICY_KEYS, read_policy, false},
    {"queues", "queue", "name, vhost, type, durable, auto_delete, arguments, " EXACT_ARGUMENTS,
     read_queue, false},
    {"exchanges", "exchange",
     "name, vhost, type, durable, auto_delete, internal, arguments, " EXACT_ARGUMENTS,
     read_exchange, false},
    {"bindings", "binding",
     "vhost, source, destination, destination_type, routing_key, arguments, "
     "properties_key, " EXACT_ARGUMENTS,
     read_binding, false},
};

const struct section *section_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(SECTIONS); i++)
        if (strcmp(name, SECTIONS[i].name) == 0)
            return &SECTIONS[i];
    return nullptr;
}

void section_read_item(const struct section *section, struct item *item)
{
    struct amqp_error err;
    if (!json_is_object(item->object))
        amqp_error_set(&err, AMQP_PRECONDITION_FAILED, "it must be an object in { }");
    else if (section->is_cluster_wide && item->only_vhost.len)
        amqp_error_set(&err, AMQP_PRECONDITION_FAILED,
                       "it belongs to the whole cluster, and cannot be imported into a vhost");
    else if (tidy_keys(item->object, section->keys, &err) == ST_OK &&
             section->read(item, &err) == ST_OK)
        return;
    complain_of(item, section->noun, &err);
}
