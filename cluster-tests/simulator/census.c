#include "cluster-tests/simulator/census.h"

#include "broker/cluster/cluster_internal.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/admin.h"
#include "cluster-tests/simulator/system/database.h"

enum { PERIOD_US = 50 * MS };

struct census census;

/* What each host's disk says of it, as last seen. */
static struct identity {
    uint64_t uid, cluster;
    uint32_t member_id;
} identities[MAX_HOSTS];

static bool sturdy; /* Every group has three voters or more, and is to keep them. */
static const struct host *victim;
static uint64_t victim_uid;

/* The member with the newest roster, of those that may route. */
static const struct cluster *best_view(void)
{
    const struct cluster *best = nullptr;
    FOR_EACH_HOST (host, census.members & ~census.strays) {
        const struct cluster *c = admin_view(host);
        if (c && cluster_can_route(c) &&
            (!best || cluster_roster(c)->version > cluster_roster(best)->version))
            best = c;
    }
    return best;
}

bool census_lists(const struct host *host)
{
    const struct cluster *c = best_view();
    const struct identity *own = &identities[host->index];
    if (!c || !own->member_id || own->cluster != c->state->cluster_id)
        return false;
    const struct roster_member *listed = &cluster_roster(c)->members[seat_node(own->member_id)];
    return listed->standing != STANDING_VACANT && listed->id == own->member_id;
}

bool census_lacks(const struct host *host)
{
    const struct cluster *c = best_view();
    return c && cluster_roster(c)->version > 0 && !roster_find(cluster_roster(c), host->name);
}

static const char *why_unsettled(void)
{
    const struct cluster *c = best_view();
    if (!c)
        return "no member may route";
    FOR_EACH_HOST (host, ALL_HOSTS) {
        if (census.members & host_bit(host) ? !census_lists(host) : !census_lacks(host))
            return complaint("the roster is wrong about %s", host->name);
    }
    GROUP_FOREACH (g, c) {
        const struct placement *p = group_placement(c, g);
        uint32_t voters = 0;
        SEAT_FOREACH (seat, p)
            voters += seat->has == ROLE_VOTER;
        if (!p->settled || voters != MIN(p->size, hosts_in(census.members)))
            return complaint("group %u does not get the replicas that it should have", g->id);
    }
    return nullptr;
}

static void note_identities(void)
{
    const struct host *first = nullptr;
    FOR_EACH_HOST (host, census.members) {
        const struct cluster *c = admin_view(host);
        struct identity *own = &identities[host->index];
        if (c && c->state->uid != own->uid)
            host->is_damaged = host->is_repairing = false;
        if (c)
            *own = (struct identity){c->state->uid, c->state->cluster_id,
                                     c->groups ? c->state->member_id : 0};
        if (census_lists(host)) {
            census.admitted |= host_bit(host);
            census.strays &= ~host_bit(host);
            host->serves = true;
        }
        if (!own->member_id || census.strays & host_bit(host))
            continue;
        first = first ? first : host;
        CHECK(own->cluster == identities[first->index].cluster, "%s and %s are in two clusters",
              first->name, host->name);
    }
}

static void watch(void *)
{
    for (;; fiber_sleep(PERIOD_US)) {
        note_identities();
        if ((victim || !sturdy) && !why_unsettled()) {
            sturdy = hosts_in(census.members) >= SHARD_REPLICAS;
            if (victim && identities[victim->index].uid != victim_uid)
                tally(TALLY_REBUILDS);
            if (victim && (identities[victim->index].uid != victim_uid ||
                           !(census.members & host_bit(victim))))
                victim = nullptr;
        }
        excuses_set_fragile(victim || !sturdy);
    }
}

void census_start(uint32_t founders)
{
    census.members = founders;
    sturdy = hosts_in(founders) >= SHARD_REPLICAS;
    fiber_start(nullptr, watch, nullptr);
}

/* The other members that have lost data, or have some that is damaged. */
static uint32_t others_harmed(const struct host *host)
{
    uint32_t harmed = victim ? host_bit(victim) : 0;
    FOR_EACH_HOST (each, census.running)
        if (database_has_damage(database_on(&each->disk), BYTES_LITERAL("")))
            harmed |= host_bit(each);
    return harmed & ~host_bit(host);
}

bool census_allow_bad_pages(void)
{
    return sturdy && !victim;
}

bool census_is_harmed(const struct host *host)
{
    return host == victim;
}

bool census_dismiss(const struct host *host)
{
    if (others_harmed(host) && hosts_in(census.admitted) <= SHARD_REPLICAS)
        return false;
    census.members &= ~host_bit(host);
    census.admitted &= ~host_bit(host);
    sturdy &= hosts_in(census.admitted) >= SHARD_REPLICAS;
    return true;
}

bool census_allow_loss(const struct host *host)
{
    if (!sturdy || others_harmed(host) || !(census.members & host_bit(host)))
        return false;
    note_identities();
    victim = host;
    victim_uid = identities[host->index].uid;
    excuses_set_fragile(true);
    return true;
}

void census_wipe(struct host *host)
{
    disk_format(&host->disk);
    identities[host->index] = (struct identity){};
}

void census_bury(struct host *host)
{
    census_dismiss(host);
    census.running &= ~host_bit(host);
    sturdy = host->serves = false;
}

static const char *unrest_on(const struct host *host, const struct cluster *c)
{
    if (!c || !cluster_is_ready(c) || !cluster_takes_clients(c))
        return complaint("%s does not serve", host->name);
    if (planner_has_work(c))
        return complaint("%s expects replicas to move", host->name);
    GROUP_FOREACH (g, c) {
        uint32_t home = group_placement(c, g)->home;
        if (!group_is_led(c, g) || (home && g->leader != home))
            return complaint("%s does not see group %u led from its home", host->name, g->id);
        if (!g->replica != !roster_seat(cluster_roster(c), g->id, c->ctx->node))
            return complaint("%s has a replica of group %u too many or too few", host->name, g->id);
    }
    return nullptr;
}

const char *census_unrest(void)
{
    const char *why = why_unsettled();
    FOR_EACH_HOST (host, census.members)
        why = why ? why : unrest_on(host, admin_view(host));
    return why;
}
