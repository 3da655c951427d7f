/* raft/snapshot.c: trading entries for a checkpoint of our own or a snapshot of another's. */
#include "raft/core.h"

void raft_snapshot_at(const struct raft *r, uint64_t index, struct raft_snapshot *out)
{
    INVARIANT(index <= r->commit);
    out->index = index;
    out->term = raft_log_term(&r->log, index);
    out->config = *raft_log_config_at(&r->log, index);
}

void raft_compact(struct raft *r, uint64_t index)
{
    INVARIANT(index <= r->commit);
    raft_log_compact(&r->log, index);
    raft_disk_cover_base(r);
}

bool raft_snapshot_is_needed(const struct raft *r, const struct raft_snapshot *snapshot)
{
    /* A log that has the snapshot's last entry may have acknowledged later ones. */
    return snapshot->index > r->commit && !raft_log_has(&r->log, snapshot->index, snapshot->term);
}

void raft_snapshot_installed(struct raft *r, const struct raft_snapshot *snapshot, uint64_t now_ms)
{
    INVARIANT(raft_snapshot_is_needed(r, snapshot));
    r->now_ms = MAX(r->now_ms, now_ms);
    if (r->role != RAFT_FOLLOWER || snapshot->term > r->term)
        raft_become_follower(r, snapshot->term);

    raft_log_reset(&r->log, snapshot);
    raft_disk_truncate(r, snapshot->index);
    raft_disk_cover_base(r);
    r->commit = snapshot->index;
    r->following = (struct raft_following){.repeat_ack = true};
    raft_election_restart_timer(r); /* The silence during the switch was our own doing. */
}
