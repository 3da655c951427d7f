#include "broker/admin/tenant_json.h"

#include "broker/admin/request.h"
#include "broker/catalog/arguments.h"
#include "broker/catalog/pattern.h"
#include "broker/password.h"

#define refuse(err, ...) amqp_refuse(err, AMQP_PRECONDITION_FAILED, __VA_ARGS__)

enum { MAX_TAGS = 64 };

static const char *const USER_LIMITS[] = {LIMIT_CONNECTIONS, LIMIT_CHANNELS},
                         *const VHOST_LIMITS[] = {LIMIT_CONNECTIONS, LIMIT_QUEUES};

static const json_t *field_of(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    return json_is_null(value) ? nullptr : value;
}

static enum status read_optional(const json_t *object, const char *name, ProtobufCBinaryData *out,
                                 struct amqp_error *err)
{
    const json_t *value = field_of(object, name);
    *out = pb_of_bytes(bytes_of_json(value));
    return !value || json_is_string(value) ? ST_OK : refuse(err, "%s must be a string", name);
}

static enum status read_text(const json_t *object, const char *name, ProtobufCBinaryData *out,
                             struct amqp_error *err)
{
    return field_of(object, name) ? read_optional(object, name, out, err)
                                  : refuse(err, "%s is missing", name);
}

static enum status read_name(const json_t *object, const char *name, ProtobufCBinaryData *out,
                             struct amqp_error *err)
{
    if (read_text(object, name, out, err) != ST_OK)
        return ST_REFUSED;
    if (out->len == 0 || out->len > UINT8_MAX || memchr(out->data, '\0', out->len))
        return refuse(err, "%s must be from 1 to %d bytes long, with no NUL", name, UINT8_MAX);
    return ST_OK;
}

static enum status read_pattern(const json_t *object, const char *name, ProtobufCBinaryData *out,
                                struct amqp_error *err)
{
    if (read_text(object, name, out, err) != ST_OK)
        return ST_REFUSED;
    struct pattern *pattern = pattern_new(bytes_of_pb(*out), err);
    pattern_free(pattern);
    return pattern ? ST_OK : ST_REFUSED;
}

struct tags {
    ProtobufCBinaryData items[MAX_TAGS];
    size_t count;
};

/* False if there are too many. */
static bool split_tags(const char *text, struct tags *tags)
{
    static const char SEPARATORS[] = ", \t\r\n";
    for (size_t len; *(text += strspn(text, SEPARATORS)); text += len) {
        for (len = strcspn(text, ","); strchr(SEPARATORS, text[len - 1]);)
            len--;
        if (tags->count == MAX_TAGS)
            return false;
        tags->items[tags->count++] = (ProtobufCBinaryData){len, (uint8_t *)text};
    }
    return true;
}

static enum status read_tags(const json_t *value, struct tags *tags, struct amqp_error *err)
{
    size_t count = json_is_array(value) ? json_array_size(value) : value != nullptr;
    for (size_t i = 0; i < count; i++) {
        const char *text =
            json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        if (!text || !split_tags(text, tags))
            return refuse(err, "tags must be at most %d strings, in a list or separated by commas",
                          MAX_TAGS);
    }
    return ST_OK;
}

/* Exports have these under `metadata`, and some also beside it. */
static const json_t *holder_of(const json_t *vhost, const char *name)
{
    return field_of(vhost, name) ? vhost : json_object_get(vhost, "metadata");
}

static enum status read_vhost(const json_t *object, Pb__Definition **out, struct amqp_error *err)
{
    static const char TYPE[] = "default_queue_type", PROTECTED[] = "protected_from_deletion";
    Pb__VhostDefinition vhost = PB__VHOST_DEFINITION__INIT;
    struct tags tags = {};
    bool is_protected = false;
    if (read_name(object, "name", &vhost.name, err) ||
        read_optional(holder_of(object, "description"), "description", &vhost.description, err) ||
        read_tags(field_of(holder_of(object, "tags"), "tags"), &tags, err) ||
        read_optional(holder_of(object, TYPE), TYPE, &vhost.default_queue_type, err) ||
        field_as_flag(holder_of(object, PROTECTED), PROTECTED, &is_protected, err))
        return ST_REFUSED;
    struct bytes type = bytes_of_pb(vhost.default_queue_type);
    if (bytes_is(type, "undefined"))
        vhost.default_queue_type.len = 0;
    else if (type.len > 0 && find_choice(QUEUE_TYPES, type) < 0)
        return refuse(err, "%s must be one of " QUEUE_TYPES ", not '%.*s'", TYPE,
                      BYTES_FORMAT(type));
    vhost.tags = tags.items;
    vhost.n_tags = tags.count;
    vhost.is_protected = is_protected;
    *out = protobuf_clone(&DEFINITION(VHOST, vhost, &vhost)->base);
    return ST_OK;
}

static enum status read_password(const json_t *object, Pb__PasswordHash **out,
                                 struct amqp_error *err)
{
    ProtobufCBinaryData password, hash, algorithm;
    if (read_optional(object, "password", &password, err) ||
        read_optional(object, "password_hash", &hash, err) ||
        read_optional(object, "hashing_algorithm", &algorithm, err))
        return ST_REFUSED;
    if (password.len == 0)
        return password_hash_parse(bytes_of_pb(algorithm), bytes_of_pb(hash), out, err);
    if (hash.len > 0)
        return refuse(err, "give either password or password_hash, not both");
    if (password.len > MAX_PASSWORD_BYTES)
        return refuse(err, "password must be at most %d bytes long", MAX_PASSWORD_BYTES);
    *out = password_hash(bytes_of_pb(password));
    return ST_OK;
}

static enum status read_user(const json_t *object, Pb__Definition **out, struct amqp_error *err)
{
    Pb__UserDefinition user = PB__USER_DEFINITION__INIT;
    struct tags tags = {};
    if (read_name(object, "name", &user.name, err) ||
        read_tags(field_of(object, "tags"), &tags, err) ||
        read_password(object, &user.password, err))
        return ST_REFUSED;
    user.tags = tags.items;
    user.n_tags = tags.count;
    *out = protobuf_clone(&DEFINITION(USER, user, &user)->base);
    protobuf_free(user.password);
    return ST_OK;
}

static enum status read_permission(const json_t *object, bool is_topic, Pb__Definition **out,
                                   struct amqp_error *err)
{
    Pb__PermissionDefinition p = PB__PERMISSION_DEFINITION__INIT;
    if (read_name(object, "user", &p.user, err) || read_name(object, "vhost", &p.vhost, err) ||
        (is_topic ? read_text(object, "exchange", &p.exchange, err)
                  : read_pattern(object, "configure", &p.configure, err)) ||
        read_pattern(object, "write", &p.write, err) || read_pattern(object, "read", &p.read, err))
        return ST_REFUSED;
    if (p.exchange.len > UINT8_MAX)
        return refuse(err, "exchange must be at most %d bytes long", UINT8_MAX);
    *out = protobuf_clone(is_topic ? &DEFINITION(TOPIC_PERMISSION, topic_permission, &p)->base
                                   : &DEFINITION(PERMISSION, permission, &p)->base);
    return ST_OK;
}

static enum status read_limit(const json_t *object, Pb__Definition **out, struct amqp_error *err)
{
    Pb__LimitDefinition limit = PB__LIMIT_DEFINITION__INIT;
    bool of_user = field_of(object, "user");
    const char *owner = of_user ? "user" : "vhost", *const *names =
                                                        of_user ? USER_LIMITS : VHOST_LIMITS;
    if (read_name(object, owner, of_user ? &limit.user : &limit.vhost, err) ||
        read_name(object, "name", &limit.name, err))
        return ST_REFUSED;
    struct bytes name = bytes_of_pb(limit.name);
    if (!bytes_is(name, names[0]) && !bytes_is(name, names[1]))
        return refuse(err, "a %s has no limit '%.*s'; it has %s and %s", owner, BYTES_FORMAT(name),
                      names[0], names[1]);
    if (!json_is_integer(field_of(object, "value")))
        return refuse(err, "the value of %.*s must be a whole number, negative for no limit",
                      BYTES_FORMAT(name));
    limit.value = json_integer_value(field_of(object, "value"));
    *out = protobuf_clone(&DEFINITION(LIMIT, limit, &limit)->base);
    return ST_OK;
}

enum status tenant_of_json(Pb__Definition__KindCase kind, const json_t *object,
                           Pb__Definition **out, struct amqp_error *err)
{
    if (kind == PB__DEFINITION__KIND_VHOST)
        return read_vhost(object, out, err);
    if (kind == PB__DEFINITION__KIND_USER)
        return read_user(object, out, err);
    if (kind == PB__DEFINITION__KIND_LIMIT)
        return read_limit(object, out, err);
    return read_permission(object, kind == PB__DEFINITION__KIND_TOPIC_PERMISSION, out, err);
}

static json_t *json_of_tags(const ProtobufCBinaryData *tags, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_of_pb(tags[i]));
    return array;
}

static json_t *json_of_vhost(const Pb__VhostDefinition *vhost)
{
    json_t *metadata =
        json_pack("{s:o, s:o, s:o, s:b}", "description", json_of_pb(vhost->description), "tags",
                  json_of_tags(vhost->tags, vhost->n_tags), "default_queue_type",
                  vhost->default_queue_type.len ? json_of_pb(vhost->default_queue_type)
                                                : json_string("classic"),
                  "protected_from_deletion", vhost->is_protected);
    json_t *object = json_pack("{s:o, s:o}", "name", json_of_pb(vhost->name), "metadata", metadata);
    json_object_update(object, metadata);
    return object;
}

json_t *json_of_tenant(const Pb__Definition *d)
{
    if (d->kind_case == PB__DEFINITION__KIND_VHOST)
        return json_of_vhost(d->vhost);
    if (d->kind_case == PB__DEFINITION__KIND_USER)
        return json_pack("{s:o, s:s, s:s, s:o}", "name", json_of_pb(d->user->name), "password_hash",
                         password_hash_text(d->user->password).text, "hashing_algorithm",
                         password_algorithm_name(d->user->password), "tags",
                         json_of_tags(d->user->tags, d->user->n_tags));
    bool is_topic = d->kind_case == PB__DEFINITION__KIND_TOPIC_PERMISSION;
    const Pb__PermissionDefinition *p = is_topic ? d->topic_permission : d->permission;
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "user", json_of_pb(p->user), "vhost",
                     json_of_pb(p->vhost), is_topic ? "exchange" : "configure",
                     json_of_pb(is_topic ? p->exchange : p->configure), "write",
                     json_of_pb(p->write), "read", json_of_pb(p->read));
}

static json_t *json_of_limits(const struct catalog *catalog, struct bytes user, struct bytes vhost,
                              const char *const names[2])
{
    json_t *limits = json_object();
    for (size_t i = 0; i < 2; i++) {
        const struct rule *rule =
            catalog_rule(catalog, (struct rule_key){PB__DEFINITION__KIND_LIMIT, user, vhost,
                                                    bytes_of_string(names[i])});
        if (rule)
            json_object_set_new(limits, names[i],
                                json_integer(rule->entity.definition->limit->value));
    }
    return limits;
}

json_t *json_of_user_limits(const struct catalog *catalog, const struct user *user)
{
    return json_of_limits(catalog, user->name, (struct bytes){}, USER_LIMITS);
}

json_t *json_of_vhost_limits(const struct catalog *catalog, const struct vhost *vhost)
{
    return json_of_limits(catalog, (struct bytes){}, vhost->name, VHOST_LIMITS);
}
