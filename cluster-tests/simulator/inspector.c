#include "cluster-tests/simulator/inspector.h"

#include "broker/cluster/cluster_internal.h"
#include "broker/queue/queue.h"
#include "broker/replica/replica_internal.h"
#include "broker/store/store_internal.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/admin.h"
#include "cluster-tests/simulator/system/database.h"
#include "cluster-tests/simulator/system/replace.h"

#include <inttypes.h>

enum {
    MAX_GROUPS = 64,
    MAX_OVERSHOOT_BYTES = 32 * MIB, /* One entry, and the pages that are being read. */
    TURN_US = 300 * MS,             /* A replica that has not had a turn for this long is gone. */
};

struct replica_view {
    uint64_t turn_us, applied, reloads;
    uint64_t vote_term; /* Its latest promise, and the seat that gave it. */
    uint32_t vote, vote_seat;
};

/* The first three are indexed by log index or by term, and hold 0 where nothing is known. */
struct group_view {
    uint64_t *applied, *stored, *leaders;
    struct replica_view replicas[MAX_HOSTS];
};

/* A node that is yet to be added is a cluster too. */
struct cluster_view {
    uint64_t id;
    struct group_view groups[MAX_GROUPS];
};

static struct cluster_view **clusters, *cluster_of[MAX_HOSTS];
static const struct replica *applying[MAX_HOSTS];
static size_t resident_bytes[MAX_HOSTS];

static const struct host *own_host(void)
{
    return process_self()->host;
}

static struct cluster_view *cluster_view(uint64_t id)
{
    ARRAY_FOREACH (each, clusters)
        if ((*each)->id == id)
            return *each;
    arrput(clusters, NEW(struct cluster_view));
    arrlast(clusters)->id = id;
    return arrlast(clusters);
}

static struct group_view *group_view(uint32_t group)
{
    INVARIANT(group < MAX_GROUPS);
    return &cluster_of[own_host()->index]->groups[group];
}

/* Returns what was noted there first, or 0 if that is this value. */
static uint64_t note(uint64_t **notes, uint64_t at, uint64_t value)
{
    while (arrlenu(*notes) <= at)
        arrput(*notes, 0);
    uint64_t earlier = (*notes)[at];
    (*notes)[at] = earlier ? earlier : value;
    return earlier;
}

static uint64_t mix(uint64_t digest, struct bytes bytes)
{
    return XXH3_64bits_withSeed(bytes.ptr, bytes.len, digest);
}

#define MIX_NUMBERS(digest, ...)                                                                   \
    mix(digest, (struct bytes){(const uint8_t *)(uint64_t[]){__VA_ARGS__},                         \
                               sizeof((uint64_t[]){__VA_ARGS__})})

static uint64_t digest_queues(const struct shard *shard)
{
    uint64_t sum = 0;
    for (const struct queue *q = shard->queues; q; q = q->hh.next) {
        const uint64_t *counts = q->totals.counts;
        sum += MIX_NUMBERS(q->settings.id, counts[SLOT_READY], counts[SLOT_DYING],
                           q->totals.ready_bytes, q->next_turn);
    }
    for (const struct consumer *c = shard->consumers; c; c = c->hh.next)
        sum += MIX_NUMBERS(c->id, c->credit, c->next_number, c->held.count);
    return sum;
}

REPLACE(machine_apply, void, struct machine *m, uint64_t time_ms, struct span command)
{
    REAL(machine_apply)(m, time_ms, command);
    const struct replica *r = applying[own_host()->index];
    uint64_t digest = mix(m->time_ms, command.bytes);
    for (const struct session *s = m->sessions; s <= &m->sessions[MAX_NODES]; s++)
        if (s->epoch)
            digest = MIX_NUMBERS(digest, s->epoch, s->applied, session_next_event(s));
    if (m->ops->save == shard_save)
        digest += digest_queues(CONTAINER_OF(m, struct shard, machine));

    uint64_t earlier = note(&group_view(r->group)->applied, r->applied, digest);
    if (earlier)
        tally(TALLY_ENTRIES_COMPARED);
    CHECK(!earlier || earlier == digest,
          "replicas differ: %s has another entry or outcome at %" PRIu64 " in group %u",
          own_host()->name, r->applied, r->group);
}

REPLACE(replica_apply, void, struct replica *r)
{
    const struct host *host = own_host();
    applying[host->index] = r;
    cluster_of[host->index] = cluster_view(admin_view(host)->state->cluster_id);
    REAL(replica_apply)(r);
    struct replica_view *view = &group_view(r->group)->replicas[host->index];
    if (r->reloads > view->reloads)
        tally(TALLY_SNAPSHOTS);
    view->reloads = r->reloads;
    view->applied = r->applied;
    view->turn_us = now_us();
    resident_bytes[host->index] = r->ctx->resident_bytes;
    CHECK(r->ctx->resident_bytes <= RESIDENT_MAX_BYTES + MAX_OVERSHOOT_BYTES,
          "promise 5: %s has %zu bytes of messages in memory", host->name, r->ctx->resident_bytes);
}

REPLACE(replica_send_raft, void, struct replica *r, const struct raft_message *message)
{
    const struct host *host = own_host();
    struct group_view *group = group_view(r->group);
    struct replica_view *view = &group->replicas[host->index];
    uint64_t term = raft_term(r->raft);
    CHECK(r->seat != view->vote_seat || term > view->vote_term ||
              (term == view->vote_term && raft_voted_for(r->raft) == view->vote),
          "%s has forgotten its vote in term %" PRIu64 " of group %u", host->name, view->vote_term,
          r->group);
    if (message->type == RAFT_VOTE_REPLY && message->flag) {
        view->vote_seat = r->seat;
        view->vote_term = message->term;
        view->vote = message->to;
    }
    if (message->type == RAFT_APPEND) {
        uint64_t earlier = note(&group->leaders, message->term, message->from);
        if (!earlier)
            tally(TALLY_ELECTIONS);
        CHECK(!earlier || earlier == message->from, "group %u has two leaders in term %" PRIu64,
              r->group, message->term);
    }
    if (r->ctx->relays[seat_node(message->to)])
        tally(TALLY_RELAYED);
    REAL(replica_send_raft)(r, message);
}

static const struct record *next_with_prefix(const struct version *v, struct key key,
                                             const struct record *after)
{
    struct bytes prefix = {key.data, key.len};
    const struct record *found = version_seek(v, after ? after->key : prefix, after != nullptr);
    return found && bytes_has_prefix(found->key, prefix) ? found : nullptr;
}

/* Pages and runs of deduplication entries are cut where each replica's checkpoints fell. */
static uint64_t digest_stored(const struct version *v, enum key_space kind, struct keyspace space)
{
    uint64_t digest = kind;
    struct key prefix = key_prefix(kind, space);
    for (const struct record *r = nullptr; (r = next_with_prefix(v, prefix, r));) {
        struct bytes suffix = bytes_from(r->key, prefix.len);
        if (kind == KEY_BLOCK || space.group == 0 || suffix.ptr[0] != RECORD_DEDUP)
            digest = mix(mix(digest, suffix), r->value);
    }
    return digest;
}

static void compare_stored(const struct version *v, const struct record *group_record)
{
    Pb__GroupState *state = protobuf_unpack(&pb__group_state__descriptor, group_record->value);
    struct keyspace space = {nullptr, load_be32(group_record->key.ptr + 1), state->generation};
    if (state->applied->time_ms) { /* Otherwise no command has been applied. */
        uint64_t digest = digest_stored(v, KEY_RECORD, space) + digest_stored(v, KEY_BLOCK, space);
        uint64_t earlier = note(&group_view(space.group)->stored, state->applied->index, digest);
        if (earlier)
            tally(TALLY_STATES_COMPARED);
        CHECK(!earlier || earlier == digest,
              "replicas differ: %s has stored another state for %" PRIu64 " in group %u",
              own_host()->name, state->applied->index, space.group);
    }
    protobuf_free(state);
}

static const struct version *stored_on(const struct host *host)
{
    const struct database *db = database_on(&host->disk);
    return db ? db->latest : nullptr;
}

REPLACE(db_flush, void, struct store *store)
{
    REAL(db_flush)(store);
    tally(TALLY_CHECKPOINTS);
    const struct version *v = stored_on(own_host());
    for (const struct record *r = nullptr;
         (r = next_with_prefix(v, (struct key){{KEY_GROUP}, 1}, r));)
        compare_stored(v, r);
}

REPLACE(machine_emit, void, struct machine *m, uint32_t node, Pb__EventKind kind, uint64_t subject,
        uint64_t first, uint64_t second)
{
    if (kind == PB__EVENT_KIND__TIMED_OUT)
        excuses_note_timeout();
    REAL(machine_emit)(m, node, kind, subject, first, second);
}

REPLACE(lane_attach_page, uint64_t, struct lane *lane, struct buffer *page)
{
    tally(TALLY_PAGE_READS);
    return REAL(lane_attach_page)(lane, page);
}

void inspector_forget(void)
{
    ARRAY_FOREACH (each, clusters)
        memset((*each)->groups, 0, sizeof(*each)->groups);
}

static bool is_current(const struct group_view *group, const struct replica_view *view)
{
    return now_us() > view->turn_us + TURN_US || view->applied + 1 >= arrlenu(group->applied);
}

const char *inspector_unrest(void)
{
    FOR_EACH_HOST (host, ALL_HOSTS) {
        if (!host->serves)
            continue;
        if (resident_bytes[host->index] > 0)
            return complaint("promise 5: %s has messages in memory", host->name);
        if (next_with_prefix(stored_on(host), (struct key){{KEY_MARKER}, 1}, nullptr))
            return complaint("promise 5: %s has messages on its disk", host->name);
        if (!database_on(&host->disk) ||
            database_has_damage(database_on(&host->disk), BYTES_LITERAL("")))
            return complaint("%s does not notice that its database is damaged", host->name);
        const struct group_view *groups = cluster_of[host->index]->groups;
        for (uint32_t id = 0; id < MAX_GROUPS; id++)
            if (!is_current(&groups[id], &groups[id].replicas[host->index]))
                return complaint("%s is behind in group %u", host->name, id);
    }
    return nullptr;
}

static void describe_group(const struct host *host, const struct cluster *c, const struct group *g)
{
    static const char ROLES[] = {[ROLE_NONE] = '-', [ROLE_LEARNER] = 'l', [ROLE_VOTER] = 'v'};
    const struct placement *p = group_placement(c, g);
    char text[1024], *end = text;
    end += sprintf(end, "home %u, leader %u, version %" PRIu64 "%s, seats", p->home, g->leader,
                   p->version, p->settled ? "" : " unsettled");
    SEAT_FOREACH (seat, p)
        end += sprintf(end, " %u@%u:%c%c%s", seat->id, seat_node(seat->id), ROLES[seat->has],
                       ROLES[seat->wants], seat->founder ? "f" : "");
    if (g->replica) {
        const struct raft *raft = g->replica->raft;
        const struct raft_config *config = raft_config(raft);
        end += sprintf(end,
                       "; seat %u in term %" PRIu64 " has applied %" PRIu64 " of %" PRIu64
                       ", fetch %d, stamp %" PRIu64 ", config",
                       g->replica->seat, raft_term(raft), g->replica->applied,
                       raft_last_index(raft), g->replica->fetch.state, config->stamp);
        for (uint32_t i = 0; i < config->count; i++)
            end +=
                sprintf(end, " %u%c", config->members[i].id, config->members[i].voter ? 'v' : 'l');
    }
    trace("%s group %u: %s", host->name, g->id, text);
}

void inspector_describe(void)
{
    FOR_EACH_HOST (host, ALL_HOSTS) {
        const struct cluster *c = admin_view(host);
        if (!c)
            continue;
        trace("%s is node %u with roster %" PRIu64 ", and knows the members %" PRIx64, host->name,
              c->ctx->node, cluster_roster(c)->version, c->present);
        GROUP_FOREACH (g, c)
            describe_group(host, c, g);
    }
}
