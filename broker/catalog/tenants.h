/* broker/catalog/tenants.h: vhosts, users, and the rules that apply to them.
 * Ownership: these are good for as long as catalog_access_epoch stays the same. */
#pragma once
#include "broker/catalog/catalog.h"

#define DEFAULT_VHOST "/"
#define GUEST "guest"
#define LIMIT_CONNECTIONS "max-connections"
#define LIMIT_CHANNELS "max-channels"
#define LIMIT_QUEUES "max-queues"

TAILQ_HEAD(rule_list, rule);

struct vhost {
    struct entity entity;
    struct bytes name;
    struct exchange *exchanges;      /* Walk them by hh.next. */
    TAILQ_HEAD(, queue_info) queues; /* Oldest first. */
    struct queue_info *queues_by_name[HASH_PARTS];
    uint32_t queue_count;
    struct rule_list rules;
    struct rule **policies; /* Among its rules; oldest first. */
    uint64_t policy_changes;
    UT_hash_handle hh, by_id;
};

enum user_tag {
    TAG_MANAGEMENT = 1,
    TAG_POLICYMAKER = 2,
    TAG_MONITORING = 4,
    TAG_ADMINISTRATOR = 8,
    TAG_IMPERSONATOR = 16,
    TAGS_OF_ADMINISTRATOR = TAG_MANAGEMENT | TAG_POLICYMAKER | TAG_MONITORING | TAG_ADMINISTRATOR,
};

enum { PROOF_BYTES = 32 };

struct user {
    struct entity entity;
    struct bytes name;
    unsigned tags;              /* With those that they include. */
    uint8_t proof[PROOF_BYTES]; /* Of the present password, or zeros. See broker/login.c. */
    struct rule_list rules;
    UT_hash_handle hh;
};

/* A permission, a topic permission, a limit, a policy or a parameter. It ends with its user or its
 * vhost. */
struct rule {
    struct entity entity;
    struct user *user; /* Either may be nullptr. */
    struct vhost *vhost;
    struct verdicts *verdicts; /* See rights.c. */
    uint64_t edition;          /* The access epoch in which it last changed. */
    struct pattern *pattern;   /* This and the next are a policy's. */
    unsigned targets;
    struct bytes identity;
    TAILQ_ENTRY(rule) user_entry, vhost_entry;
    UT_hash_handle hh;
};

/* What tells one rule from another. What does not apply is empty. */
struct rule_key {
    Pb__Definition__KindCase kind;
    struct bytes user, vhost;
    struct bytes name; /* Its own, or that of a topic permission's exchange. */
};

struct rule_key rule_key_of(const Pb__Definition *definition);

/* Grows whenever a vhost, a user or a rule comes, goes or changes. */
uint64_t catalog_access_epoch(const struct catalog *catalog);

struct vhost *catalog_vhost(const struct catalog *catalog, struct bytes name);
struct vhost *catalog_vhost_by_id(const struct catalog *catalog, uint64_t id);
struct user *catalog_user(const struct catalog *catalog, struct bytes name);
struct rule *catalog_rule(const struct catalog *catalog, struct rule_key key);
/* What declaring this would replace, or nullptr. */
struct entity *tenant_find(const struct catalog *catalog, const Pb__Definition *definition);
/* The first of each. Walk on by hh.next. */
struct vhost *catalog_vhosts(const struct catalog *catalog);
struct user *catalog_users(const struct catalog *catalog);
struct rule *catalog_rules(const struct catalog *catalog);

/* UINT64_MAX if there is no such limit. */
uint64_t vhost_limit(const struct catalog *catalog, const struct vhost *vhost, const char *name);
uint64_t user_limit(const struct catalog *catalog, const struct user *user, const char *name);

/* The last offer of this name by the settings of the node with this uid, or nullptr. */
const Pb__Seed *catalog_seed(const struct catalog *catalog, uint64_t node, struct bytes user);
/* Whether such an offer would make an administrator. */
bool catalog_would_make_user(const struct catalog *catalog, uint64_t node, struct bytes user);

/* It borrows the names. */
Pb__PermissionDefinition permission_for_all(struct bytes user, struct bytes vhost);

/* The `vhost` of an exchange, a queue or a binding. Those of release 0.1.0 have none. */
static inline struct bytes vhost_named(ProtobufCBinaryData field)
{
    return field.len ? bytes_of_pb(field) : BYTES_LITERAL(DEFAULT_VHOST);
}

static inline const Pb__VhostDefinition *vhost_definition(const struct vhost *vhost)
{
    return vhost->entity.definition->vhost;
}

static inline const Pb__UserDefinition *user_definition(const struct user *user)
{
    return user->entity.definition->user;
}
