#include "broker/cluster/report.h"
#include "broker/cluster/cluster_internal.h"

enum membership report_membership(const struct cluster *c)
{
    if (c->state->removed)
        return MEMBERSHIP_ENDED;
    bool listed = c->groups && cluster_roster(c)->members[c->ctx->node].id == c->ctx->member_id;
    return listed ? MEMBERSHIP_HELD : MEMBERSHIP_PENDING;
}

bool report_is_certain(const struct cluster *c)
{
    return recovery_is_clear(c);
}

bool report_expects_moves(const struct cluster *c)
{
    return planner_has_work(c);
}

static enum member_status status_of(const struct cluster *c, uint32_t node)
{
    enum health health = member_health(c, node);
    if (health == HEALTH_ALIVE)
        return member_is_draining(c, node) ? STATUS_DRAINING : STATUS_ALIVE;
    return health == HEALTH_SUSPECT ? STATUS_SUSPECT : STATUS_DEAD;
}

static bool is_safe_to_stop(const struct cluster *c, uint32_t node)
{
    if (!c->members[node].drained || !member_is_draining(c, node) || !steps_can_spare(c, node))
        return false;
    MEMBER_FOREACH (other, c)
        if (other != node && member_is_alive(c, other) && c->members[other].behind)
            return false;
    GROUP_FOREACH (g, c)
        if (group_placement(c, g)->size > 1 && roster_seat(cluster_roster(c), g->id, node) &&
            (g->leader == node || (!group_is_led(c, g) && !group_is_lost(c, g))))
            return false;
    return true;
}

static struct member_report report_member(const struct cluster *c, uint32_t node)
{
    static const Pb__Card BLANK = PB__CARD__INIT;
    const struct roster_member *listed = &cluster_roster(c)->members[node];
    const Pb__Card *card = member_card(c, node) ? member_card(c, node) : &BLANK;
    struct member_report report = {listed->name,
                                   card->amqp,
                                   card->peer,
                                   listed->zone,
                                   card->version,
                                   status_of(c, node),
                                   .removing = listed->standing == STANDING_REMOVING};
    GROUP_FOREACH (g, c) {
        bool leads = g->leader == node && group_is_led(c, g);
        if (g->id == CATALOG_GROUP)
            continue;
        report.replicas += roster_seat(cluster_roster(c), g->id, node) != nullptr;
        report.leaders += leads;
        report.queues += leads ? catalog_queues_in(c->catalog, g->id) : 0;
    }
    if (!member_is_alive(c, node))
        return report;
    const struct member *m = &c->members[node];
    report.connections = m->connections;
    report.behind = m->behind;
    report.write_rate = m->write_rate;
    report.copied_bytes = m->copied_bytes;
    report.disk_alarm = m->disk_alarm;
    report.damaged_queue = catalog_queue_by_id(c->catalog, m->damaged_queue);
    report.safe_to_stop = is_safe_to_stop(c, node);
    return report;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const struct member_report *)a)->name,
                      ((const struct member_report *)b)->name);
}

struct member_report *report_members(const struct cluster *c)
{
    struct member_report *members = nullptr;
    MEMBER_FOREACH (node, c)
        if (cluster_roster(c)->members[node].standing != STANDING_VACANT)
            arrput(members, report_member(c, node));
    if (members)
        qsort(members, arrlenu(members), sizeof *members, compare_names);
    return members;
}

static void report_seats(const struct cluster *c, const struct placement *p,
                         struct group_report *report)
{
    int voters = 0;
    SEAT_FOREACH (seat, p) {
        uint32_t node = seat_node(seat->id);
        bool has = seat->has == ROLE_VOTER, wants = seat->wants == ROLE_VOTER;
        voters += has;
        if (!roster_seat_is_held(cluster_roster(c), seat->id))
            continue;
        if (has && wants)
            arrput(report->staying, member_name(c, node));
        else if (wants)
            arrput(report->joining, member_name(c, node));
        else if (has)
            arrput(report->leaving, member_name(c, node));
        if (has && member_is_alive(c, node))
            arrput(report->online, member_name(c, node));
    }
    report->spare = (int)arrlen(report->online) - (voters / 2 + 1);
}

struct group_report *report_groups(const struct cluster *c)
{
    struct group_report *groups = nullptr;
    GROUP_FOREACH (g, c) {
        const struct placement *p = group_placement(c, g);
        struct group_report report = {
            .id = g->id, .size = p->size, .queues = catalog_queues_in(c->catalog, g->id)};
        report.home = p->home ? member_name(c, p->home) : nullptr;
        report.leader = group_is_led(c, g) ? member_name(c, g->leader) : nullptr;
        report.matters = g->id == CATALOG_GROUP || p->size == SHARD_REPLICAS || report.queues > 0;
        report.moving = !p->settled;
        report.misled = p->home && g->leader != p->home && status_of(c, p->home) == STATUS_ALIVE;
        report.lost = group_is_lost(c, g);
        report.has_copy = report.lost && recovery_survivor(c, g);
        report_seats(c, p, &report);
        arrput(groups, report);
    }
    return groups;
}

void report_free_groups(struct group_report *groups)
{
    ARRAY_FOREACH (g, groups) {
        arrfree(g->staying);
        arrfree(g->joining);
        arrfree(g->leaving);
        arrfree(g->online);
    }
    arrfree(groups);
}
