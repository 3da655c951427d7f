#include "broker/replica/replica_internal.h"

enum {
    STAGGER_MS = 10,
    MAX_APPEND_BYTES = MIB,
    MAX_INFLIGHT_BYTES = 4 * MIB,
    MAX_KEPT_BYTES = 8 * MIB,
    MAX_APPLY_BYTES = MIB, /* Per turn. */
};

static void release_entry(void *data)
{
    struct entry *entry = data;
    buffer_unref(entry->payload.buffer);
    free(entry);
}

void replica_create(struct checkpoint *cp, uint32_t group, uint32_t seat,
                    const struct raft_config *founders, uint64_t log_frame)
{
    struct config_record config;
    config_to_record(founders ? founders : &(struct raft_config){}, &config);
    Pb__Applied applied = PB__APPLIED__INIT;
    /* Founding counts as entry 1, so a member with an empty log gets the config by snapshot. */
    applied.index = founders != nullptr;
    applied.config = &config.message;
    Pb__GroupState state = PB__GROUP_STATE__INIT;
    state.seat = seat;
    state.applied = &applied;
    state.replay_from = log_frame;
    checkpoint_put_group(cp, group, &state);
}

struct replica *replica_new(struct context *ctx, uint32_t group, struct machine *machine)
{
    struct raft_snapshot base;
    Pb__GroupState *stored = store_get_group(ctx->store, group);
    snapshot_from_record(stored->applied, &base);

    struct raft_options options = {.id = stored->seat,
                                   .seed = ctx->uids[ctx->node] + ctx->boot * MIB + group,
                                   .heartbeat_ms = HEARTBEAT_MS,
                                   .election_ms = ELECTION_MS,
                                   .stagger_ms = STAGGER_MS,
                                   .max_append_bytes = MAX_APPEND_BYTES,
                                   .max_inflight_bytes = MAX_INFLIGHT_BYTES,
                                   .release = release_entry};

    struct replica *r = NEW(struct replica);
    r->ctx = ctx;
    r->group = group;
    r->seat = stored->seat;
    r->machine = machine;
    r->clock_offset_ms = ctx->clock_offset_ms;
    r->raft = raft_new(&options, &base, ctx->now_ms);
    r->applied = r->dropped = r->stored_index = base.index;
    r->stored_replay_from = stored->replay_from;

    raft_restore_vote(r->raft, stored->term, stored->voted_for);
    machine_reload(machine, (struct keyspace){ctx->store, group, stored->generation},
                   stored->applied->time_ms);
    store_tidy(machine->space);
    protobuf_free(stored);
    return r;
}

void replica_free(struct replica *r)
{
    inbox_drop(r);
    protobuf_free(r->fetch.staged);
    raft_free(r->raft);
    arrfree(r->writes);
    arrfree(r->subscribers);
    free(r);
}

void replica_set_gate(struct replica *r, struct gate *gate)
{
    r->gate = gate;
}

struct raft_entry replica_make_entry(uint64_t term, uint32_t kind, struct bytes payload,
                                     struct entry entry)
{
    struct raft_entry made = {term, kind, (uint32_t)payload.len, nullptr, NEW(struct entry)};
    *(struct entry *)made.data = entry;
    if (kind == RAFT_CONFIG) {
        Pb__RaftConfig *record = protobuf_unpack(&pb__raft_config__descriptor, payload);
        made.config = NEW(struct raft_config);
        config_from_record(record, made.config);
        protobuf_free(record);
    }
    return made;
}

uint64_t replica_replay_from(const struct replica *r)
{
    return r->stored_replay_from;
}

void replica_replay(struct replica *r, const struct log_record *record,
                    struct log_position position)
{
    if (position.frame < r->stored_replay_from)
        return;
    if (record->type == LOG_VOTE) {
        raft_restore_vote(r->raft, record->term, (uint32_t)record->index);
        return;
    }
    struct entry entry = {.time_ms = record->time_ms, .position = position};
    /* The frame that we start from can hold a stale entry beyond a gap, which is then replaced. */
    raft_restore_entry(r->raft, record->index,
                       replica_make_entry(record->term, record->kind, record->payload, entry));
}

struct entry *replica_entry(const struct replica *r, uint64_t index)
{
    return raft_entry_at(r->raft, index)->data;
}

struct span replica_payload(const struct replica *r, uint64_t index)
{
    const struct raft_entry *stored = raft_entry_at(r->raft, index);
    const struct entry *entry = stored->data;
    if (stored->kind == RAFT_CONFIG) {
        struct config_record record;
        struct writer packed = {};
        config_to_record(stored->config, &record);
        write_protobuf(&packed, &record.message.base);
        return span_of_writer(&packed);
    }
    if (stored->kind == RAFT_NOOP)
        return (struct span){};
    if (entry->payload.buffer)
        return span_ref(entry->payload);
    return log_read(r->ctx->log, entry->position, stored->size);
}

void replica_log_entry(struct replica *r, uint64_t index)
{
    struct raft_entry *stored = raft_entry_at(r->raft, index);
    if (!stored->data)
        stored->data = NEW(struct entry);
    struct entry *entry = stored->data;
    struct span payload = replica_payload(r, index);
    struct log_record record = {LOG_ENTRY, stored->kind,   r->group,     stored->term,
                                index,     entry->time_ms, payload.bytes};
    entry->position = log_append(r->ctx->log, &record);
    /* It cannot be read back until the frame is written. */
    buffer_unref(entry->payload.buffer);
    entry->payload = payload;
}

/* Raft must stand still between the decision to install a snapshot and its being durable. */
static bool is_frozen(const struct replica *r)
{
    return r->fetch.state == FETCH_SWITCHING;
}

void replica_receive(struct replica *r, uint32_t from, const Pb__Envelope *envelope,
                     struct span payload)
{
    if (envelope->body_case == PB__ENVELOPE__BODY_RAFT && !is_frozen(r))
        replica_receive_raft(r, from, envelope->raft, payload);
    else if (envelope->body_case == PB__ENVELOPE__BODY_BATCH)
        replica_submit(r, payload, envelope->batch);
    else if (envelope->body_case == PB__ENVELOPE__BODY_SUBSCRIBE)
        subscribers_update(&r->subscribers, r->machine, from, envelope->subscribe);
    else if (envelope->body_case == PB__ENVELOPE__BODY_SNAPSHOT_REQUEST)
        offer_receive(r, from, envelope->snapshot_request);
    else if (envelope->body_case == PB__ENVELOPE__BODY_SNAPSHOT_CHUNK)
        fetch_receive(r, from, envelope->snapshot_chunk, payload);
}

/* The seat in the group that a node holds, or held before it lost its data. */
static uint32_t seat_on(const struct replica *r, uint32_t node)
{
    const struct raft_config *config = raft_config(r->raft);
    uint32_t seat = RAFT_NOBODY;
    for (uint32_t i = 0; i < config->count; i++)
        if (seat_node(config->members[i].id) == node)
            seat = MAX(seat, config->members[i].id);
    return seat;
}

void replica_peer_connected(struct replica *r, uint32_t node, enum peer_lane lane)
{
    if (lane != PEER_BULK)
        return;
    subscribers_interrupt(r->subscribers, r->ctx, r->group, node);
    transfers_interrupt(r, node);
    if (!is_frozen(r) && seat_on(r, node) != RAFT_NOBODY)
        raft_peer_connected(r->raft, seat_on(r, node));
}

void replica_peer_lost(struct replica *r, uint32_t node)
{
    transfers_interrupt(r, node);
    if (!is_frozen(r))
        raft_peer_lost(r->raft, seat_on(r, node), r->ctx->now_ms);
}

uint64_t replica_clock_ms(struct replica *r)
{
    const struct context *ctx = r->ctx;
    uint64_t time_ms = MAX(r->machine->time_ms, ctx->now_ms + r->clock_offset_ms);
    r->clock_offset_ms = time_ms - ctx->now_ms;
    return time_ms;
}

uint64_t replica_propose(struct replica *r, struct span command)
{
    struct entry *entry = NEW(struct entry);
    *entry = (struct entry){.payload = command, .time_ms = replica_clock_ms(r)};
    return raft_propose(r->raft, entry, (uint32_t)command.bytes.len);
}

static uint64_t propose_own(struct replica *r, const struct command_header *header,
                            const ProtobufCMessage *body)
{
    struct writer command = {};
    command_header_store(writer_extend(&command, COMMAND_HEADER_SIZE), header);
    if (body)
        write_protobuf(&command, body);
    return replica_propose(r, span_of_writer(&command));
}

uint64_t replica_propose_command(struct replica *r, const ProtobufCMessage *command)
{
    return propose_own(r, &(struct command_header){.kind = COMMAND_MACHINE}, command);
}

uint64_t replica_propose_close(struct replica *r, uint32_t node)
{
    struct command_header header = {
        .kind = COMMAND_CLOSE_LINK, .node = node, .epoch = r->machine->sessions[node].epoch};
    return propose_own(r, &header, nullptr);
}

void replica_flush(struct replica *r)
{
    struct context *ctx = r->ctx;
    if (!is_frozen(r) && ctx->now_ms >= raft_deadline_ms(r->raft))
        raft_tick(r->raft, ctx->now_ms);
    inbox_propose(r);
    if (!raft_has_effects(r->raft))
        return;

    struct raft_effects fx;
    raft_flush(r->raft, &fx);
    if (fx.save_vote)
        log_append(ctx->log, &(struct log_record){.type = LOG_VOTE,
                                                  .group = r->group,
                                                  .term = fx.term,
                                                  .index = fx.voted_for});
    for (uint64_t i = 0; i < fx.append_count; i++)
        replica_log_entry(r, fx.append_from + i);
    if (fx.write_id)
        arrput(r->writes, ((struct pending_write){log_open_frame(ctx->log), fx.write_id}));
    for (size_t i = 0; i < fx.message_count; i++)
        replica_send_raft(r, &fx.messages[i]);
    if (fx.fetch_snapshot_from != RAFT_NOBODY)
        fetch_needed(r, seat_node(fx.fetch_snapshot_from));
}

static void report_synced(struct replica *r)
{
    size_t count = 0;
    while (count < arrlenu(r->writes) && r->writes[count].frame <= log_synced_frame(r->ctx->log))
        count++;
    if (count == 0)
        return;
    raft_synced(r->raft, r->writes[count - 1].write_id);
    arrdeln(r->writes, 0, count);
}

/* The lowest index that a follower which is keeping up has yet to acknowledge. */
static uint64_t first_unreplicated(const struct replica *r)
{
    uint64_t first = UINT64_MAX;
    const struct raft_config *config = raft_config(r->raft);
    struct raft_progress progress;
    for (uint32_t i = 0; replica_leads(r) && i < config->count; i++)
        if (raft_progress(r->raft, config->members[i].id, &progress) && progress.active &&
            progress.match >= r->dropped)
            first = MIN(first, progress.match + 1);
    return first;
}

static void drop_payloads(struct replica *r)
{
    if (r->dropped == r->applied)
        return;
    uint64_t wanted_from = first_unreplicated(r), synced_frame = log_synced_frame(r->ctx->log);
    while (r->dropped < r->applied) {
        const struct raft_entry *stored = raft_entry_at(r->raft, r->dropped + 1);
        struct entry *entry = stored->data;
        /* Reading a large entry back would hold up the loop. */
        size_t budget = MAX_KEPT_BYTES + (size_t)2 * MIN(stored->size, MAX_UNSYNCED_BYTES);
        if (r->dropped + 1 >= wanted_from && r->kept_bytes <= budget)
            break;
        if (!entry || entry->position.frame == 0 || entry->position.frame > synced_frame)
            break;
        buffer_unref(entry->payload.buffer);
        entry->payload = (struct span){};
        r->kept_bytes -= stored->size;
        r->dropped++;
    }
}

void replica_apply(struct replica *r)
{
    struct context *ctx = r->ctx;
    /* Over the limit we neither apply nor acknowledge, so the leader soon stops sending. A
     * checkpoint is under way by then, and ends it. */
    if (ctx->resident_bytes <= RESIDENT_MAX_BYTES)
        report_synced(r);
    if (r->fetch.state != FETCH_IDLE) {
        fetch_advance(r);
        return;
    }

    size_t bytes = 0;
    while (r->applied < raft_commit_index(r->raft) && ctx->resident_bytes <= RESIDENT_MAX_BYTES) {
        if (bytes > MAX_APPLY_BYTES) {
            context_stay_awake(ctx);
            break;
        }
        const struct raft_entry *stored = raft_entry_at(r->raft, ++r->applied);
        bytes += stored->size;
        bool is_ours = replica_leads(r) && stored->term == raft_term(r->raft);
        if (is_ours && r->won_term != stored->term) {
            r->won_term = stored->term;
            ctx->vitals.elections_won++;
        }
        if (stored->kind != RAFT_COMMAND)
            continue;
        struct span payload = replica_payload(r, r->applied);
        uint64_t stamp_ms = replica_entry(r, r->applied)->time_ms;
        if (is_ours)
            histogram_add(&ctx->vitals.commit_ms, COMMIT_SCALE_MS, replica_clock_ms(r) - stamp_ms);
        machine_apply(r->machine, stamp_ms, payload);
        buffer_unref(payload.buffer);
    }
    r->kept_bytes += bytes;
    drop_payloads(r);
    subscribers_feed(r->subscribers, ctx, r->machine);
}

void replica_stop(struct replica *r)
{
    offers_withdraw(r);
}

void replica_tick(struct replica *r)
{
    offers_expire(r);
}

void replica_force(struct replica *r, uint64_t stamp)
{
    if (!is_frozen(r))
        raft_force_sole_voter(r->raft, stamp, r->ctx->now_ms);
}

uint32_t replica_seat(const struct replica *r)
{
    return r->seat;
}

bool replica_is_fetching(const struct replica *r)
{
    return r->fetch.state != FETCH_IDLE;
}

uint64_t replica_copied_bytes(const struct replica *r)
{
    return r->fetch.bytes;
}

struct raft *replica_raft(const struct replica *r)
{
    return r->raft;
}

struct machine *replica_machine(const struct replica *r)
{
    return r->machine;
}

uint64_t replica_applied(const struct replica *r)
{
    return r->applied;
}

bool replica_is_serving(const struct replica *r)
{
    return raft_can_propose(r->raft) && raft_is_established(r->raft) &&
           (r->applied == raft_commit_index(r->raft) ||
            (r->applied > raft_base_index(r->raft) &&
             raft_entry_at(r->raft, r->applied)->term == raft_term(r->raft)));
}

uint64_t replica_reloads(const struct replica *r)
{
    return r->reloads;
}

void replica_campaign(struct replica *r)
{
    if (raft_leader(r->raft) == RAFT_NOBODY && !is_frozen(r))
        raft_campaign(r->raft, r->ctx->now_ms);
}

uint64_t replica_deadline_ms(const struct replica *r)
{
    return is_frozen(r) ? UINT64_MAX : raft_deadline_ms(r->raft);
}
