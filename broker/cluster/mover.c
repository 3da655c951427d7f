/* Moves a group's Raft members to those that its placement wants, one safe step at a time. Each
 * step is stamped with the placement's version, so that a later leader whose roster is behind
 * does not undo it. */
#include "broker/cluster/cluster_internal.h"
#include "raft/config.h"

/* More than is in flight to a follower that keeps up. */
enum { MAX_PROMOTION_LAG_BYTES = 8 * MIB };

/* The order says who stands first in an election: the home, and then the others in an order that
 * alternates between groups, which shares a failed node's load out. */
static struct raft_config in_order(const struct placement *p, uint32_t group,
                                   const struct raft_config *config)
{
    struct raft_config ordered = {.stamp = config->stamp};
    for (int homes = 1; homes >= 0; homes--) {
        for (uint32_t i = 0; i < config->count; i++) {
            struct raft_member m = config->members[group % 2 || !group ? i : config->count - 1 - i];
            if ((seat_node(m.id) == p->home) == homes)
                ordered.members[ordered.count++] = m;
        }
    }
    return ordered;
}

struct raft_config mover_founders(const struct placement *p, uint32_t group)
{
    struct raft_config config = {};
    SEAT_FOREACH (seat, p)
        if (seat->founder)
            config.members[config.count++] =
                (struct raft_member){seat->id, seat->has == ROLE_VOTER};
    return in_order(p, group, &config);
}

static enum role wanted_role(const struct placement *p, uint32_t id)
{
    SEAT_FOREACH (seat, p)
        if (seat->id == id)
            return seat->wants;
    return ROLE_NONE;
}

static bool is_active(const struct group *g, uint32_t id)
{
    struct raft_progress progress;
    return id == replica_seat(g->replica) ||
           (raft_progress(replica_raft(g->replica), id, &progress) && progress.active);
}

static bool has_caught_up(const struct group *g, uint32_t id)
{
    struct raft_progress progress;
    return raft_progress(replica_raft(g->replica), id, &progress) && progress.active &&
           !progress.needs_snapshot && progress.match > 0 &&
           progress.lag_bytes <= MAX_PROMOTION_LAG_BYTES;
}

static bool keeps_majority_without(const struct group *g, const struct raft_config *config,
                                   uint32_t id)
{
    uint32_t active = 0;
    for (uint32_t i = 0; i < config->count; i++)
        active += config->members[i].voter && config->members[i].id != id &&
                  is_active(g, config->members[i].id);
    return 2 * active > raft_config_voters(config) - 1;
}

/* The member whose vote should come or go next, or nullptr. Sets `done` if there is none to wait
 * for.
 */
static struct raft_member *next_change(const struct cluster *c, const struct group *g,
                                       struct raft_config *config, bool *done)
{
    const struct placement *p = group_placement(c, g);
    struct raft_member *to_promote = nullptr, *to_demote = nullptr;
    bool all_promoted = true;
    *done = true;
    for (struct raft_member *m = config->members; m < config->members + config->count; m++) {
        if (m->voter == (wanted_role(p, m->id) == ROLE_VOTER))
            continue;
        *done = false;
        all_promoted &= m->voter;
        if (!m->voter) {
            to_promote = !to_promote && has_caught_up(g, m->id) ? m : to_promote;
        } else if (m->id != replica_seat(g->replica) && keeps_majority_without(g, config, m->id)) {
            /* A vote that can never be cast again only makes the majority larger. */
            if (!roster_seat_is_held(cluster_roster(c), m->id))
                return m;
            to_demote = !to_demote || !is_active(g, m->id) ? m : to_demote;
        }
    }
    return all_promoted ? to_demote : to_promote;
}

static void drop_unwanted_learners(const struct placement *p, struct raft_config *config)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < config->count; i++)
        if (config->members[i].voter || wanted_role(p, config->members[i].id) != ROLE_NONE)
            config->members[kept++] = config->members[i];
    config->count = kept;
}

static void take_step(struct cluster *c, struct group *g, const struct placement *p)
{
    struct raft *raft = replica_raft(g->replica);
    struct raft_config next = *raft_config(raft);
    drop_unwanted_learners(p, &next);
    SEAT_FOREACH (seat, p)
        if (seat->wants != ROLE_NONE && !raft_config_find(&next, seat->id) &&
            next.count < RAFT_MAX_MEMBERS)
            next.members[next.count++] = (struct raft_member){seat->id, false};

    bool done;
    struct raft_member *changed = next_change(c, g, &next, &done);
    if (changed)
        changed->voter = !changed->voter;
    drop_unwanted_learners(p, &next);

    if (changed || next.stamp != p->version || next.count != raft_config(raft)->count) {
        next.stamp = p->version;
        next = in_order(p, g->id, &next);
        raft_propose_config(raft, &next);
    } else if (done) {
        g->settled_version = p->version;
        status_owe_all(c);
    }
}

void mover_poll(struct cluster *c, struct group *g)
{
    const struct placement *p = group_placement(c, g);
    if (p->settled || g->settled_version == p->version)
        return;
    const struct raft *raft = replica_raft(g->replica);
    uint64_t stamp = raft_config(raft)->stamp;
    if (stamp < p->forced_version && p->survivor == replica_seat(g->replica) &&
        g->id != CATALOG_GROUP)
        replica_force(g->replica, p->forced_version);
    else if (stamp <= p->version && replica_is_serving(g->replica) &&
             raft_config_is_committed(raft))
        take_step(c, g, p);
}
