#include "broker/catalog/rights.h"

#include "broker/catalog/pattern.h"
#include "proto/table.h"

#include <ctype.h>

enum { REMEMBERED_EXCHANGES = 256 };

static const char *const RIGHT_NAMES[RIGHTS] = {"configure", "write", "read"};

/* What has been worked out from a rule. It is made on first use, and is not replicated. */
struct verdicts {
    struct pattern *patterns[RIGHTS];
    bool allows_all[RIGHTS];
    /* Of a permission, by an exchange's serial: it may be written to, under this topic permission
     * or none. The second is good for `epoch`. */
    struct writable {
        uint64_t serial, epoch;
        struct rule *topic;
    } *writable;
    /* Of a topic permission: the last key that might be written. */
    struct writer last_key;
};

void rights_forget(struct rule *rule)
{
    struct verdicts *v = rule->verdicts;
    if (!v)
        return;
    for (int right = 0; right < RIGHTS; right++)
        pattern_free(v->patterns[right]);
    free(v->writable);
    writer_free(&v->last_key);
    free(v);
    rule->verdicts = nullptr;
}

/* A name stays text: a user called `.*` gains nothing by it. */
static void write_literally(struct writer *w, struct bytes name)
{
    for (size_t i = 0; i < name.len; i++) {
        if (!isalnum(name.ptr[i]))
            write_u8(w, '\\');
        write_u8(w, name.ptr[i]);
    }
}

static void expand_variables(struct writer *w, struct bytes source, const struct rule *rule)
{
    const struct bytes user = BYTES_LITERAL("{username}"), vhost = BYTES_LITERAL("{vhost}");
    while (source.len > 0) {
        bool is_user = bytes_has_prefix(source, user), is_vhost = bytes_has_prefix(source, vhost);
        if (is_user || is_vhost)
            write_literally(w, is_user ? rule->user->name : rule->vhost->name);
        else
            write_u8(w, source.ptr[0]);
        source = bytes_from(source, is_user ? user.len : is_vhost ? vhost.len : 1);
    }
}

static struct verdicts *verdicts_of(struct rule *rule)
{
    if (rule->verdicts)
        return rule->verdicts;
    const Pb__Definition *d = rule->entity.definition;
    bool is_topic = d->kind_case == PB__DEFINITION__KIND_TOPIC_PERMISSION;
    const Pb__PermissionDefinition *p = is_topic ? d->topic_permission : d->permission;
    const ProtobufCBinaryData sources[RIGHTS] = {p->configure, p->write, p->read};
    struct verdicts *v = rule->verdicts = NEW(struct verdicts);
    for (int right = 0; right < RIGHTS; right++) {
        struct bytes source =
            sources[right].len ? bytes_of_pb(sources[right]) : BYTES_LITERAL("^$");
        struct writer expanded = {};
        if (is_topic) {
            expand_variables(&expanded, source, rule);
            source = writer_bytes(&expanded);
        }
        v->allows_all[right] = bytes_is(source, ".*");
        if (!v->allows_all[right])
            v->patterns[right] = pattern_new(source, &(struct amqp_error){});
        writer_free(&expanded);
    }
    return v;
}

static bool allows(struct rule *rule, enum right right, struct bytes name)
{
    const struct verdicts *v = verdicts_of(rule);
    return v->allows_all[right] || pattern_matches(v->patterns[right], name);
}

enum status rights_open(const struct catalog *catalog, struct user *user, struct vhost *vhost,
                        struct rights *out, struct amqp_error *err)
{
    struct rule *permission =
        catalog_rule(catalog, (struct rule_key){PB__DEFINITION__KIND_PERMISSION, user->name,
                                                .vhost = vhost->name});
    if (!permission)
        return amqp_refuse(err, AMQP_NOT_ALLOWED, "access to vhost '%.*s' refused for user '%.*s'",
                           BYTES_FORMAT(vhost->name), BYTES_FORMAT(user->name));
    *out = (struct rights){
        catalog, user, vhost, permission, permission->edition, catalog_access_epoch(catalog)};
    return ST_OK;
}

static struct bytes exchange_as_resource(struct bytes name)
{
    return name.len ? name : BYTES_LITERAL("amq.default");
}

static enum status require(const struct rights *r, enum right right, const char *kind,
                           struct bytes name, struct amqp_error *err)
{
    if (allows(r->permission, right, name))
        return ST_OK;
    return amqp_refuse(err, AMQP_ACCESS_REFUSED,
                       "%s access to %s '%.*s' in vhost '%.*s' refused for user '%.*s'",
                       RIGHT_NAMES[right], kind, BYTES_FORMAT(name), BYTES_FORMAT(r->vhost->name),
                       BYTES_FORMAT(r->user->name));
}

enum status rights_queue(const struct rights *r, enum right right, struct bytes name,
                         struct amqp_error *err)
{
    return require(r, right, "queue", name, err);
}

enum status rights_exchange(const struct rights *r, enum right right, struct bytes name,
                            struct amqp_error *err)
{
    return require(r, right, "exchange", exchange_as_resource(name), err);
}

static struct rule *topic_permission(const struct rights *r, const struct exchange *exchange)
{
    if (!exchange || exchange->type != EXCHANGE_TOPIC)
        return nullptr;
    return catalog_rule(r->catalog,
                        (struct rule_key){PB__DEFINITION__KIND_TOPIC_PERMISSION, r->user->name,
                                          r->vhost->name, exchange->destination.name});
}

static enum status require_topic(struct rule *topic, enum right right, struct bytes key,
                                 struct amqp_error *err)
{
    if (!topic || allows(topic, right, key))
        return ST_OK;
    return amqp_refuse(
        err, AMQP_ACCESS_REFUSED,
        "%s access to topic '%.*s' in exchange '%.*s' in vhost '%.*s' refused for "
        "user '%.*s'",
        RIGHT_NAMES[right], BYTES_FORMAT(key),
        BYTES_FORMAT(bytes_of_pb(topic->entity.definition->topic_permission->exchange)),
        BYTES_FORMAT(topic->vhost->name), BYTES_FORMAT(topic->user->name));
}

static bool find_exchange_argument(ProtobufCBinaryData arguments, const char *name,
                                   struct bytes *out)
{
    struct field field;
    return table_find(bytes_of_pb(arguments), name, &field) && field_string(&field, out);
}

/* Whoever names an alternate or a dead-letter exchange has messages moved on their behalf. */
static enum status require_declare(const struct rights *r, bool is_exchange, struct bytes name,
                                   ProtobufCBinaryData arguments, struct amqp_error *err)
{
    typeof(rights_queue) *check = is_exchange ? rights_exchange : rights_queue;
    struct bytes onward;
    if (check(r, RIGHT_CONFIGURE, name, err) != ST_OK)
        return ST_REFUSED;
    bool exists = is_exchange ? catalog_exchange(r->vhost, name) != nullptr
                              : catalog_queue(r->vhost, name) != nullptr;
    if (exists ||
        !find_exchange_argument(
            arguments, is_exchange ? "alternate-exchange" : "x-dead-letter-exchange", &onward))
        return ST_OK;
    return check(r, RIGHT_READ, name, err) ? ST_REFUSED
                                           : rights_exchange(r, RIGHT_WRITE, onward, err);
}

enum status rights_definition(const struct rights *r, const Pb__Definition *d,
                              struct amqp_error *err)
{
    if (d->kind_case == PB__DEFINITION__KIND_EXCHANGE)
        return require_declare(r, true, bytes_of_pb(d->exchange->name), d->exchange->arguments,
                               err);
    if (d->kind_case == PB__DEFINITION__KIND_QUEUE)
        return require_declare(r, false, bytes_of_pb(d->queue->name), d->queue->arguments, err);
    struct bytes from = bytes_of_pb(d->binding->source), to = bytes_of_pb(d->binding->destination);
    if ((d->binding->to_exchange ? rights_exchange : rights_queue)(r, RIGHT_WRITE, to, err) ||
        rights_exchange(r, RIGHT_READ, from, err))
        return ST_REFUSED;
    return require_topic(topic_permission(r, catalog_exchange(r->vhost, from)), RIGHT_READ,
                         bytes_of_pb(d->binding->key), err);
}

/* Also yields the topic permission that applies, or nullptr. */
static enum status require_writable(const struct rights *r, const struct exchange *exchange,
                                    struct rule **topic, struct amqp_error *err)
{
    struct verdicts *v =
        r->permission->verdicts ? r->permission->verdicts : verdicts_of(r->permission);
    if (!v->writable)
        v->writable = must_calloc(REMEMBERED_EXCHANGES, sizeof *v->writable);
    struct writable *known = &v->writable[exchange->serial % REMEMBERED_EXCHANGES];
    if (known->serial != exchange->serial || known->epoch != r->epoch) {
        if (rights_exchange(r, RIGHT_WRITE, exchange->destination.name, err) != ST_OK)
            return ST_REFUSED;
        *known = (struct writable){exchange->serial, r->epoch, topic_permission(r, exchange)};
    }
    *topic = known->topic;
    return ST_OK;
}

static enum status require_writable_key(struct rule *topic, struct bytes key,
                                        struct amqp_error *err)
{
    struct writer *last = &verdicts_of(topic)->last_key;
    if (last->data && bytes_equal(key, writer_bytes(last)))
        return ST_OK;
    if (require_topic(topic, RIGHT_WRITE, key, err) != ST_OK)
        return ST_REFUSED;
    last->len = 0;
    write_bytes(last, key);
    return ST_OK;
}

static enum status require_user_id(const struct rights *r, struct bytes user_id,
                                   struct amqp_error *err)
{
    if (bytes_equal(user_id, r->user->name) || (r->user->tags & TAG_IMPERSONATOR))
        return ST_OK;
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                       "user_id property set to '%.*s' but authenticated user was '%.*s'",
                       BYTES_FORMAT(user_id), BYTES_FORMAT(r->user->name));
}

enum status rights_publish(const struct rights *r, const struct message *message,
                           const struct properties *properties, const struct bytes *keys,
                           struct exchange **out, struct amqp_error *err)
{
    struct rule *topic;
    if (catalog_require_exchange(r->vhost, message->exchange, out, err) != ST_OK) {
        /* Whoever may not write to it is not told that it is missing. */
        rights_exchange(r, RIGHT_WRITE, message->exchange, err);
        return ST_REFUSED;
    }
    if (require_writable(r, *out, &topic, err) != ST_OK)
        return ST_REFUSED;
    if ((*out)->internal)
        return amqp_refuse(err, AMQP_ACCESS_REFUSED,
                           "cannot publish to internal exchange '%.*s' in vhost '%.*s'",
                           BYTES_FORMAT(message->exchange), BYTES_FORMAT(r->vhost->name));
    for (size_t i = 0; topic && i < arrlenu(keys); i++)
        if (require_writable_key(topic, keys[i], err) != ST_OK)
            return ST_REFUSED;
    return properties->flags & PROPERTY_USER_ID ? require_user_id(r, properties->user_id, err)
                                                : ST_OK;
}
