/* raft/election.c: when to stand, and whom to vote for.
 *
 * Every candidacy starts with a pre-vote, which changes nobody's term and is denied by those who
 * still hear a leader. That makes standing harmless, so we can do it at the first suspicion.
 * Safety rests on raft_election_on_vote and on the disk; the timing here only makes it quick. */
#include "raft/core.h"

enum {
    CONTEST_STAGGERS = 2, /* How long a candidacy is expected to take to reach the real vote. */
    RETRY_STAGGERS = 8,   /* How long requests are repeated for. */
};

/* SplitMix64. */
static uint64_t next_random(struct raft *r)
{
    uint64_t z = r->random_state += UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
    return z ^ (z >> 31);
}

static uint64_t staggers_ms(const struct raft *r, uint32_t count)
{
    return (uint64_t)count * r->options.stagger_ms;
}

static uint32_t rank_of(const struct raft *r, uint32_t id)
{
    return raft_config_rank(raft_config(r), id, r->term_leader);
}

/* Each voter times out in a slot of its own, so two who heard the same last heartbeat do not
 * stand together. */
void raft_election_restart_timer(struct raft *r)
{
    const struct raft_config *config = raft_config(r);
    uint32_t voters = raft_config_voters(config);
    if (voters == 1 && raft_config_is_voter(config, r->options.id) && r->role == RAFT_FOLLOWER &&
        r->term_leader == RAFT_NOBODY) {
        r->election.deadline_ms = r->now_ms;
        return;
    }
    uint64_t slot_ms = r->options.election_ms / 2 / (voters + 1);
    r->election.deadline_ms = r->now_ms + r->options.election_ms +
                              rank_of(r, r->options.id) * slot_ms +
                              next_random(r) % (slot_ms / 2 + 1);
}

bool raft_election_trusts_leader(const struct raft *r)
{
    return r->role == RAFT_LEADER || r->now_ms < r->election.trust_until_ms;
}

void raft_election_heard_leader(struct raft *r, uint32_t id)
{
    r->term_leader = id;
    if (r->now_ms < r->election.doubt_until_ms)
        return;
    raft_become_follower(r, r->term);
    r->election.trust_until_ms = r->now_ms + r->options.election_ms;
    r->election.defer_until_ms = 0;
    raft_election_restart_timer(r);
}

void raft_election_leader_is_alive(struct raft *r, uint32_t id)
{
    r->election.doubt_until_ms = 0;
    raft_election_heard_leader(r, id);
}

static void doubt_leader(struct raft *r)
{
    r->election.trust_until_ms = 0;
    r->election.doubt_until_ms = r->now_ms + r->options.heartbeat_ms;
}

/* A voter whose removal has not committed must still stand: it may hold the only copy. */
static bool may_stand(const struct raft *r)
{
    uint64_t changed_at = raft_log_config_index(&r->log);
    return raft_config_is_voter(raft_config(r), r->options.id) ||
           (changed_at > r->commit &&
            raft_config_is_voter(raft_log_config_at(&r->log, changed_at - 1), r->options.id));
}

/* The gaps double, as each is as long as the candidacy has lasted. */
static void ask_for_votes(struct raft *r)
{
    uint64_t age_ms = r->now_ms - r->election.stood_ms;
    uint64_t gap_ms = MAX(age_ms, r->options.stagger_ms / 4 + 1);
    r->election.requests_due = true;
    r->election.retry_ms =
        age_ms < staggers_ms(r, RETRY_STAGGERS) ? r->now_ms + gap_ms : RAFT_NEVER;
}

static void begin_round(struct raft *r, enum raft_role role)
{
    r->role = role;
    r->election.stood_ms = r->now_ms;
    ARRAY_CLEAR(r->election.supporters);
    raft_election_restart_timer(r);
    ask_for_votes(r);
}

static void stand(struct raft *r, bool invited)
{
    raft_become_follower(r, r->term);
    if (!may_stand(r)) {
        raft_election_restart_timer(r);
        return;
    }
    r->election.invited = invited;
    begin_round(r, RAFT_PRE_CANDIDATE);
    raft_election_count(r);
}

static void start_term(struct raft *r)
{
    raft_become_follower(r, r->term + 1);
    r->voted_for = r->options.id;
    begin_round(r, RAFT_CANDIDATE);
    /* Our sync and the voters' come one after the other, and both may be slow. */
    r->election.deadline_ms += r->options.election_ms;
}

static bool supports_us(const struct raft *r, uint32_t id)
{
    for (size_t i = 0; i < arrlenu(r->election.supporters); i++)
        if (r->election.supporters[i] == id)
            return true;
    return id == r->options.id;
}

void raft_election_count(struct raft *r)
{
    const struct raft_config *config = raft_config(r);
    uint32_t votes = 0;
    for (uint32_t i = 0; i < config->count; i++)
        votes += config->members[i].voter && supports_us(r, config->members[i].id);
    if (votes < raft_config_majority(config))
        return;

    if (r->role == RAFT_PRE_CANDIDATE) {
        start_term(r);
    } else if (raft_disk_has_vote(r)) {
        r->election.requests_due = false;
        raft_leader_start(r);
    }
}

static void add_supporter(struct raft *r, uint32_t id)
{
    if (!supports_us(r, id))
        arrput(r->election.supporters, id);
    raft_election_count(r);
}

void raft_election_tick(struct raft *r)
{
    if (r->now_ms >= r->election.deadline_ms)
        stand(r, false);
    else if (r->now_ms >= r->election.retry_ms)
        ask_for_votes(r);
}

void raft_campaign(struct raft *r, uint64_t now_ms)
{
    r->now_ms = MAX(r->now_ms, now_ms);
    if (r->role != RAFT_LEADER && may_stand(r))
        stand(r, false);
}

void raft_peer_lost(struct raft *r, uint32_t id, uint64_t now_ms)
{
    r->now_ms = MAX(r->now_ms, now_ms);
    if (r->role == RAFT_LEADER || id == RAFT_NOBODY || id != r->term_leader)
        return;
    bool is_news = r->now_ms >= r->election.doubt_until_ms;
    doubt_leader(r);
    if (!is_news)
        return;
    uint64_t turn_ms = r->now_ms + staggers_ms(r, rank_of(r, r->options.id));
    r->election.deadline_ms = MAX(turn_ms, r->election.defer_until_ms);
    raft_election_tick(r);
}

void raft_election_peer_connected(struct raft *r, uint32_t id)
{
    if (id == r->term_leader)
        r->election.doubt_until_ms = 0;
    if (r->role != RAFT_FOLLOWER)
        r->election.requests_due = true;
}

void raft_election_on_timeout_now(struct raft *r, const struct raft_message *m)
{
    r->term_leader = m->from;
    if (m->index != r->log.last || !raft_log_has(&r->log, m->index, m->log_term) || !may_stand(r))
        return;
    doubt_leader(r); /* Its heartbeats go on, and must not call us back. */
    stand(r, true);
}

/* Positive if our log is newer than the candidate's, negative if older. */
static int compare_logs(const struct raft *r, const struct raft_message *m)
{
    uint64_t last_term = raft_last_term(r);
    if (last_term != m->log_term)
        return last_term > m->log_term ? 1 : -1;
    return (r->log.last > m->index) - (r->log.last < m->index);
}

static bool has_just_stood(const struct raft *r)
{
    return r->role == RAFT_PRE_CANDIDATE &&
           r->now_ms - r->election.stood_ms < staggers_ms(r, CONTEST_STAGGERS);
}

/* Two who stand together and grant each other's pre-vote would split the real one, so one gives
 * way. The other insists only briefly, since it may be unable to reach a majority. */
static bool outranks(const struct raft *r, const struct raft_message *m)
{
    if (!has_just_stood(r) || m->term != r->term + 1 || compare_logs(r, m) != 0 || m->flag)
        return false;
    return r->election.invited || rank_of(r, r->options.id) < rank_of(r, m->from);
}

static void defer(struct raft *r)
{
    r->election.defer_until_ms = r->now_ms + staggers_ms(r, CONTEST_STAGGERS);
    r->election.deadline_ms = MAX(r->election.deadline_ms, r->election.defer_until_ms);
}

/* Whether the leader, or our having heard it lately, bars this candidate. */
static bool leader_objects(const struct raft *r, const struct raft_message *m)
{
    if (r->role == RAFT_LEADER)
        return !m->flag || m->from != r->leading.transfer_to;
    bool leader_has_resigned = m->from == r->term_leader && m->term > r->term;
    return raft_election_trusts_leader(r) && !m->flag && !leader_has_resigned;
}

void raft_election_on_pre_vote(struct raft *r, const struct raft_message *m)
{
    bool is_vacant = !leader_objects(r, m);
    bool we_are_better = compare_logs(r, m) > 0 || outranks(r, m);
    bool granted = is_vacant && m->term > r->term && !we_are_better;
    raft_send(r, (struct raft_message){.type = RAFT_PRE_VOTE_REPLY,
                                       .to = m->from,
                                       .term = granted ? m->term : r->term,
                                       .hint = raft_leader(r),
                                       .flag = granted});
    if (granted) {
        if (r->role == RAFT_PRE_CANDIDATE)
            raft_become_follower(r, r->term);
        defer(r);
    } else if (we_are_better && !raft_election_trusts_leader(r)) {
        /* The candidate has no leader either, so it would grant our pre-vote now. */
        if (r->role != RAFT_FOLLOWER)
            r->election.requests_due = true;
        else if (r->now_ms >= r->election.defer_until_ms)
            stand(r, false);
    }
}

void raft_election_on_pre_vote_reply(struct raft *r, const struct raft_message *m)
{
    if (r->role != RAFT_PRE_CANDIDATE)
        return;
    if (m->flag) {
        /* Past the deadline we were frozen, and the grant says nothing about the present. */
        if (m->term == r->term + 1 && r->now_ms < r->election.deadline_ms)
            add_supporter(r, m->from);
    } else if (m->hint == m->from) {
        raft_election_leader_is_alive(r, m->from); /* The denial is from the leader itself. */
    }
}

void raft_election_on_vote(struct raft *r, const struct raft_message *m)
{
    bool is_free = r->voted_for == RAFT_NOBODY && r->term_leader == RAFT_NOBODY;
    if ((is_free || r->voted_for == m->from) && compare_logs(r, m) <= 0) {
        if (is_free) {
            raft_become_follower(r, r->term);
            r->voted_for = m->from;
            r->disk.vote_changed = true;
            raft_election_restart_timer(r);
            defer(r);
        }
        r->election.grant_due = true;
        return;
    }

    raft_send(r, (struct raft_message){.type = RAFT_VOTE_REPLY, .to = m->from});
    if (r->role == RAFT_CANDIDATE) {
        /* The vote may be split. Unless one of us wins soon, try again in order of rank. */
        uint32_t turn = CONTEST_STAGGERS + rank_of(r, r->options.id);
        r->election.deadline_ms = MIN(r->election.deadline_ms, r->now_ms + staggers_ms(r, turn));
    } else if (is_free && r->role == RAFT_FOLLOWER) {
        stand(r, false); /* Our log is the newer, and the candidate may need our vote. */
    }
}

void raft_election_on_vote_reply(struct raft *r, const struct raft_message *m)
{
    if (r->role == RAFT_CANDIDATE && m->flag)
        add_supporter(r, m->from);
}

/* A real request waits for the disk as a grant does. Otherwise a candidate could crash, lose both
 * its term and the entries it boasted of, stand in that term again and count the old grants. */
static bool requests_can_leave(const struct raft *r)
{
    return r->election.requests_due && (r->role == RAFT_PRE_CANDIDATE || raft_disk_has_vote(r));
}

static bool grant_can_leave(const struct raft *r)
{
    return r->election.grant_due && raft_disk_has_vote(r);
}

bool raft_election_flush_is_due(const struct raft *r)
{
    return requests_can_leave(r) || grant_can_leave(r);
}

static void send_requests(struct raft *r)
{
    bool is_pre_vote = r->role == RAFT_PRE_CANDIDATE;
    const struct raft_config *config = raft_config(r);
    for (uint32_t i = 0; i < config->count; i++) {
        if (!config->members[i].voter || supports_us(r, config->members[i].id))
            continue;
        raft_send(r, (struct raft_message){.type = is_pre_vote ? RAFT_PRE_VOTE : RAFT_VOTE,
                                           .to = config->members[i].id,
                                           .term = is_pre_vote ? r->term + 1 : r->term,
                                           .index = r->log.last,
                                           .log_term = raft_last_term(r),
                                           .flag = r->election.invited});
    }
}

void raft_election_flush(struct raft *r)
{
    if (grant_can_leave(r)) {
        raft_send(r,
                  (struct raft_message){.type = RAFT_VOTE_REPLY, .to = r->voted_for, .flag = true});
        r->election.grant_due = false;
    }
    if (requests_can_leave(r)) {
        send_requests(r);
        r->election.requests_due = false;
    }
}
