/* What the `user` and `password` settings of the nodes do to the users.
 *
 * The catalog keeps each node's last offer for each name, for ever. So a name makes an
 * administrator only once, and a password counts only when the node's setting has changed. */
#include "broker/catalog/catalog_internal.h"

static Pb__Seed **find_seed(const struct catalog *catalog, uint64_t node, struct bytes user)
{
    ARRAY_FOREACH (seed, catalog->seeds)
        if ((*seed)->node == node && bytes_equal(bytes_of_pb((*seed)->user), user))
            return seed;
    return nullptr;
}

const Pb__Seed *catalog_seed(const struct catalog *catalog, uint64_t node, struct bytes user)
{
    Pb__Seed **seed = find_seed(catalog, node, user);
    return seed ? *seed : nullptr;
}

bool seeds_have_name(const struct catalog *catalog, struct bytes user)
{
    ARRAY_FOREACH (seed, catalog->seeds)
        if (bytes_equal(bytes_of_pb((*seed)->user), user))
            return true;
    return false;
}

/* A node that joins later, or whose settings are taken away, must not bring guest with it. */
static bool may_offer_guest(const struct catalog *catalog, uint64_t node)
{
    return catalog->seeds ? find_seed(catalog, node, (struct bytes){}) != nullptr : !catalog->users;
}

bool catalog_would_make_user(const struct catalog *catalog, uint64_t node, struct bytes user)
{
    return catalog->roster->version > 0 && !catalog_user(catalog, user) &&
           !seeds_have_name(catalog, user) &&
           (!bytes_is(user, GUEST) || may_offer_guest(catalog, node));
}

/* A seed with no name stands for a member that has yet to make its first offer. */
static void await_founders(struct catalog *catalog)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++) {
        Pb__Seed seed = PB__SEED__INIT;
        seed.node = catalog->roster->members[node].uid;
        if (catalog->roster->members[node].standing != STANDING_VACANT)
            arrput(catalog->seeds, protobuf_clone(&seed.base));
    }
}

static void remember(struct catalog *catalog, const Pb__Seed *seed)
{
    if (!catalog->seeds)
        await_founders(catalog);
    Pb__Seed **place = find_seed(catalog, seed->node, bytes_of_pb(seed->user));
    place = place ? place : find_seed(catalog, seed->node, (struct bytes){});
    if (!place) {
        arrput(catalog->seeds, nullptr);
        place = &arrlast(catalog->seeds);
    }
    protobuf_free(*place);
    *place = protobuf_clone(&seed->base);
}

static void declare_copy(struct catalog *catalog, const Pb__Definition *definition)
{
    Pb__Definition *copy = protobuf_clone(&definition->base);
    catalog->version++;
    entity_declare(catalog, &copy);
}

static void make_administrator(struct catalog *catalog, const Pb__Seed *seed)
{
    Pb__UserDefinition user = PB__USER_DEFINITION__INIT;
    ProtobufCBinaryData tag = pb_of_bytes(BYTES_LITERAL("administrator"));
    user.name = seed->user;
    user.password = seed->password;
    user.tags = &tag;
    user.n_tags = 1;
    declare_copy(catalog, DEFINITION(USER, user, &user));
    Pb__PermissionDefinition all =
        permission_for_all(bytes_of_pb(seed->user), BYTES_LITERAL(DEFAULT_VHOST));
    if (catalog_vhost(catalog, BYTES_LITERAL(DEFAULT_VHOST)))
        declare_copy(catalog, DEFINITION(PERMISSION, permission, &all));
}

void seeds_take(struct catalog *catalog, const Pb__Seed *seed)
{
    struct bytes name = bytes_of_pb(seed->user);
    const struct user *user = catalog_user(catalog, name);
    const Pb__Seed *last = catalog_seed(catalog, seed->node, name);
    /* An offer that is sent twice has the same salt both times. */
    bool has_changed =
        last && !bytes_equal(bytes_of_pb(last->password->salt), bytes_of_pb(seed->password->salt));
    if (catalog_would_make_user(catalog, seed->node, name)) {
        make_administrator(catalog, seed);
    } else if (user && has_changed && !seed->has_default_password) {
        Pb__UserDefinition changed = *user_definition(user);
        changed.password = seed->password;
        declare_copy(catalog, DEFINITION(USER, user, &changed));
    }
    /* The default is what is left when the setting is taken away, and says nothing new. */
    if (!last || !seed->has_default_password)
        remember(catalog, seed);
}
