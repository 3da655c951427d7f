#include "broker/cluster/vetting.h"

#include "broker/catalog/catalog.h"
#include "proto/sighting.h"
#include "proto/soundness.h"
#include "raft/raft.h"

static bool vet_batch(uint32_t group, struct bytes batch, uint32_t sender)
{
    struct reader r = {.rest = batch};
    struct command_header header = command_header_read(&r);
    if (r.failed || header.version != MACHINE_VERSION || header.kind != COMMAND_BATCH ||
        header.node != sender)
        return false;
    return group == CATALOG_GROUP ? catalog_commands_are_sound(r.rest, sender)
                                  : operations_are_sound(r.rest);
}

static bool are_seats(const uint32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] == RAFT_NOBODY)
            return false;
    return true;
}

static bool vet_config(const Pb__RaftConfig *config)
{
    return config && config->n_voters + config->n_learners <= RAFT_MAX_MEMBERS &&
           are_seats(config->voters, config->n_voters) &&
           are_seats(config->learners, config->n_learners);
}

static bool vet_entry(uint32_t kind, struct bytes payload)
{
    struct reader r = {.rest = payload};
    if (kind == RAFT_COMMAND)
        return command_header_read(&r).node <= MAX_NODES && !r.failed;
    if (kind != RAFT_CONFIG)
        return kind == RAFT_NOOP;
    Pb__RaftConfig *config = protobuf_unpack_foreign(&pb__raft_config__descriptor, payload);
    bool sound = vet_config(config);
    protobuf_free(config);
    return sound;
}

static bool vet_raft(const Pb__RaftMessage *message, struct bytes payload)
{
    struct reader r = {.rest = payload};
    for (size_t i = 0; i < message->n_entries; i++)
        if (!vet_entry(message->entries[i]->kind, read_bytes(&r, message->entries[i]->size)))
            return false;
    return !r.failed && r.rest.len == 0 && message->type <= RAFT_SNAPSHOT;
}

static bool vet_sightings(struct bytes sightings)
{
    for (struct reader r = {.rest = sightings}; r.rest.len > 0;)
        if (!message_is_sound(sighting_read(&r).message) || r.failed)
            return false;
    return true;
}

bool vet_envelope(const Pb__Envelope *envelope, struct bytes payload, uint32_t sender)
{
    switch (envelope->body_case) {
    case PB__ENVELOPE__BODY_BATCH:
        return vet_batch(envelope->group, payload, sender);
    case PB__ENVELOPE__BODY_RAFT:
        return vet_raft(envelope->raft, payload);
    case PB__ENVELOPE__BODY_FEED:
        return deliveries_are_sound(payload);
    case PB__ENVELOPE__BODY_BROWSE:
        return envelope->browse->bookmark && vet_sightings(payload);
    case PB__ENVELOPE__BODY_DIRECT_REPLY:
        return envelope->direct_reply->asker || message_is_sound(payload);
    case PB__ENVELOPE__BODY_SNAPSHOT_CHUNK:
        return envelope->snapshot_chunk->applied &&
               vet_config(envelope->snapshot_chunk->applied->config) && chunk_is_sound(payload);
    case PB__ENVELOPE__BODY_MEND:
        return payload.len == 0 || page_is_sound(payload, envelope->mend->last);
    default:
        return true;
    }
}
