/* Adding, finding, replacing and removing vhosts, users and rules. */
#include "broker/catalog/catalog_internal.h"
#include "broker/catalog/policy.h"
#include "broker/catalog/rights.h"
#include "broker/password.h"

static const struct {
    const char *name, *type;
    bool internal;
} BUILT_IN[] = {
    {"", "direct", false},
    {"amq.direct", "direct", false},
    {"amq.fanout", "fanout", false},
    {"amq.topic", "topic", false},
    {"amq.headers", "headers", false},
    {"amq.match", "headers", false},
    {"amq.rabbitmq.trace", "topic", true},
};

static const struct {
    const char *name;
    unsigned tags;
} TAGS[] = {
    {"management", TAG_MANAGEMENT},
    {"policymaker", TAG_MANAGEMENT | TAG_POLICYMAKER},
    {"monitoring", TAG_MANAGEMENT | TAG_MONITORING},
    {"administrator", TAGS_OF_ADMINISTRATOR},
    {"impersonator", TAG_IMPERSONATOR},
};

uint64_t catalog_access_epoch(const struct catalog *catalog)
{
    return catalog->access_epoch;
}

struct vhost *catalog_vhost(const struct catalog *catalog, struct bytes name)
{
    struct vhost *vhost;
    HASH_FIND(hh, catalog->vhosts, hashable(name), name.len, vhost);
    return vhost;
}

struct vhost *catalog_vhost_by_id(const struct catalog *catalog, uint64_t id)
{
    struct vhost *vhost;
    HASH_FIND(by_id, catalog->vhosts_by_id, &id, sizeof id, vhost);
    return vhost;
}

struct user *catalog_user(const struct catalog *catalog, struct bytes name)
{
    struct user *user;
    HASH_FIND(hh, catalog->users, hashable(name), name.len, user);
    return user;
}

struct vhost *catalog_vhosts(const struct catalog *catalog)
{
    return catalog->vhosts;
}

struct user *catalog_users(const struct catalog *catalog)
{
    return catalog->users;
}

struct rule *catalog_rules(const struct catalog *catalog)
{
    return catalog->rules;
}

struct rule_key rule_key_of(const Pb__Definition *d)
{
    switch (d->kind_case) {
    case PB__DEFINITION__KIND_PERMISSION:
        return (struct rule_key){d->kind_case, bytes_of_pb(d->permission->user),
                                 .vhost = bytes_of_pb(d->permission->vhost)};
    case PB__DEFINITION__KIND_TOPIC_PERMISSION:
        return (struct rule_key){d->kind_case, bytes_of_pb(d->topic_permission->user),
                                 bytes_of_pb(d->topic_permission->vhost),
                                 bytes_of_pb(d->topic_permission->exchange)};
    case PB__DEFINITION__KIND_POLICY:
    case PB__DEFINITION__KIND_OPERATOR_POLICY:
        return (struct rule_key){d->kind_case, .vhost = bytes_of_pb(d->policy->vhost),
                                 .name = bytes_of_pb(d->policy->name)};
    case PB__DEFINITION__KIND_PARAMETER:
        return (struct rule_key){d->kind_case, .name = bytes_of_pb(d->parameter->name)};
    default:
        INVARIANT(d->kind_case == PB__DEFINITION__KIND_LIMIT);
        return (struct rule_key){d->kind_case, bytes_of_pb(d->limit->user),
                                 bytes_of_pb(d->limit->vhost), bytes_of_pb(d->limit->name)};
    }
}

static struct writer rule_identity(struct rule_key key)
{
    struct writer identity = {};
    write_u8(&identity, (uint8_t)key.kind);
    write_long_string(&identity, key.user);
    write_long_string(&identity, key.vhost);
    write_bytes(&identity, key.name);
    return identity;
}

struct rule *catalog_rule(const struct catalog *catalog, struct rule_key key)
{
    struct writer identity = rule_identity(key);
    struct rule *rule;
    HASH_FIND(hh, catalog->rules, identity.data, identity.len, rule);
    writer_free(&identity);
    return rule;
}

static uint64_t limit_of(const struct catalog *catalog, struct bytes user, struct bytes vhost,
                         const char *name)
{
    const struct rule *rule = catalog_rule(
        catalog, (struct rule_key){PB__DEFINITION__KIND_LIMIT, user, vhost, bytes_of_string(name)});
    int64_t value = rule ? rule->entity.definition->limit->value : -1;
    return value < 0 ? UINT64_MAX : (uint64_t)value;
}

uint64_t vhost_limit(const struct catalog *catalog, const struct vhost *vhost, const char *name)
{
    return limit_of(catalog, (struct bytes){}, vhost->name, name);
}

uint64_t user_limit(const struct catalog *catalog, const struct user *user, const char *name)
{
    return limit_of(catalog, user->name, (struct bytes){}, name);
}

Pb__PermissionDefinition permission_for_all(struct bytes user, struct bytes vhost)
{
    Pb__PermissionDefinition all = PB__PERMISSION_DEFINITION__INIT;
    all.user = pb_of_bytes(user);
    all.vhost = pb_of_bytes(vhost);
    all.configure = all.write = all.read = pb_of_bytes(BYTES_LITERAL(".*"));
    return all;
}

struct entity *tenant_find(const struct catalog *catalog, const Pb__Definition *d)
{
    /* Each starts with its entity. */
    if (d->kind_case == PB__DEFINITION__KIND_VHOST)
        return (struct entity *)catalog_vhost(catalog, bytes_of_pb(d->vhost->name));
    if (d->kind_case == PB__DEFINITION__KIND_USER)
        return (struct entity *)catalog_user(catalog, bytes_of_pb(d->user->name));
    return (struct entity *)catalog_rule(catalog, rule_key_of(d));
}

static struct entity *add_vhost(struct catalog *catalog, uint64_t id, struct bytes name)
{
    struct vhost *vhost = NEW(struct vhost);
    vhost->entity.id = id;
    vhost->name = bytes_copy(name);
    TAILQ_INIT(&vhost->queues);
    TAILQ_INIT(&vhost->rules);
    HASH_ADD_KEYPTR(hh, catalog->vhosts, vhost->name.ptr, name.len, vhost);
    HASH_ADD(by_id, catalog->vhosts_by_id, entity.id, sizeof id, vhost);
    for (size_t i = 0; i < ARRAY_LEN(BUILT_IN); i++) {
        Pb__ExchangeDefinition exchange = PB__EXCHANGE_DEFINITION__INIT;
        exchange.vhost = pb_of_bytes(name);
        exchange.name = pb_of_bytes(bytes_of_string(BUILT_IN[i].name));
        exchange.type = pb_of_bytes(bytes_of_string(BUILT_IN[i].type));
        exchange.durable = true;
        exchange.internal = BUILT_IN[i].internal;
        entity_add(catalog, 0, protobuf_clone(&DEFINITION(EXCHANGE, exchange, &exchange)->base));
    }
    return &vhost->entity;
}

bool vhost_is_empty(const struct vhost *vhost)
{
    bool is_bound = false;
    for (const struct exchange *e = vhost->exchanges; e; e = e->hh.next)
        is_bound |= !TAILQ_EMPTY(&e->outgoing);
    return !vhost->queue_count && !arrlenu(vhost->policies) && !is_bound &&
           HASH_COUNT(vhost->exchanges) == ARRAY_LEN(BUILT_IN);
}

static unsigned tags_of(const Pb__UserDefinition *user)
{
    unsigned tags = 0;
    for (size_t given = 0; given < user->n_tags; given++)
        for (size_t i = 0; i < ARRAY_LEN(TAGS); i++)
            tags |= bytes_is(bytes_of_pb(user->tags[given]), TAGS[i].name) ? TAGS[i].tags : 0;
    return tags;
}

static struct entity *add_user(struct catalog *catalog, const Pb__UserDefinition *definition)
{
    struct user *user = NEW(struct user);
    user->name = bytes_copy(bytes_of_pb(definition->name));
    user->tags = tags_of(definition);
    TAILQ_INIT(&user->rules);
    HASH_ADD_KEYPTR(hh, catalog->users, user->name.ptr, user->name.len, user);
    return &user->entity;
}

static struct entity *add_rule(struct catalog *catalog, const Pb__Definition *d)
{
    struct rule_key key = rule_key_of(d);
    struct writer identity = rule_identity(key);
    struct rule *rule = NEW(struct rule);
    rule->identity = writer_bytes(&identity);
    rule->edition = catalog->access_epoch;
    if ((rule->user = catalog_user(catalog, key.user)))
        TAILQ_INSERT_TAIL(&rule->user->rules, rule, user_entry);
    if ((rule->vhost = catalog_vhost(catalog, key.vhost)))
        TAILQ_INSERT_TAIL(&rule->vhost->rules, rule, vhost_entry);
    HASH_ADD_KEYPTR(hh, catalog->rules, identity.data, identity.len, rule);
    if (is_policy(d))
        policy_adopt(rule, d);
    return &rule->entity;
}

struct entity *tenant_add(struct catalog *catalog, uint64_t id, const Pb__Definition *d)
{
    catalog->access_epoch++;
    if (d->kind_case == PB__DEFINITION__KIND_VHOST)
        return add_vhost(catalog, id, bytes_of_pb(d->vhost->name));
    if (d->kind_case == PB__DEFINITION__KIND_USER)
        return add_user(catalog, d->user);
    return add_rule(catalog, d);
}

void tenant_replace(struct catalog *catalog, struct entity *entity, Pb__Definition *d)
{
    catalog->access_epoch++;
    if (d->kind_case == PB__DEFINITION__KIND_USER) {
        struct user *user = CONTAINER_OF(entity, struct user, entity);
        user->tags = tags_of(d->user);
        if (!password_hashes_equal(user_definition(user)->password, d->user->password))
            memset(user->proof, 0, sizeof user->proof);
    } else if (is_policy(d)) {
        policy_adopt(CONTAINER_OF(entity, struct rule, entity), d);
    } else if (d->kind_case != PB__DEFINITION__KIND_VHOST) {
        struct rule *rule = CONTAINER_OF(entity, struct rule, entity);
        rule->edition = catalog->access_epoch;
        rights_forget(rule);
    }
    protobuf_free(entity->definition);
    entity->definition = d;
    entity_mark_unsaved(catalog, entity);
}

static void remove_rule(struct catalog *catalog, struct rule *rule)
{
    if (rule->user)
        TAILQ_REMOVE(&rule->user->rules, rule, user_entry);
    if (rule->vhost)
        TAILQ_REMOVE(&rule->vhost->rules, rule, vhost_entry);
    HASH_DEL(catalog->rules, rule);
    if (rule->pattern)
        policy_disown(rule);
    rights_forget(rule);
    entity_end(catalog, &rule->entity);
    bytes_free(rule->identity);
    free(rule);
}

static void remove_user(struct catalog *catalog, struct user *user)
{
    while (!TAILQ_EMPTY(&user->rules))
        remove_rule(catalog, TAILQ_FIRST(&user->rules));
    HASH_DEL(catalog->users, user);
    entity_end(catalog, &user->entity);
    bytes_free(user->name);
    free(user);
}

static void remove_vhost(struct catalog *catalog, struct vhost *vhost)
{
    while (!TAILQ_EMPTY(&vhost->queues))
        queue_info_remove(catalog, TAILQ_FIRST(&vhost->queues));
    while (vhost->exchanges)
        exchange_remove(catalog, vhost->exchanges);
    while (!TAILQ_EMPTY(&vhost->rules))
        remove_rule(catalog, TAILQ_FIRST(&vhost->rules));
    HASH_DELETE(hh, catalog->vhosts, vhost);
    HASH_DELETE(by_id, catalog->vhosts_by_id, vhost);
    entity_end(catalog, &vhost->entity);
    arrfree(vhost->policies);
    bytes_free(vhost->name);
    free(vhost);
}

void tenant_remove(struct catalog *catalog, struct entity *entity)
{
    catalog->access_epoch++;
    if (entity->definition->kind_case == PB__DEFINITION__KIND_VHOST)
        remove_vhost(catalog, CONTAINER_OF(entity, struct vhost, entity));
    else if (entity->definition->kind_case == PB__DEFINITION__KIND_USER)
        remove_user(catalog, CONTAINER_OF(entity, struct user, entity));
    else
        remove_rule(catalog, CONTAINER_OF(entity, struct rule, entity));
}
