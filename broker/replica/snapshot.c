/* Snapshots, for a follower that needs what the leader's log no longer has. The follower pulls the
 * leader's last checkpoint a chunk at a time, and its next checkpoint switches to it. */
#include "broker/logger.h"
#include "broker/replica/replica_internal.h"
#include "broker/store/transfer.h"

#include <inttypes.h>

/* The wait for a chunk doubles each time that it was in vain, as the sender's disk may be slow. */
enum { FIRST_WAIT_MS = 2000, MAX_DOUBLINGS = 5, LONGEST_WAIT_MS = FIRST_WAIT_MS << MAX_DOUBLINGS };

/* The sender's side of one transfer. */
struct offer {
    struct replica *replica;
    uint32_t to;
    uint64_t transfer, next_chunk;
    uint64_t used_ms;
    uint64_t min_index, *have;
    struct snapshot_source *source; /* nullptr while it waits for a checkpoint. */
    bool reading;
};

static void free_offer(struct offer *offer)
{
    if (offer->source)
        snapshot_source_free(offer->source);
    arrfree(offer->have);
    free(offer);
}

/* One that is reading is freed when the read returns. */
static void withdraw(struct replica *r, uint32_t node)
{
    struct offer *offer = r->offers[node];
    r->offers[node] = nullptr;
    if (offer && !offer->reading)
        free_offer(offer);
}

static void on_chunk_read(void *context, const Pb__Applied *applied, struct span chunk, bool last)
{
    struct offer *offer = context;
    struct replica *r = offer->replica;
    offer->reading = false;
    if (r->offers[offer->to] != offer) {
        free_offer(offer);
        return;
    }
    Pb__SnapshotChunk message = PB__SNAPSHOT_CHUNK__INIT;
    message.transfer = offer->transfer;
    message.applied = (Pb__Applied *)applied;
    message.last = last;
    if (applied)
        context_send(r->ctx, offer->to, PEER_BULK,
                     ENVELOPE(r->group, SNAPSHOT_CHUNK, snapshot_chunk, &message), &chunk, 1);
    if (last || !applied)
        withdraw(r, offer->to);
}

static void read_chunk(struct offer *offer)
{
    struct replica *r = offer->replica;
    offer->used_ms = r->ctx->now_ms;
    if (!offer->source && r->stored_index < offer->min_index) {
        r->owes_checkpoint = true;
        return;
    }
    if (!offer->source)
        offer->source = snapshot_source_new(r->ctx->store, r->group, offer->min_index, offer->have,
                                            arrlenu(offer->have));
    offer->next_chunk++;
    offer->reading = true;
    snapshot_source_read(offer->source, on_chunk_read, offer);
}

void offer_receive(struct replica *r, uint32_t from, const Pb__SnapshotRequest *request)
{
    if (request->chunk == 0 && r->fetch.state == FETCH_IDLE && request->min_index <= r->applied) {
        withdraw(r, from);
        struct offer *offer = r->offers[from] = NEW(struct offer);
        *offer = (struct offer){r, from, request->transfer, .min_index = request->min_index};
        for (size_t i = 0; i < request->n_have; i++)
            arrput(offer->have, request->have[i]);
    }
    struct offer *offer = r->offers[from];
    if (offer && offer->transfer == request->transfer && offer->next_chunk == request->chunk &&
        !offer->reading)
        read_chunk(offer);
}

void offers_resume(struct replica *r)
{
    r->owes_checkpoint = false;
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (r->offers[node] && !r->offers[node]->source)
            read_chunk(r->offers[node]);
}

void offers_expire(struct replica *r)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (r->offers[node] && r->ctx->now_ms > r->offers[node]->used_ms + LONGEST_WAIT_MS)
            withdraw(r, node);
}

void offers_withdraw(struct replica *r)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        withdraw(r, node);
}

void transfers_interrupt(struct replica *r, uint32_t node)
{
    withdraw(r, node);
    if (node == r->fetch.from)
        r->fetch.doublings = 0;
}

static struct keyspace staging(const struct replica *r)
{
    return (struct keyspace){r->ctx->store, r->group, !r->machine->space.generation};
}

static void request_chunk(struct replica *r, uint64_t *have)
{
    struct fetch *fetch = &r->fetch;
    Pb__SnapshotRequest request = PB__SNAPSHOT_REQUEST__INIT;
    request.transfer = fetch->transfer;
    request.chunk = fetch->next_chunk++;
    /* Pages that are staged lack what was gone by then, so they suit no earlier state. */
    request.min_index = MAX(r->applied + 1, fetch->staged ? fetch->staged->index : 0);
    PB_SET_ARRAY(request, have, have);
    fetch->state = FETCH_WAITING;
    fetch->asked_ms = r->ctx->now_ms;
    context_send(r->ctx, fetch->from, PEER_BULK,
                 ENVELOPE(r->group, SNAPSHOT_REQUEST, snapshot_request, &request), nullptr, 0);
}

static void on_surveyed(void *context, uint64_t *have)
{
    request_chunk(context, have);
}

static void begin_transfer(struct replica *r)
{
    r->fetch.state = FETCH_STORING;
    r->fetch.transfer = MAX(r->fetch.transfer + 1, r->ctx->wall_ms);
    r->fetch.next_chunk = 0;
    snapshot_stage_begin(staging(r), on_surveyed, r);
}

static void on_chunk_staged(void *context)
{
    struct replica *r = context;
    if (r->fetch.last)
        r->fetch.state = FETCH_STAGED;
    else
        request_chunk(r, nullptr);
}

void fetch_receive(struct replica *r, uint32_t from, const Pb__SnapshotChunk *chunk,
                   struct span payload)
{
    struct fetch *fetch = &r->fetch;
    if (fetch->state != FETCH_WAITING || from != fetch->from ||
        chunk->transfer != fetch->transfer || !chunk->applied || !chunk->applied->config)
        return;
    protobuf_free(fetch->staged);
    fetch->staged = protobuf_clone(&chunk->applied->base);
    fetch->last = chunk->last;
    fetch->bytes += payload.bytes.len;
    fetch->state = FETCH_STORING;
    snapshot_stage_chunk(staging(r), payload, on_chunk_staged, r);
}

void fetch_needed(struct replica *r, uint32_t from)
{
    if (from != r->fetch.from)
        r->fetch.doublings = 0;
    r->fetch.from = from;
    r->fetch.commit = raft_commit_index(r->raft);
    if (r->fetch.state != FETCH_IDLE)
        return;
    r->fetch.state = FETCH_SETTLING;
    log_info("group %u is behind the leader's log, at entry %" PRIu64 "; fetching a snapshot",
             r->group, r->applied);
}

static void end_fetch(struct replica *r)
{
    store_tidy(r->machine->space);
    protobuf_free(r->fetch.staged);
    r->fetch = (struct fetch){.transfer = r->fetch.transfer};
}

/* While something is on its way in, the chunk may be it or be behind it. Asking again would put
 * a second copy on a path that is too slow for one. */
static bool is_overdue(const struct replica *r)
{
    return r->ctx->now_ms > r->fetch.asked_ms + (FIRST_WAIT_MS << r->fetch.doublings) &&
           !context_is_receiving(r->ctx, r->fetch.from);
}

void fetch_advance(struct replica *r)
{
    struct fetch *fetch = &r->fetch;
    if (fetch->state != FETCH_SETTLING && fetch->state != FETCH_WAITING)
        return;
    /* A new leader's log has what the old one's had lost. */
    if (raft_commit_index(r->raft) > fetch->commit) {
        end_fetch(r);
    } else if (fetch->state == FETCH_SETTLING) {
        if (r->stored_index == r->applied)
            begin_transfer(r);
    } else if (is_overdue(r)) {
        fetch->doublings = MIN(fetch->doublings + 1, MAX_DOUBLINGS);
        begin_transfer(r);
    }
}

/* Nothing of the old log may share a frame with what follows the snapshot. */
bool fetch_can_switch(const struct replica *r)
{
    return r->fetch.state == FETCH_STAGED && arrlenu(r->writes) == 0;
}

bool fetch_begin_switch(struct replica *r)
{
    if (!fetch_can_switch(r))
        return false;
    struct raft_snapshot snapshot;
    snapshot_from_record(r->fetch.staged, &snapshot);
    if (!raft_snapshot_is_needed(r->raft, &snapshot)) {
        end_fetch(r);
        return false;
    }
    r->fetch.state = FETCH_SWITCHING;
    return true;
}

void fetch_end_switch(struct replica *r)
{
    struct raft_snapshot snapshot;
    snapshot_from_record(r->fetch.staged, &snapshot);
    raft_snapshot_installed(r->raft, &snapshot, r->ctx->now_ms);
    machine_reload(r->machine, staging(r), r->fetch.staged->time_ms);
    r->applied = r->dropped = snapshot.index;
    r->kept_bytes = 0;
    r->reloads++;
    r->ctx->vitals.snapshots_installed++;
    end_fetch(r);
    log_info("group %u installed a snapshot as of entry %" PRIu64, r->group, snapshot.index);
}
