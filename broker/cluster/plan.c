/* The steps that change a roster. Choosing where things go is in plan_spread.c. */
#include "broker/cluster/plan_internal.h"

struct plan plan_begin(const struct roster *roster)
{
    struct plan plan = {.roster = roster_copy(roster), .based_on = roster->version};
    plan.roster->version++;
    return plan;
}

void plan_free(struct plan *plan)
{
    roster_free(plan->roster);
    arrfree(plan->queues);
}

static void add_founder(struct placement *p, uint32_t node, enum role role)
{
    p->seats[p->seat_count++] = (struct seat){seat_make(0, node), role, role, true};
}

/* Data of format 1 has this very layout, and no roster that says so. */
void plan_found(struct roster *roster, uint32_t count)
{
    roster->version = 1;
    struct placement catalog = {.size = MAX_CATALOG_VOTERS, .settled = true};
    for (uint32_t node = 1; node <= count; node++)
        add_founder(&catalog, node, node <= MAX_CATALOG_VOTERS ? ROLE_VOTER : ROLE_LEARNER);
    arrput(roster->placements, catalog);

    for (uint32_t shard = 0; shard < SHARDS_PER_NODE * count; shard++) {
        struct placement p = {SHARD_REPLICAS, shard / SHARDS_PER_NODE + 1, .settled = true};
        for (uint32_t step = 0; step < MIN(SHARD_REPLICAS, count); step++)
            add_founder(&p, (p.home - 1 + step) % count + 1, ROLE_VOTER);
        arrput(roster->placements, p);
    }
}

static void unsettle(struct plan *plan, struct placement *p)
{
    p->version = plan->roster->version;
    p->settled = false;
    plan->changed = true;
}

static struct seat *add_seat(struct placement *p, uint32_t id)
{
    INVARIANT(p->seat_count < ARRAY_LEN(p->seats));
    p->seats[p->seat_count] = (struct seat){.id = id};
    return &p->seats[p->seat_count++];
}

void plan_want_voter(struct plan *plan, uint32_t group, uint32_t node, bool voter)
{
    struct placement *p = plan_placement(plan, group);
    struct seat *seat = roster_seat(plan->roster, group, node);
    if (!seat)
        seat = add_seat(p, seat_make(++plan->roster->last_serial, node));
    seat->wants = voter ? ROLE_VOTER : group == CATALOG_GROUP ? ROLE_LEARNER : ROLE_NONE;
    unsettle(plan, p);
}

static void drop_seat(struct placement *p, struct seat *seat)
{
    memmove(seat, seat + 1, (size_t)(&p->seats[--p->seat_count] - seat) * sizeof *seat);
}

/* A seat that had a role stays listed until the group has done without it, as it counts toward
 * the majority until then. */
static void abandon_seat(struct plan *plan, struct placement *p, struct seat *seat)
{
    seat->wants = ROLE_NONE;
    if (seat->has == ROLE_NONE)
        drop_seat(p, seat);
    unsettle(plan, p);
}

void plan_settle(struct plan *plan, uint32_t group)
{
    struct placement *p = plan_placement(plan, group);
    for (uint32_t i = p->seat_count; i-- > 0;) {
        p->seats[i].has = p->seats[i].wants;
        p->seats[i].founder = false;
        if (p->seats[i].wants == ROLE_NONE)
            drop_seat(p, &p->seats[i]);
    }
    p->settled = plan->changed = true;
}

void plan_vacate(struct plan *plan, uint32_t node)
{
    for (uint32_t group = 0; group < plan_groups(plan); group++) {
        struct seat *seat = roster_seat(plan->roster, group, node);
        if (seat)
            abandon_seat(plan, plan_placement(plan, group), seat);
    }
    plan->roster->members[node].standing = STANDING_VACANT;
    plan->changed = true;
}

/* The place that had this name, or else the one that has been vacant for longest. */
static uint32_t choose_place(const struct roster *roster, const char *name)
{
    uint32_t chosen = 0;
    for (uint32_t node = 1; node <= MAX_NODES; node++) {
        const struct roster_member *m = &roster->members[node];
        if (m->standing == STANDING_VACANT && strcmp(m->name, name) == 0)
            return node;
        if (m->standing == STANDING_VACANT && (!chosen || m->id < roster->members[chosen].id))
            chosen = node;
    }
    return chosen;
}

uint32_t plan_admit(struct plan *plan, uint64_t uid, const char *name, const char *zone,
                    const char *address)
{
    struct roster *roster = plan->roster;
    uint32_t returning = roster_find(roster, name);
    uint32_t node = returning ? returning : choose_place(roster, name);
    if (!node)
        return 0;

    uint32_t id = seat_make(++roster->last_serial, node);
    for (uint32_t group = 0; group < plan_groups(plan); group++) {
        struct placement *p = plan_placement(plan, group);
        struct seat *lost = roster_seat(roster, group, node);
        enum role role = lost ? lost->wants : group == CATALOG_GROUP ? ROLE_LEARNER : ROLE_NONE;
        if (lost)
            abandon_seat(plan, p, lost);
        if (role == ROLE_NONE)
            continue;
        add_seat(p, group == CATALOG_GROUP ? id : seat_make(++roster->last_serial, node))->wants =
            role;
        unsettle(plan, p);
    }
    struct roster_member *m = &roster->members[node];
    *m = (struct roster_member){id, uid, .standing = STANDING_ACTIVE};
    snprintf(m->name, sizeof m->name, "%s", name);
    snprintf(m->zone, sizeof m->zone, "%s", zone);
    snprintf(m->first_address, sizeof m->first_address, "%s", address);

    plan->presence[node] = PRESENCE_UP;
    if (returning)
        plan_spread(plan);
    else
        plan_rebalance(plan, node);
    return node;
}

uint32_t plan_new_shard(struct plan *plan, uint32_t home, uint32_t size)
{
    arrput(plan->roster->placements, ((struct placement){.size = size, .home = home}));
    plan->changed = true;
    return plan_groups(plan) - 1;
}

void plan_found_new_shards(struct plan *plan)
{
    for (uint32_t group = 0; group < plan_groups(plan); group++) {
        struct placement *p = plan_placement(plan, group);
        bool is_new = !p->settled;
        SEAT_FOREACH (seat, p)
            is_new &= seat->has == ROLE_NONE;
        if (!is_new)
            continue;
        plan_settle(plan, group);
        SEAT_FOREACH (seat, p)
            seat->founder = true;
    }
}

void plan_add_shard(struct plan *plan, uint32_t home, uint32_t size)
{
    plan_new_shard(plan, home, size);
    plan_spread(plan);
}

void plan_restart(struct plan *plan, uint32_t group, uint32_t survivor)
{
    struct placement *p = plan_placement(plan, group);
    if (!survivor) {
        uint32_t successor = plan_new_shard(plan, p->home, p->size);
        *plan_placement(plan, group) = (struct placement){.settled = true, .successor = successor};
        return;
    }
    for (uint32_t i = p->seat_count; i-- > 0;) {
        p->seats[i].has = p->seats[i].id == survivor ? ROLE_VOTER : ROLE_NONE;
        p->seats[i].founder = false;
        if (!roster_seat_is_held(plan->roster, p->seats[i].id))
            drop_seat(p, &p->seats[i]);
    }
    p->survivor = survivor;
    p->forced_version = plan->roster->version;
    p->recoveries++;
    unsettle(plan, p);
}
