/* A leader's intake of batches from links, and when it proposes them. */
#include "broker/replica/replica_internal.h"
#include "proto/clock.h"

enum {
    MAX_COMPANY_WAIT_MS = 2,
    MAX_HELD_BYTES = 32 * KIB, /* With more, the processors have work to overlap with the sync. */
    MAX_SYNCS_IN_QUICK_COMMIT = 3,
};

/* The state machine would drop it anyway; this spares a slow disk the link's retries. */
static bool note_submitted(struct replica *r, const struct command_header *header)
{
    struct submitted *run = &r->inbox.submitted[header->node];
    bool same_link = run->term == raft_term(r->raft) && run->epoch == header->epoch;
    if (same_link && header->number >= run->first && header->number <= run->last)
        return false;
    if (!same_link || header->number != run->last + 1)
        *run = (struct submitted){raft_term(r->raft), header->epoch, header->number, 0};
    run->last = header->number;
    return true;
}

void replica_submit(struct replica *r, struct span batch, bool is_awaited)
{
    struct inbox *inbox = &r->inbox;
    struct reader reader = {.rest = batch.bytes};
    struct command_header header = command_header_read(&reader);
    if (!replica_leads(r) || reader.failed || header.node > MAX_NODES ||
        !note_submitted(r, &header))
        return;
    if (arrlenu(inbox->batches) == 0) {
        inbox->due_ms = r->ctx->now_ms + MAX_COMPANY_WAIT_MS;
        inbox->is_awaited = false;
    }
    inbox->is_awaited |= is_awaited;
    arrput(inbox->batches, span_ref(batch));
}

void inbox_drop(struct replica *r)
{
    ARRAY_FOREACH (batch, r->inbox.batches)
        buffer_unref(batch->buffer);
    arrfree(r->inbox.batches);
    r->inbox.timed_index = 0;
}

/* Acks that have a sync to themselves make the next publish wait for two. */
static bool holds_only_idle_acks(struct replica *r)
{
    if (r->inbox.is_awaited || !r->machine->ops->can_wait)
        return false;
    ARRAY_FOREACH (batch, r->inbox.batches)
        if (!r->machine->ops->can_wait(r->machine, bytes_from(batch->bytes, COMMAND_HEADER_SIZE)))
            return false;
    return true;
}

/* A loop that is syncing hears nothing. So a second entry in flight would delay the first twice, as
 * the leader learns of its commit and as the followers do, which only a long path makes up for. */
static bool is_better_after_commit(const struct replica *r)
{
    if (raft_commit_index(r->raft) == raft_last_index(r->raft) ||
        r->inbox.commit_us >= MAX_SYNCS_IN_QUICK_COMMIT * log_inline_sync_us(r->ctx->log))
        return false;
    size_t bytes = 0;
    ARRAY_FOREACH (batch, r->inbox.batches)
        bytes += batch->bytes.len;
    return bytes < MAX_HELD_BYTES;
}

static void time_commit(struct replica *r)
{
    struct inbox *inbox = &r->inbox;
    if (!inbox->timed_index || raft_commit_index(r->raft) < inbox->timed_index)
        return;
    uint64_t took_us = monotonic_us() - inbox->timed_us;
    inbox->commit_us = MIN(took_us, (15 * inbox->commit_us + took_us) / 16);
    inbox->timed_index = 0;
}

/* One link that has to wait at the gate does not hold up the others. */
static void propose_admitted(struct replica *r)
{
    struct inbox *inbox = &r->inbox;
    bool waits[MAX_NODES + 1] = {false};
    size_t kept = 0;
    uint64_t last = 0;
    ARRAY_FOREACH (batch, inbox->batches) {
        struct command_header header = command_header_read(&(struct reader){.rest = batch->bytes});
        waits[header.node] |= r->gate && !r->gate->admit(r->gate, header.newest_queue);
        if (waits[header.node])
            inbox->batches[kept++] = *batch;
        else
            last = replica_propose(r, *batch);
    }
    arrsetlen(inbox->batches, kept);
    if (!inbox->timed_index) {
        inbox->timed_index = last;
        inbox->timed_us = monotonic_us();
    }
}

void inbox_propose(struct replica *r)
{
    if (!replica_leads(r))
        inbox_drop(r);
    time_commit(r);
    /* Followers can commit without us, so nothing else would stop a slow disk filling memory. */
    if (arrlenu(r->inbox.batches) == 0 || !replica_is_serving(r) ||
        log_unsynced_bytes(r->ctx->log) > MAX_UNSYNCED_BYTES)
        return;
    if (r->ctx->now_ms < r->inbox.due_ms && (is_better_after_commit(r) || holds_only_idle_acks(r)))
        context_wake_by(r->ctx, r->inbox.due_ms);
    else
        propose_admitted(r);
}
