#include "broker/seeding.h"

#include "broker/logger.h"
#include "broker/password.h"

#include <openssl/crypto.h>

enum seeding_state {
    AWAITING_CATALOG,
    HASHING,
    HASHED,
    OFFERING,
    OFFERED,
    COMPARING, /* With the user's password, only to warn if that is another. */
    SEEDED,
};

struct seeding {
    struct endpoint endpoint;
    struct context *ctx;
    struct cluster *cluster;
    struct worker *worker;
    struct bytes user, password;
    enum seeding_state state;
    uint64_t version; /* Of the catalog, with our offer. */

    /* The thread's, while HASHING or COMPARING. */
    struct job job;
    Pb__PasswordHash *hash;
    bool matches;
};

static void on_event(struct endpoint *e, const Pb__Event *event)
{
    struct seeding *s = CONTAINER_OF(e, struct seeding, endpoint);
    if (s->state != OFFERING)
        return;
    s->version = event->first;
    s->state = OFFERED;
}

static void on_link_lost(struct endpoint *e, struct link *link)
{
    struct seeding *s = CONTAINER_OF(e, struct seeding, endpoint);
    if (s->state == OFFERING && link_group(link) == CATALOG_GROUP)
        s->state = HASHED;
}

static const struct endpoint_ops SEEDING_OPS = {.event = on_event, .link_lost = on_link_lost};

struct seeding *seeding_new(struct context *ctx, struct cluster *cluster, struct worker *worker)
{
    struct seeding *s = NEW(struct seeding);
    *s = (struct seeding){.ctx = ctx,
                          .cluster = cluster,
                          .worker = worker,
                          .user = bytes_of_string(ctx->settings->user),
                          .password = bytes_of_string(ctx->settings->password)};
    return s;
}

void seeding_free(struct seeding *s)
{
    if (s->state != AWAITING_CATALOG)
        endpoint_remove(s->ctx, &s->endpoint);
    protobuf_free(s->hash);
    free(s);
}

static bool has_default_password(const struct seeding *s)
{
    return bytes_is(s->password, GUEST);
}

static void hash_unless_unchanged(struct job *job)
{
    struct seeding *s = CONTAINER_OF(job, struct seeding, job);
    if ((s->matches = s->hash && password_matches(s->hash, s->password)))
        return;
    protobuf_free(s->hash);
    s->hash = (has_default_password(s) ? password_hash_quickly : password_hash)(s->password);
}

static void hashed(struct job *job)
{
    struct seeding *s = CONTAINER_OF(job, struct seeding, job);
    s->state = s->matches ? SEEDED : HASHED;
}

static void compare(struct job *job)
{
    struct seeding *s = CONTAINER_OF(job, struct seeding, job);
    s->matches = s->hash && password_matches(s->hash, s->password);
}

static void compared(struct job *job)
{
    struct seeding *s = CONTAINER_OF(job, struct seeding, job);
    if (!s->matches)
        log_warn("the password setting has no effect: the user '%s' has another password",
                 s->ctx->settings->user);
    s->state = SEEDED;
}

static void start_job(struct seeding *s, enum seeding_state state, const Pb__PasswordHash *hash)
{
    protobuf_free(s->hash);
    s->hash = hash ? protobuf_clone(&hash->base) : nullptr;
    s->state = state;
    s->job = state == HASHING ? (struct job){.run = hash_unless_unchanged, .done = hashed}
                              : (struct job){.run = compare, .done = compared};
    worker_submit(s->worker, &s->job);
}

static void offer(struct seeding *s)
{
    Pb__Seed seed = PB__SEED__INIT;
    seed.node = cluster_uid(s->cluster);
    seed.user = pb_of_bytes(s->user);
    seed.password = s->hash;
    seed.has_default_password = has_default_password(s);
    Pb__Command *command = COMMAND(SEED, seed, &seed);
    command->requester = s->endpoint.id;
    link_send_command(cluster_link(s->cluster, CATALOG_GROUP), &command->base);
    s->state = OFFERING;
}

static void report(struct seeding *s)
{
    const struct user *user = catalog_user(cluster_catalog(s->cluster), s->user);
    const Pb__PasswordHash *hash = user ? user_definition(user)->password : nullptr;
    s->state = SEEDED;
    if (password_hashes_equal(hash, s->hash))
        log_info("the user '%s' now has the password from the settings", s->ctx->settings->user);
    else if (user && !has_default_password(s))
        start_job(s, COMPARING, hash);
    else if (!user && !bytes_is(s->user, GUEST))
        log_warn("the user setting has no effect: '%s' has been deleted", s->ctx->settings->user);
}

void seeding_advance(struct seeding *s)
{
    if (s->state == SEEDED || !cluster_can_route(s->cluster))
        return;
    const struct catalog *catalog = cluster_catalog(s->cluster);
    if (s->state == AWAITING_CATALOG) {
        const Pb__Seed *last = catalog_seed(catalog, cluster_uid(s->cluster), s->user);
        endpoint_add(s->ctx, &s->endpoint, &SEEDING_OPS);
        start_job(s, HASHING, last ? last->password : nullptr);
    } else if (s->state == HASHED) {
        offer(s);
    } else if (s->state == OFFERED && catalog_version(catalog) >= s->version) {
        report(s);
    }
}

bool seeding_is_done(const struct seeding *s)
{
    return s->state >= COMPARING;
}

bool seeding_is_under_way(const struct seeding *s, struct bytes user)
{
    return !seeding_is_done(s) && cluster_can_route(s->cluster) && bytes_equal(user, s->user);
}

bool seeding_stands_in(const struct seeding *s, struct bytes user)
{
    return !seeding_is_done(s) && bytes_equal(user, s->user) &&
           catalog_would_make_user(cluster_catalog(s->cluster), cluster_uid(s->cluster), user);
}

bool seeding_has_password(const struct seeding *s, struct bytes password)
{
    return password.len == s->password.len &&
           CRYPTO_memcmp(password.ptr, s->password.ptr, password.len) == 0;
}
