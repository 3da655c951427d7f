/* raft/follower.c: taking the leader's entries, and telling it which are on our disk. */
#include "raft/core.h"

static uint64_t durably_agreed(const struct raft *r)
{
    return MIN(r->following.agreed, r->disk.synced);
}

/* The term lets the leader check the claim: our base may come from a snapshot taken after it was
 * deposed, and so differ from its log. */
static void send_ack(struct raft *r, enum raft_message_type type)
{
    uint64_t index = MAX(durably_agreed(r), r->log.base.index);
    raft_send(r, (struct raft_message){.type = type,
                                       .to = r->term_leader,
                                       .index = index,
                                       .log_term = raft_log_term(&r->log, index),
                                       .flag = true});
}

static void refuse(struct raft *r, const struct raft_message *m)
{
    uint64_t hint = raft_log_possible_match(&r->log, m->index, m->log_term);
    hint = MAX(hint, r->log.base.index);
    raft_send(r, (struct raft_message){.type = RAFT_APPEND_REPLY,
                                       .to = m->from,
                                       .index = m->index,
                                       .hint = hint,
                                       .log_term = raft_log_term(&r->log, hint)});
}

static void agree(struct raft *r, uint64_t index, uint64_t leader_commit)
{
    r->following.agreed = MAX(r->following.agreed, index);
    r->commit = MAX(r->commit, MIN(leader_commit, r->following.agreed));
}

static uint64_t term_in_append(const struct raft_message *m, uint64_t index)
{
    return index == m->index ? m->log_term : m->entries[index - m->index - 1].term;
}

static void replace_after(struct raft *r, uint64_t index, const struct raft_message *m)
{
    if (index < r->log.last) {
        raft_log_truncate(&r->log, index);
        raft_disk_truncate(r, index);
    }
    for (uint64_t i = index - m->index; i < m->entry_count; i++)
        raft_log_append(&r->log, m->entries[i]);

    /* A leader adds nothing while it hands over, so it has given that up. */
    if (r->election.invited)
        raft_election_leader_is_alive(r, m->from);
}

uint32_t raft_follower_on_append(struct raft *r, const struct raft_message *m)
{
    raft_election_heard_leader(r, m->from);

    uint64_t end = m->index + m->entry_count;
    if (end < r->log.base.index) {
        r->following.repeat_ack = true;
        return 0;
    }
    uint64_t shared = MAX(m->index, r->log.base.index);
    if (!raft_log_has(&r->log, shared, term_in_append(m, shared))) {
        if (shared > r->commit)
            refuse(r, m);
        return 0;
    }
    while (shared < end && raft_log_has(&r->log, shared + 1, term_in_append(m, shared + 1)))
        shared++;

    if (shared < end) {
        if (shared < MAX(r->commit, r->following.agreed))
            return 0; /* No rightful leader contradicts these. */
        replace_after(r, shared, m);
    } else if (m->entry_count > 0 && end <= r->following.acked) {
        r->following.repeat_ack = true;
    }
    agree(r, end, m->commit);
    return (uint32_t)(end - shared);
}

/* The reply never waits for the disk, and doubles as an ack in case the last one was lost. */
void raft_follower_on_heartbeat(struct raft *r, const struct raft_message *m)
{
    raft_election_heard_leader(r, m->from);
    agree(r, 0, m->commit);
    if (raft_disk_has_vote(r))
        send_ack(r, RAFT_HEARTBEAT_REPLY);
    else
        raft_send(r, (struct raft_message){.type = RAFT_HEARTBEAT_REPLY, .to = m->from});
}

void raft_follower_on_snapshot(struct raft *r, const struct raft_message *m)
{
    raft_election_heard_leader(r, m->from);
    if (raft_log_has(&r->log, m->index, m->log_term)) {
        agree(r, m->index, m->commit);
    } else if (m->index > r->commit) {
        r->following.fetch_snapshot_from = m->from;
        return;
    }
    r->following.repeat_ack = true;
}

/* Acks wait for the term to be durable too: if a crash took us back to an earlier one, its leader
 * could overwrite what we had acknowledged. */
bool raft_follower_ack_is_due(const struct raft *r)
{
    return (r->following.repeat_ack || durably_agreed(r) > r->following.acked) &&
           r->term_leader != RAFT_NOBODY && raft_disk_has_vote(r);
}

void raft_follower_flush(struct raft *r, struct raft_effects *out)
{
    out->fetch_snapshot_from = r->following.fetch_snapshot_from;
    r->following.fetch_snapshot_from = RAFT_NOBODY;
    if (!raft_follower_ack_is_due(r))
        return;
    send_ack(r, RAFT_APPEND_REPLY);
    r->following.acked = durably_agreed(r);
    r->following.repeat_ack = false;
}
