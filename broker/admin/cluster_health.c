/* The members, the shards, and what they add up to: is the cluster healthy, and if not, what then.
 */
#include "broker/admin/request.h"

#include <stdarg.h>

static json_t *json_of_members(const struct member_report *members)
{
    json_t *list = json_array();
    ARRAY_FOREACH (m, members)
        json_array_append_new(
            list,
            json_pack("{s:o, s:s, s:o, s:o, s:o, s:o, s:i, s:I, s:i, s:i, s:i, s:i, s:b, s:b}",
                      "name", json_of_text(m->name), "status", member_status_name(m->status),
                      "amqp", json_of_text(m->amqp), "peer", json_of_text(m->peer), "zone",
                      json_of_text(m->zone), "version", json_of_text(m->version), "connections",
                      m->connections, "write_bytes_per_second", (json_int_t)m->write_rate,
                      "replicas", m->replicas, "leaders", m->leaders, "queues", m->queues, "behind",
                      m->behind, "removing", m->removing, "safe_to_stop", m->safe_to_stop));
    return list;
}

static void get_members(struct request *r)
{
    struct member_report *members = report_members(r->cluster);
    reply_json(r, HTTP_OK, json_of_members(members));
    arrfree(members);
}

static void get_shards(struct request *r)
{
    struct group_report *groups = report_groups(r->cluster);
    json_t *list = json_array();
    ARRAY_FOREACH (g, groups)
        json_array_append_new(
            list, json_pack("{s:i, s:s, s:i, s:o, s:o, s:i, s:o, s:o, s:o}", "id", g->id, "kind",
                            g->id == CATALOG_GROUP ? "catalog" : "queues", "size", g->size, "home",
                            json_of_text(g->home), "leader", json_of_text(g->leader), "queues",
                            g->queues, "replicas", json_of_names(g->staying), "joining",
                            json_of_names(g->joining), "leaving", json_of_names(g->leaving)));
    reply_json(r, HTTP_OK, list);
    report_free_groups(groups);
}

struct summary {
    json_t *problems;
    int can_lose;
    uint32_t shards, moving, leaderless, stopped_queues;
    uint64_t copied_bytes;
    bool unavailable, lost, settled;
};

/* The text is the problem, a line break, and what to do about it. */
[[gnu::format(printf, 2, 3)]]
static void add_problem(struct summary *s, const char *format, ...)
{
    char text[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    char *advice = strrchr(text, '\n');
    *advice++ = '\0';
    json_array_append_new(s->problems, json_pack("{s:o, s:o}", "problem", json_of_text(text),
                                                 "advice", json_of_text(advice)));
}

static void sum_up_groups(struct summary *s, const struct group_report *groups)
{
    ARRAY_FOREACH (g, groups) {
        s->shards += g->id != CATALOG_GROUP;
        s->moving += g->moving;
        s->settled &= !g->moving && !g->misled && (g->leader || !g->matters);
        if (!g->matters)
            continue;
        s->can_lose = MIN(s->can_lose, MAX(g->spare, 0));
        s->leaderless += !g->leader;
        s->stopped_queues += g->leader ? 0 : g->queues;
        s->lost |= g->lost;
    }
    s->unavailable |= s->leaderless > 0;
    if (s->lost)
        add_problem(
            s,
            "%u groups, with %u queues, have lost their majority\n"
            "Bring the dead members back. Only if their data is gone for good: tercetctl recover",
            s->leaderless, s->stopped_queues);
    else if (s->unavailable)
        add_problem(
            s, "An election is under way, or this node is catching up\nLook again in a moment");
    if (s->moving)
        add_problem(s,
                    "The replicas of %u groups are on the move\nNothing: it ends by itself. To "
                    "watch: tercetctl shards",
                    s->moving);
}

/* A name that goes into a command is quoted unless no shell could make more of it. */
static const char *as_argument(const char *name, char quoted[KIB + 8])
{
    if (name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@")] ==
        '\0')
        return name;
    char *end = stpcpy(quoted, "'");
    for (; *name; name++)
        end = stpcpy(end, *name == '\'' ? "'\\''" : (char[]){*name, '\0'});
    stpcpy(end, "'");
    return quoted;
}

static void sum_up_member(struct summary *s, const struct member_report *m)
{
    char quoted[KIB + 8];
    const char *argument = as_argument(m->name, quoted);
    s->settled &= !m->removing;
    s->copied_bytes += m->copied_bytes;
    if (m->removing)
        add_problem(s, "%s is being removed\nNothing; or to keep it: tercetctl member resume %s",
                    m->name, argument);
    else if (m->status == STATUS_DEAD && s->unavailable)
        add_problem(s, "%s is dead\nStart it again", m->name);
    else if (m->status == STATUS_DEAD)
        add_problem(
            s, "%s is dead\nStart it again, even on an empty disk; or: tercetctl member remove %s",
            m->name, argument);
    else if (m->status == STATUS_SUSPECT)
        add_problem(s, "%s does not answer\nCheck the node, and the network to it", m->name);
    else if (m->status == STATUS_DRAINING)
        add_problem(s, "%s is drained\nRestart it, or: tercetctl member resume %s", m->name,
                    argument);
    else if (m->behind && !s->unavailable)
        add_problem(s, "%s is catching up\nWait for that before you stop another node", m->name);
    if (m->disk_alarm)
        add_problem(s,
                    "%s is low on disk space, so publishers are blocked\nFree some, or let "
                    "consumers catch up",
                    m->name);
    if (m->damaged_queue)
        add_problem(
            s,
            "Messages of queue '%.*s' in vhost '%.*s' are damaged on %s, and no replica within "
            "reach has them\nBring back any member that is down. Otherwise they are lost: "
            "purge or delete the queue, as its shard cannot be copied until then",
            BYTES_FORMAT(m->damaged_queue->destination.name),
            BYTES_FORMAT(m->damaged_queue->destination.vhost->name), m->name);
}

static void get_cluster(struct request *r)
{
    struct member_report *members = report_members(r->cluster);
    struct group_report *groups = report_groups(r->cluster);
    struct summary s = {json_array(), MAX_NODES, .unavailable = !cluster_can_route(r->cluster),
                        .settled = true};
    sum_up_groups(&s, groups);
    ARRAY_FOREACH (m, members)
        sum_up_member(&s, m);
    s.settled = s.settled && !s.unavailable && !report_expects_moves(r->cluster);

    const char *health = s.unavailable                 ? "unavailable"
                         : json_array_size(s.problems) ? "degraded"
                                                       : "healthy";
    reply_json(r, HTTP_OK,
               json_pack("{s:s, s:o, s:s, s:i, s:i, s:i, s:i, s:I, s:b, s:o, s:o}", "name",
                         cluster_name(r->cluster).text, "node",
                         json_of_text(r->ctx->settings->name), "health", health, "can_lose",
                         s.can_lose, "queues", catalog_queue_count(cluster_catalog(r->cluster)),
                         "shards", s.shards, "moving_shards", s.moving, "copied_bytes",
                         (json_int_t)s.copied_bytes, "settled", s.settled, "problems", s.problems,
                         "members", json_of_members(members)));
    report_free_groups(groups);
    arrfree(members);
}

const struct route CLUSTER_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/cluster", get_cluster, .access = ACCESS_MONITORING,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_GET, "/api/members", get_members, .access = ACCESS_MONITORING,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_GET, "/api/shards", get_shards, .access = ACCESS_MONITORING,
     .needs = NEEDS_MEMBERSHIP},
    {},
};
