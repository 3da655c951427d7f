/* raft/disk.c: which part of our state the host has been given, and has made durable. */
#include "raft/core.h"

void raft_restore_vote(struct raft *r, uint64_t term, uint32_t voted_for)
{
    /* Within a term, having no vote is older than having one. */
    if (term < r->term || (term == r->term && voted_for == RAFT_NOBODY))
        return;
    r->term = term;
    r->voted_for = voted_for;
}

bool raft_restore_entry(struct raft *r, uint64_t index, struct raft_entry entry)
{
    if (index > r->log.last + 1) {
        raft_log_discard(&r->log, &entry);
        return false;
    }
    if (index <= r->log.base.index) {
        raft_log_truncate(&r->log, r->log.base.index);
        raft_log_discard(&r->log, &entry);
    } else {
        raft_log_truncate(&r->log, index - 1);
        raft_log_append(&r->log, entry);
        raft_restore_vote(r, entry.term, RAFT_NOBODY);
    }
    r->disk.written = r->disk.synced = r->log.last;
    raft_election_restart_timer(r); /* It depends on the config, which may have changed. */
    return true;
}

bool raft_disk_has_vote(const struct raft *r)
{
    return !r->disk.vote_changed && r->disk.vote_write_id == 0;
}

bool raft_disk_write_is_due(const struct raft *r)
{
    return r->disk.vote_changed || r->disk.written < r->log.last;
}

void raft_disk_flush(struct raft *r, struct raft_effects *out)
{
    struct raft_disk *disk = &r->disk;
    out->save_vote = disk->vote_changed;
    out->term = r->term;
    out->voted_for = r->voted_for;
    out->append_from = disk->written + 1;
    out->append_count = r->log.last - disk->written;
    if (!raft_disk_write_is_due(r))
        return;

    struct raft_write write = {.id = ++disk->last_write_id, .last = r->log.last};
    arrput(disk->pending, write);
    out->write_id = write.id;
    if (disk->vote_changed)
        disk->vote_write_id = write.id;
    disk->vote_changed = false;
    disk->written = r->log.last;
}

void raft_synced(struct raft *r, uint64_t write_id)
{
    struct raft_disk *disk = &r->disk;
    INVARIANT(write_id <= disk->last_write_id);

    size_t done = 0;
    for (; done < arrlenu(disk->pending) && disk->pending[done].id <= write_id; done++)
        disk->synced = MAX(disk->synced, disk->pending[done].last);
    if (done > 0)
        arrdeln(disk->pending, 0, done);
    if (disk->vote_write_id <= write_id)
        disk->vote_write_id = 0;

    if (r->role == RAFT_LEADER)
        raft_leader_advance_commit(r);
    else if (r->role == RAFT_CANDIDATE)
        raft_election_count(r);
}

void raft_disk_truncate(struct raft *r, uint64_t index)
{
    r->disk.written = MIN(r->disk.written, index);
    r->disk.synced = MIN(r->disk.synced, index);
    ARRAY_FOREACH (write, r->disk.pending)
        write->last = MIN(write->last, index);
}

void raft_disk_cover_base(struct raft *r)
{
    r->disk.written = MAX(r->disk.written, r->log.base.index);
    r->disk.synced = MAX(r->disk.synced, r->log.base.index);
}
