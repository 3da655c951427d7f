/* raft/leader.c: a term of office: proposals, commits, heartbeats, members and handing over. */
#include "raft/core.h"

static struct raft_peer *find_peer(const struct raft *r, uint32_t id)
{
    for (size_t i = 0; i < arrlenu(r->leading.peers); i++)
        if (r->leading.peers[i].id == id)
            return &r->leading.peers[i];
    return nullptr;
}

static bool is_voter(const struct raft *r)
{
    return raft_config_is_voter(raft_config(r), r->options.id);
}

/* Makes the peers those of `config`, keeping what we know of the ones that stay. */
static void set_peers(struct raft *r, const struct raft_config *config)
{
    struct raft_peer *peers = nullptr;
    for (uint32_t i = 0; i < config->count; i++) {
        const struct raft_member *member = &config->members[i];
        if (member->id == r->options.id)
            continue;
        struct raft_peer peer = {.id = member->id, .heard_ms = r->now_ms};
        const struct raft_peer *known = find_peer(r, member->id);
        if (known)
            peer = *known;
        else
            raft_replication_probe(r, &peer, r->log.last);
        peer.voter = member->voter;
        arrput(peers, peer);
    }
    arrfree(r->leading.peers);
    r->leading.peers = peers;
}

static uint64_t append(struct raft *r, struct raft_entry entry)
{
    entry.term = r->term;
    raft_log_append(&r->log, entry);
    r->leading.flush_due = true;
    return r->log.last;
}

/* On a multiple of the interval, so that a host's groups beat together and share a packet. */
static void schedule_heartbeat(struct raft *r)
{
    r->leading.heartbeat_due_ms = roundup(r->now_ms + 1, r->options.heartbeat_ms);
}

void raft_leader_start(struct raft *r)
{
    r->role = RAFT_LEADER;
    r->term_leader = r->options.id;
    set_peers(r, raft_config(r));
    r->leading.first_index = append(r, (struct raft_entry){.kind = RAFT_NOOP});
    schedule_heartbeat(r);
}

bool raft_is_established(const struct raft *r)
{
    return r->role == RAFT_LEADER && r->commit >= r->leading.first_index;
}

bool raft_can_propose(const struct raft *r)
{
    return r->role == RAFT_LEADER && r->leading.transfer_to == RAFT_NOBODY;
}

uint64_t raft_propose(struct raft *r, void *data, uint32_t size)
{
    INVARIANT(raft_can_propose(r));
    return append(r, (struct raft_entry){.kind = RAFT_COMMAND, .size = size, .data = data});
}

bool raft_propose_config(struct raft *r, const struct raft_config *config)
{
    /* Until we commit in our term, an earlier leader's change that we never saw could still win,
     * and its majorities need not overlap with ours. */
    if (!raft_can_propose(r) || !raft_is_established(r) || !raft_config_is_committed(r))
        return false;
    if (!raft_config_is_valid(config) || !raft_config_is_one_step(raft_config(r), config))
        return false;

    struct raft_config *copy = NEW(struct raft_config);
    *copy = *config;
    set_peers(r, copy);
    append(r, (struct raft_entry){.kind = RAFT_CONFIG, .config = copy});
    return true;
}

void raft_force_sole_voter(struct raft *r, uint64_t stamp, uint64_t now_ms)
{
    /* Far past any term that the lost members reached without us. */
    enum { SKIPPED_TERMS = 1 << 20 };
    r->now_ms = MAX(r->now_ms, now_ms);
    raft_become_follower(r, r->term + SKIPPED_TERMS);
    struct raft_config *config = NEW(struct raft_config);
    *config = (struct raft_config){1, {{r->options.id, true}}, stamp};
    raft_log_append(&r->log,
                    (struct raft_entry){.term = r->term, .kind = RAFT_CONFIG, .config = config});
    raft_election_restart_timer(r);
}

bool raft_transfer(struct raft *r, uint32_t to, uint64_t now_ms)
{
    r->now_ms = MAX(r->now_ms, now_ms);
    const struct raft_peer *peer = find_peer(r, to);
    if (!peer || !peer->voter || !raft_can_propose(r))
        return false;
    r->leading.transfer_to = to;
    r->leading.transfer_deadline_ms = r->now_ms + r->options.election_ms;
    r->leading.invitation_due = r->leading.flush_due = true;
    return true;
}

/* It follows the last append without waiting for the ack, so we may exit once it has left. The
 * peer stands only if its log does end there. */
static void invite(struct raft *r, const struct raft_peer *peer)
{
    raft_send(r, (struct raft_message){.type = RAFT_TIMEOUT_NOW,
                                       .to = peer->id,
                                       .index = peer->next - 1,
                                       .log_term = raft_log_term(&r->log, peer->next - 1)});
    r->leading.invitation_due = false;
}

static void give_up_transfer(struct raft *r)
{
    r->leading.transfer_to = RAFT_NOBODY;
    r->leading.invitation_due = false;
    /* A frozen peer may yet wake to the invitation. This leaves its log too short to win. */
    append(r, (struct raft_entry){.kind = RAFT_NOOP});
}

/* We are no longer a voter. Naming a successor spares the others a wait for our silence. */
static void retire(struct raft *r)
{
    const struct raft_peer *successor = nullptr;
    ARRAY_FOREACH (peer, r->leading.peers)
        if (peer->voter && peer->match >= r->commit && (!successor || peer->next > successor->next))
            successor = peer;
    if (successor)
        invite(r, successor);
    raft_become_follower(r, r->term);
}

static uint32_t voters_holding(struct raft *r, uint64_t index)
{
    uint32_t count = is_voter(r) && r->disk.synced >= index;
    ARRAY_FOREACH (peer, r->leading.peers)
        count += peer->voter && peer->match >= index;
    return count;
}

static void commit_if_held(struct raft *r, uint64_t index)
{
    /* An earlier term's entry can be overwritten even when a majority holds it (figure 8 of the
     * Raft paper), so it commits only beneath one of ours. */
    if (index <= r->commit || index < r->leading.first_index)
        return;
    if (voters_holding(r, index) >= raft_config_majority(raft_config(r))) {
        r->commit = index;
        r->leading.flush_due = true;
    }
}

void raft_leader_advance_commit(struct raft *r)
{
    commit_if_held(r, r->disk.synced);
    ARRAY_FOREACH (peer, r->leading.peers)
        if (peer->voter)
            commit_if_held(r, peer->match);
    if (!is_voter(r) && raft_config_is_committed(r))
        retire(r);
}

void raft_leader_on_reply(struct raft *r, const struct raft_message *m)
{
    struct raft_peer *peer = find_peer(r, m->from);
    if (!peer)
        return;
    peer->heard = true;
    peer->heard_ms = r->now_ms;
    r->leading.flush_due = true;

    if (m->flag)
        raft_replication_on_ack(r, peer, m);
    else if (m->type == RAFT_APPEND_REPLY)
        raft_replication_on_refusal(r, peer, m);
    if (m->type == RAFT_HEARTBEAT_REPLY && m->index < r->log.last)
        peer->send_due = true;

    /* The invitation may have been lost, or have found a gap in the peer's log. */
    if (peer->id == r->leading.transfer_to && (m->type == RAFT_HEARTBEAT_REPLY || peer->send_due))
        r->leading.invitation_due = true;
    raft_leader_advance_commit(r);
}

static bool is_silent(const struct raft *r, const struct raft_peer *peer)
{
    return r->now_ms - peer->heard_ms >= r->options.election_ms;
}

static bool hears_majority(struct raft *r)
{
    uint32_t count = is_voter(r);
    ARRAY_FOREACH (peer, r->leading.peers)
        count += peer->voter && !is_silent(r, peer);
    return count >= raft_config_majority(raft_config(r));
}

static void send_heartbeat(struct raft *r, uint32_t to)
{
    raft_send(r, (struct raft_message){.type = RAFT_HEARTBEAT, .to = to, .commit = r->commit});
}

void raft_leader_tick(struct raft *r)
{
    if (r->leading.transfer_to != RAFT_NOBODY && r->now_ms >= r->leading.transfer_deadline_ms)
        give_up_transfer(r);
    if (r->now_ms < r->leading.heartbeat_due_ms)
        return;
    if (!hears_majority(r)) {
        raft_become_follower(r, r->term);
        return;
    }
    ARRAY_FOREACH (peer, r->leading.peers)
        send_heartbeat(r, peer->id);
    schedule_heartbeat(r);
}

void raft_leader_peer_connected(struct raft *r, uint32_t id)
{
    struct raft_peer *peer = find_peer(r, id);
    if (!peer)
        return;
    send_heartbeat(r, id);
    peer->send_due = r->leading.flush_due = true;
}

void raft_leader_flush(struct raft *r)
{
    if (!r->leading.flush_due)
        return;
    r->leading.flush_due = false;
    ARRAY_FOREACH (peer, r->leading.peers) {
        raft_replication_flush(r, peer);
        if (r->leading.invitation_due && peer->id == r->leading.transfer_to &&
            peer->next > r->log.last)
            invite(r, peer);
    }
}

bool raft_progress(const struct raft *r, uint32_t id, struct raft_progress *out)
{
    const struct raft_peer *peer = find_peer(r, id);
    if (!peer)
        return false;
    uint64_t held = MAX(peer->match, r->log.base.index);
    *out = (struct raft_progress){
        .match = peer->match,
        .lag_bytes =
            raft_log_bytes_through(&r->log, r->log.last) - raft_log_bytes_through(&r->log, held),
        .active = peer->heard && !is_silent(r, peer),
        .needs_snapshot = peer->flow == RAFT_FLOW_SNAPSHOT || peer->next <= r->log.base.index,
    };
    return true;
}
