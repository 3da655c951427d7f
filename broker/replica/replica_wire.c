/* Raft's messages and configs in their protobuf forms. */
#include "broker/replica/replica_internal.h"

void config_to_record(const struct raft_config *config, struct config_record *out)
{
    pb__raft_config__init(&out->message);
    out->message.stamp = config->stamp;
    out->message.voters = out->voters;
    out->message.learners = out->learners;
    for (uint32_t i = 0; i < config->count; i++) {
        if (config->members[i].voter)
            out->voters[out->message.n_voters++] = config->members[i].id;
        else
            out->learners[out->message.n_learners++] = config->members[i].id;
    }
}

void config_from_record(const Pb__RaftConfig *record, struct raft_config *out)
{
    INVARIANT(record->n_voters + record->n_learners <= RAFT_MAX_MEMBERS);
    out->count = 0;
    out->stamp = record->stamp;
    for (size_t i = 0; i < record->n_voters; i++)
        out->members[out->count++] = (struct raft_member){record->voters[i], true};
    for (size_t i = 0; i < record->n_learners; i++)
        out->members[out->count++] = (struct raft_member){record->learners[i], false};
}

void snapshot_from_record(const Pb__Applied *record, struct raft_snapshot *out)
{
    out->index = record->index;
    out->term = record->term;
    config_from_record(record->config, &out->config);
}

static enum peer_lane lane_for(enum raft_message_type type)
{
    bool follows_appends = type == RAFT_APPEND || type == RAFT_APPEND_REPLY ||
                           type == RAFT_TIMEOUT_NOW || type == RAFT_SNAPSHOT;
    return follows_appends ? PEER_BULK : PEER_CONTROL;
}

void replica_send_raft(struct replica *r, const struct raft_message *message)
{
    Pb__RaftMessage wire = PB__RAFT_MESSAGE__INIT;
    wire.type = message->type;
    wire.from = message->from;
    wire.to = message->to;
    wire.term = message->term;
    wire.index = message->index;
    wire.log_term = message->log_term;
    wire.commit = message->commit;
    wire.hint = message->hint;
    wire.flag = message->flag;

    size_t count = wire.n_entries = message->entry_count;
    Pb__RaftEntry *entries = must_calloc(count, sizeof *entries);
    struct span *payloads = must_calloc(count, sizeof *payloads);
    wire.entries = must_calloc(count, sizeof(Pb__RaftEntry *));
    for (size_t i = 0; i < count; i++) {
        uint64_t index = message->index + 1 + i;
        const struct raft_entry *stored = raft_entry_at(r->raft, index);
        payloads[i] = replica_payload(r, index);
        pb__raft_entry__init(wire.entries[i] = &entries[i]);
        entries[i].term = stored->term;
        entries[i].kind = stored->kind;
        entries[i].size = (uint32_t)payloads[i].bytes.len;
        entries[i].time_ms = replica_entry(r, index)->time_ms;
    }
    context_send(r->ctx, seat_node(message->to), lane_for(message->type),
                 ENVELOPE(r->group, RAFT, raft, &wire), payloads, count);
    for (size_t i = 0; i < count; i++)
        buffer_unref(payloads[i].buffer);
    free(wire.entries);
    free(payloads);
    free(entries);
}

void replica_receive_raft(struct replica *r, uint32_t from, const Pb__RaftMessage *message,
                          struct span payload)
{
    if (seat_node(message->from) != from)
        return;
    struct raft_message event = {.type = message->type,
                                 .from = message->from,
                                 .to = message->to,
                                 .term = message->term,
                                 .index = message->index,
                                 .log_term = message->log_term,
                                 .commit = message->commit,
                                 .hint = message->hint,
                                 .flag = message->flag,
                                 .entry_count = (uint32_t)message->n_entries,
                                 .entries = must_calloc(message->n_entries, sizeof *event.entries)};
    struct reader rest = {.rest = payload.bytes};
    for (size_t i = 0; i < message->n_entries; i++) {
        const Pb__RaftEntry *wire = message->entries[i];
        struct span part = span_ref((struct span){payload.buffer, read_bytes(&rest, wire->size)});
        event.entries[i] =
            replica_make_entry(wire->term, wire->kind, part.bytes,
                               (struct entry){.payload = part, .time_ms = wire->time_ms});
    }
    raft_step(r->raft, &event, r->ctx->now_ms);
    free(event.entries);
}
