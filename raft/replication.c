/* raft/replication.c: a leader's flow of entries to one peer.
 *
 * Nothing is sent again on a timer, because a slow link or disk looks just like a loss. When in
 * doubt we send an empty append: it queues behind the others, and is refused only if one of them
 * went missing. */
#include "raft/core.h"

/* The host may have to read each back from its disk. The peer's ack brings the next. */
enum { MAX_ENTRIES_PER_FLUSH = 128 };

static void open_window_at(const struct raft *r, struct raft_peer *peer, uint64_t index)
{
    peer->window_start = raft_log_bytes_through(&r->log, MAX(index, r->log.base.index));
}

void raft_replication_probe(struct raft *r, struct raft_peer *peer, uint64_t index)
{
    peer->flow = RAFT_FLOW_PROBE;
    peer->probe = index;
    peer->next = index + 1;
    peer->commit_sent = 0;
    peer->send_due = true;
    open_window_at(r, peer, index);
}

void raft_replication_on_ack(struct raft *r, struct raft_peer *peer, const struct raft_message *m)
{
    if (m->index >= r->log.base.index && !raft_log_has(&r->log, m->index, m->log_term))
        return;

    if (m->index > peer->match) {
        peer->match = m->index;
        peer->next = MAX(peer->next, m->index + 1);
        if (peer->flow != RAFT_FLOW_PROBE || m->index >= peer->probe)
            open_window_at(r, peer, m->index);
        /* The snapshot that it installed may be behind our base already. */
        peer->send_due |= peer->flow == RAFT_FLOW_SNAPSHOT;
    }
    if ((peer->flow == RAFT_FLOW_PROBE && m->index >= peer->probe) ||
        (peer->flow == RAFT_FLOW_SNAPSHOT && m->index >= r->log.base.index))
        peer->flow = RAFT_FLOW_REPLICATE;
}

void raft_replication_on_refusal(struct raft *r, struct raft_peer *peer,
                                 const struct raft_message *m)
{
    /* One loss has every append behind it refused, and only the first refusal is news. */
    bool is_news = (peer->flow == RAFT_FLOW_PROBE && m->index == peer->probe) ||
                   (peer->flow == RAFT_FLOW_REPLICATE && m->index < peer->next);
    if (!is_news || m->index <= peer->match)
        return;

    uint64_t index = raft_log_possible_match(&r->log, MIN(m->hint, m->index - 1), m->log_term);
    raft_replication_probe(r, peer, MAX(index, peer->match));
}

static void send_append(struct raft *r, struct raft_peer *peer, uint64_t after, uint32_t count)
{
    raft_send(r, (struct raft_message){.type = RAFT_APPEND,
                                       .to = peer->id,
                                       .index = after,
                                       .log_term = raft_log_term(&r->log, after),
                                       .commit = r->commit,
                                       .entry_count = count});
    peer->commit_sent = MIN(r->commit, after + count);
    peer->send_due = false;
}

static uint64_t window_room(const struct raft *r, const struct raft_peer *peer)
{
    uint64_t sent = raft_log_bytes_through(&r->log, peer->next - 1);
    uint64_t limit = peer->window_start + r->options.max_inflight_bytes;
    return limit > sent ? limit - sent : 0;
}

static uint64_t last_for_this_flush(const struct raft *r, const struct raft_peer *peer)
{
    return MIN(r->log.last, peer->next - 1 + MAX_ENTRIES_PER_FLUSH);
}

/* Sends at least one entry if there is any up to `last`, however large. */
static void send_entries(struct raft *r, struct raft_peer *peer, uint64_t last)
{
    uint64_t after = peer->next - 1;
    uint64_t limit = raft_log_bytes_through(&r->log, after) +
                     MIN(window_room(r, peer), r->options.max_append_bytes);
    uint64_t end = MIN(after + 1, last);
    while (end < last && raft_log_bytes_through(&r->log, end + 1) <= limit)
        end++;
    send_append(r, peer, after, (uint32_t)(end - after));
    peer->next = end + 1;
}

static void flush_probe(struct raft *r, struct raft_peer *peer)
{
    if (!peer->send_due)
        return;
    if (peer->next == peer->probe + 1)
        send_entries(r, peer, last_for_this_flush(r, peer));
    else
        send_append(r, peer, peer->probe, 0);
}

static void flush_replicate(struct raft *r, struct raft_peer *peer)
{
    uint64_t last = last_for_this_flush(r, peer);
    while (peer->next <= last && window_room(r, peer) > 0)
        send_entries(r, peer, last);
    if (peer->send_due || MIN(r->commit, peer->next - 1) > peer->commit_sent)
        send_append(r, peer, peer->next - 1, 0);
}

static void flush_snapshot(struct raft *r, struct raft_peer *peer)
{
    if (!peer->send_due)
        return;
    raft_send(r, (struct raft_message){.type = RAFT_SNAPSHOT,
                                       .to = peer->id,
                                       .index = r->log.base.index,
                                       .log_term = r->log.base.term,
                                       .commit = r->commit});
    peer->send_due = false;
}

void raft_replication_flush(struct raft *r, struct raft_peer *peer)
{
    uint64_t resume_after = peer->flow == RAFT_FLOW_PROBE ? peer->probe : peer->next - 1;
    if (peer->flow != RAFT_FLOW_SNAPSHOT && resume_after < r->log.base.index) {
        peer->flow = RAFT_FLOW_SNAPSHOT;
        peer->next = peer->match + 1;
        peer->send_due = true;
    }
    switch (peer->flow) {
    case RAFT_FLOW_PROBE:
        flush_probe(r, peer);
        break;
    case RAFT_FLOW_REPLICATE:
        flush_replicate(r, peer);
        break;
    case RAFT_FLOW_SNAPSHOT:
        flush_snapshot(r, peer);
        break;
    }
}
