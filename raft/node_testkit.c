/* raft/node_testkit.c: the host of one core. */
#include "raft/cluster_testkit.h"

struct raft_config config_of(uint32_t voters, uint32_t learners)
{
    struct raft_config config = {};
    for (uint32_t id = 1; id <= NODES; id++)
        if ((voters | learners) & NODE_BIT(id))
            config.members[config.count++] = (struct raft_member){id, voters & NODE_BIT(id)};
    return config;
}

uint32_t members_of(const struct raft_config *config, bool voter)
{
    uint32_t set = 0;
    for (uint32_t i = 0; i < config->count; i++)
        if (config->members[i].voter == voter)
            set |= NODE_BIT(config->members[i].id);
    return set;
}

/* On the heap, so that a sanitizer sees whether Raft releases each exactly once. */
static void *new_command(uint64_t value)
{
    uint64_t *command = NEW(uint64_t);
    *command = value;
    return command;
}

struct record record_of(const struct raft_entry *entry)
{
    return (struct record){.term = entry->term,
                           .kind = entry->kind,
                           .size = entry->size,
                           .command = entry->data ? *(uint64_t *)entry->data : 0,
                           .voters = entry->config ? members_of(entry->config, true) : 0,
                           .learners = entry->config ? members_of(entry->config, false) : 0};
}

struct raft_entry entry_of(const struct record *record)
{
    struct raft_entry entry = {.term = record->term, .kind = record->kind, .size = record->size};
    if (record->kind == RAFT_COMMAND)
        entry.data = new_command(record->command);
    if (record->kind == RAFT_CONFIG) {
        entry.config = NEW(struct raft_config);
        *entry.config = config_of(record->voters, record->learners);
    }
    return entry;
}

void node_start(struct cluster *c, struct node *n)
{
    struct raft_options options = {.id = n->id,
                                   .seed = cluster_random(c, UINT32_MAX),
                                   .heartbeat_ms = HEARTBEAT_MS,
                                   .election_ms = ELECTION_MS,
                                   .stagger_ms = STAGGER_MS,
                                   .max_append_bytes = APPEND_BYTES,
                                   .max_inflight_bytes = INFLIGHT_BYTES,
                                   .release = free};
    n->raft = raft_new(&options, &n->disk.base, c->now_ms);
    n->applied = n->disk.base.index;
    raft_restore_vote(n->raft, n->disk.term, n->disk.voted_for);
    for (size_t i = 0; i < arrlenu(n->disk.log); i++)
        REQUIRE(c, raft_restore_entry(n->raft, n->applied + 1 + i, entry_of(&n->disk.log[i])));
}

static void persist(struct node *n, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct unsynced *write = &n->unsynced[i];
        if (write->index == 0) {
            n->disk.term = write->record.term;
            n->disk.voted_for = write->voted_for;
            continue;
        }
        size_t position = write->index - n->disk.base.index - 1;
        INVARIANT(position <= arrlenu(n->disk.log));
        arrsetlen(n->disk.log, position + 1);
        n->disk.log[position] = write->record;
    }
    if (count > 0)
        arrdeln(n->unsynced, 0, count);
    n->syncing = 0;
}

void node_crash(struct node *n, size_t surviving)
{
    persist(n, surviving);
    arrfree(n->unsynced);
    raft_free(n->raft);
    *n = (struct node){.id = n->id, .disk = n->disk};
}

static void write_effects(struct cluster *c, struct node *n, const struct raft_effects *effects)
{
    if (effects->save_vote) {
        struct unsynced vote = {.voted_for = effects->voted_for, .record.term = effects->term};
        arrput(n->unsynced, vote);
    }
    for (uint64_t i = 0; i < effects->append_count; i++) {
        struct unsynced entry = {.index = effects->append_from + i};
        entry.record = record_of(raft_entry_at(n->raft, entry.index));
        arrput(n->unsynced, entry);
        safety_check_written(c, n, entry.index);
    }
    REQUIRE(c, (effects->write_id > n->write_id) == (effects->save_vote || effects->append_count));
    n->write_id = MAX(n->write_id, effects->write_id);
}

static bool travels_with_appends(enum raft_message_type type)
{
    return type == RAFT_APPEND || type == RAFT_APPEND_REPLY || type == RAFT_TIMEOUT_NOW ||
           type == RAFT_SNAPSHOT;
}

static void transmit(struct cluster *c, const struct node *n, const struct raft_message *m)
{
    struct packet packet = {.message = *m,
                            .due_ms = c->now_ms + cluster_random(c, c->weather.latency_ms + 1)};
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < m->entry_count; i++) {
        arrput(packet.records, record_of(raft_entry_at(n->raft, m->index + 1 + i)));
        bytes += packet.records[i].size;
    }
    REQUIRE(c, bytes <= APPEND_BYTES || m->entry_count == 1);
    c->entries_sent += m->entry_count;

    ARRAY_FOREACH (ahead, c->wire)
        if (!c->weather.reorder && ahead->message.from == m->from && ahead->message.to == m->to &&
            travels_with_appends(ahead->message.type) == travels_with_appends(m->type))
            packet.due_ms = MAX(packet.due_ms, ahead->due_ms);
    arrput(c->wire, packet);
}

void node_flush(struct cluster *c, struct node *n)
{
    bool announced = raft_has_effects(n->raft);
    struct raft_effects effects;
    raft_flush(n->raft, &effects);
    REQUIRE(c, announced ||
                   !(effects.write_id || effects.message_count || effects.fetch_snapshot_from));
    REQUIRE(c, !raft_has_effects(n->raft));

    write_effects(c, n, &effects);
    for (size_t i = 0; i < effects.message_count; i++) {
        transmit(c, n, &effects.messages[i]);
        if (cluster_random(c, 100) < c->weather.repeat_percent)
            transmit(c, n, &effects.messages[i]);
    }
    if (effects.fetch_snapshot_from != RAFT_NOBODY && n->fetching_from == RAFT_NOBODY) {
        n->fetching_from = effects.fetch_snapshot_from;
        n->fetch_due_ms = c->now_ms + cluster_random(c, c->weather.fetch_ms + 1);
    }
    safety_check_node(c, n);
    if (c->observe)
        c->observe(c, n, &effects);
}

void node_step(struct cluster *c, struct node *n, const struct packet *packet)
{
    struct raft_message message = packet->message;
    for (size_t i = 0; i < arrlenu(packet->records); i++)
        arrput(message.entries, entry_of(&packet->records[i]));
    raft_step(n->raft, &message, c->now_ms);
    arrfree(message.entries);
    safety_check_node(c, n);
}

void node_begin_sync(struct node *n)
{
    n->syncing = arrlenu(n->unsynced);
    n->syncing_write_id = n->write_id;
}

void node_finish_sync(struct cluster *c, struct node *n)
{
    persist(n, n->syncing);
    raft_synced(n->raft, n->syncing_write_id);
    n->syncing_write_id = 0;
    safety_check_node(c, n);
}

uint64_t node_propose(struct cluster *c, struct node *n, uint32_t size)
{
    return raft_propose(n->raft, new_command(++c->last_command), size);
}

/* Everything written so far becomes durable with the new base, but Raft hears of that later. */
static void persist_all(struct cluster *c, struct node *n)
{
    node_flush(c, n);
    node_begin_sync(n);
    persist(n, n->syncing);
}

void node_checkpoint(struct cluster *c, struct node *n, uint64_t index)
{
    persist_all(c, n);
    if (index > n->disk.base.index)
        arrdeln(n->disk.log, 0, index - n->disk.base.index);
    raft_snapshot_at(n->raft, index, &n->disk.base);
    raft_compact(n->raft, index);
}

void node_install(struct cluster *c, struct node *n, const struct node *from)
{
    n->fetching_from = RAFT_NOBODY;
    if (!raft_snapshot_is_needed(n->raft, &from->disk.base))
        return;
    persist_all(c, n);
    ARRAY_CLEAR(n->disk.log);
    n->disk.base = from->disk.base;
    n->applied = n->disk.base.index;
    raft_snapshot_installed(n->raft, &n->disk.base, c->now_ms);
}
