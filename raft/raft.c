/* raft/raft.c: a member's lifetime, the rules about terms, and which file handles which event. */
#include "raft/core.h"

/* No honest term or index gets this far, and below it our arithmetic cannot overflow. */
static constexpr uint64_t COUNTER_LIMIT = UINT64_C(1) << 62;

struct raft *raft_new(const struct raft_options *options, const struct raft_snapshot *base,
                      uint64_t now_ms)
{
    INVARIANT(options->id != RAFT_NOBODY);
    INVARIANT(options->heartbeat_ms > 0 && options->election_ms > options->heartbeat_ms);
    INVARIANT(options->max_inflight_bytes > 0);

    struct raft *r = NEW(struct raft);
    r->options = *options;
    r->random_state = options->seed + options->id;
    r->now_ms = now_ms;
    r->term = base->term;
    r->commit = base->index;
    r->election.retry_ms = RAFT_NEVER;
    raft_log_init(&r->log, base, options->release);
    raft_disk_cover_base(r);
    raft_election_restart_timer(r);
    return r;
}

void raft_free(struct raft *r)
{
    if (!r)
        return;
    raft_log_destroy(&r->log);
    arrfree(r->disk.pending);
    arrfree(r->election.supporters);
    arrfree(r->leading.peers);
    arrfree(r->outbox);
    arrfree(r->flushed);
    free(r);
}

void raft_send(struct raft *r, struct raft_message message)
{
    message.from = r->options.id;
    if (message.term == 0)
        message.term = r->term;
    arrput(r->outbox, message);
}

void raft_become_follower(struct raft *r, uint64_t term)
{
    if (r->role == RAFT_LEADER) {
        arrfree(r->leading.peers);
        r->leading = (struct raft_leading){};
        r->term_leader = RAFT_NOBODY;
        raft_election_restart_timer(r);
    }
    if (term > r->term) {
        r->term = term;
        r->voted_for = r->term_leader = RAFT_NOBODY;
        r->disk.vote_changed = true;
        r->following = (struct raft_following){};
        r->election.grant_due = false;
        r->election.doubt_until_ms = 0;
    }
    r->role = RAFT_FOLLOWER;
    r->election.trust_until_ms = 0;
    r->election.retry_ms = RAFT_NEVER;
    r->election.requests_due = r->election.invited = false;
}

static bool entries_make_sense(const struct raft_message *m)
{
    uint64_t previous_term = MAX(m->log_term, 1);
    for (uint32_t i = 0; i < m->entry_count; i++) {
        const struct raft_entry *entry = &m->entries[i];
        if (entry->term < previous_term || entry->term > m->term || entry->kind > RAFT_CONFIG)
            return false;
        if (entry->kind == RAFT_CONFIG && !(entry->config && raft_config_is_valid(entry->config)))
            return false;
        previous_term = entry->term;
    }
    return true;
}

/* A request may come from a member that our log has yet to tell us of, so most are heard from
 * anyone. A reply can only come from one we wrote to. */
static bool is_admissible(const struct raft *r, const struct raft_message *m)
{
    if (m->to != r->options.id || m->from == r->options.id || m->from == RAFT_NOBODY)
        return false;
    if (m->term >= COUNTER_LIMIT || m->index >= COUNTER_LIMIT || m->log_term > m->term)
        return false;

    switch (m->type) {
    case RAFT_PRE_VOTE:
        return true;
    case RAFT_VOTE:
        return raft_config_is_voter(raft_config(r), m->from) || !raft_election_trusts_leader(r);
    case RAFT_APPEND:
    case RAFT_HEARTBEAT:
    case RAFT_SNAPSHOT:
    case RAFT_TIMEOUT_NOW:
        if (m->term == r->term && r->term_leader != RAFT_NOBODY && r->term_leader != m->from)
            return false;
        return m->term > 0 && entries_make_sense(m);
    case RAFT_PRE_VOTE_REPLY:
    case RAFT_VOTE_REPLY:
    case RAFT_APPEND_REPLY:
    case RAFT_HEARTBEAT_REPLY:
        return raft_config_find(raft_config(r), m->from) != nullptr;
    }
    return false;
}

/* Tells a deposed leader or a late candidate of the present term. */
static void answer_stale(struct raft *r, const struct raft_message *m)
{
    if (m->type == RAFT_HEARTBEAT)
        raft_send(r, (struct raft_message){.type = RAFT_HEARTBEAT_REPLY, .to = m->from});
    else if (m->type == RAFT_VOTE)
        raft_send(r, (struct raft_message){.type = RAFT_VOTE_REPLY, .to = m->from});
}

/* Returns how many entries, from the end of the message, the log has taken over. */
static uint32_t dispatch(struct raft *r, const struct raft_message *m)
{
    /* A pre-vote and its grant name a term that has not begun. */
    bool term_is_real = m->type != RAFT_PRE_VOTE && !(m->type == RAFT_PRE_VOTE_REPLY && m->flag);
    if (term_is_real && m->term < r->term) {
        answer_stale(r, m);
        return 0;
    }
    if (term_is_real && m->term > r->term)
        raft_become_follower(r, m->term);

    switch (m->type) {
    case RAFT_PRE_VOTE:
        raft_election_on_pre_vote(r, m);
        break;
    case RAFT_PRE_VOTE_REPLY:
        raft_election_on_pre_vote_reply(r, m);
        break;
    case RAFT_VOTE:
        raft_election_on_vote(r, m);
        break;
    case RAFT_VOTE_REPLY:
        raft_election_on_vote_reply(r, m);
        break;
    case RAFT_TIMEOUT_NOW:
        raft_election_on_timeout_now(r, m);
        break;
    case RAFT_APPEND:
        return raft_follower_on_append(r, m);
    case RAFT_HEARTBEAT:
        raft_follower_on_heartbeat(r, m);
        break;
    case RAFT_SNAPSHOT:
        raft_follower_on_snapshot(r, m);
        break;
    case RAFT_APPEND_REPLY:
    case RAFT_HEARTBEAT_REPLY:
        raft_leader_on_reply(r, m);
        break;
    }
    return 0;
}

void raft_step(struct raft *r, const struct raft_message *message, uint64_t now_ms)
{
    INVARIANT(message->entries || message->entry_count == 0);
    r->now_ms = MAX(r->now_ms, now_ms);
    uint32_t kept = is_admissible(r, message) ? dispatch(r, message) : 0;
    for (uint32_t i = 0; i < message->entry_count - kept; i++)
        raft_log_discard(&r->log, &message->entries[i]);
}

void raft_tick(struct raft *r, uint64_t now_ms)
{
    r->now_ms = MAX(r->now_ms, now_ms);
    if (r->role == RAFT_LEADER)
        raft_leader_tick(r);
    else
        raft_election_tick(r);
}

uint64_t raft_deadline_ms(const struct raft *r)
{
    if (r->role != RAFT_LEADER)
        return MIN(r->election.deadline_ms, r->election.retry_ms);
    if (r->leading.transfer_to != RAFT_NOBODY)
        return MIN(r->leading.heartbeat_due_ms, r->leading.transfer_deadline_ms);
    return r->leading.heartbeat_due_ms;
}

void raft_peer_connected(struct raft *r, uint32_t id)
{
    if (r->role == RAFT_LEADER) {
        raft_leader_peer_connected(r, id);
        return;
    }
    raft_election_peer_connected(r, id);
    if (id == r->term_leader)
        r->following.acked = 0;
}

bool raft_has_effects(const struct raft *r)
{
    return arrlenu(r->outbox) > 0 || r->leading.flush_due ||
           r->following.fetch_snapshot_from != RAFT_NOBODY || raft_disk_write_is_due(r) ||
           raft_follower_ack_is_due(r) || raft_election_flush_is_due(r);
}

void raft_flush(struct raft *r, struct raft_effects *out)
{
    *out = (struct raft_effects){};
    raft_disk_flush(r, out);
    raft_election_flush(r);
    raft_follower_flush(r, out);
    raft_leader_flush(r);

    struct raft_message *messages = r->outbox;
    r->outbox = r->flushed;
    r->flushed = messages;
    ARRAY_CLEAR(r->outbox);
    out->messages = messages;
    out->message_count = arrlenu(messages);
}

uint64_t raft_term(const struct raft *r)
{
    return r->term;
}

uint32_t raft_voted_for(const struct raft *r)
{
    return r->voted_for;
}

uint32_t raft_leader(const struct raft *r)
{
    return r->role == RAFT_LEADER || r->election.trust_until_ms ? r->term_leader : RAFT_NOBODY;
}

uint64_t raft_base_index(const struct raft *r)
{
    return r->log.base.index;
}

uint64_t raft_last_index(const struct raft *r)
{
    return r->log.last;
}

uint64_t raft_commit_index(const struct raft *r)
{
    return r->commit;
}

struct raft_entry *raft_entry_at(const struct raft *r, uint64_t index)
{
    return raft_log_entry(&r->log, index);
}

const struct raft_config *raft_config(const struct raft *r)
{
    return raft_log_config_at(&r->log, r->log.last);
}

bool raft_config_is_committed(const struct raft *r)
{
    return raft_log_config_index(&r->log) <= r->commit;
}

uint64_t raft_last_term(const struct raft *r)
{
    return raft_log_term(&r->log, r->log.last);
}
