/* raft/safety_testkit.c: the properties in figure 3 of the Raft paper, and durability. */
#include "raft/cluster_testkit.h"

static bool same_record(const struct record *a, const struct record *b)
{
    return a->term == b->term && a->kind == b->kind && a->command == b->command &&
           a->voters == b->voters && a->learners == b->learners;
}

static uint64_t term_at(const struct node *n, uint64_t index)
{
    return index == n->disk.base.index ? n->disk.base.term : raft_entry_at(n->raft, index)->term;
}

/* Log matching, by induction: an index and a term fix the entry, and the term before it. */
void safety_check_written(struct cluster *c, const struct node *n, uint64_t index)
{
    struct sighting now = {record_of(raft_entry_at(n->raft, index)), term_at(n, index - 1)};
    while (arrlenu(c->history.written) <= index)
        arrput(c->history.written, nullptr);
    ARRAY_FOREACH (before, c->history.written[index]) {
        if (before->record.term != now.record.term)
            continue;
        bool logs_match =
            same_record(&before->record, &now.record) && before->previous_term == now.previous_term;
        REQUIRE(c, logs_match);
        return;
    }
    arrput(c->history.written[index], now);
}

static void check_leader(struct cluster *c, const struct node *n)
{
    uint64_t term = raft_term(n->raft);
    while (arrlenu(c->history.leaders) <= term)
        arrput(c->history.leaders, RAFT_NOBODY);
    if (c->history.leaders[term] == n->id)
        return;
    bool one_leader_a_term = c->history.leaders[term] == RAFT_NOBODY;
    REQUIRE(c, one_leader_a_term);
    c->history.leaders[term] = n->id;

    for (uint64_t i = raft_base_index(n->raft); i < arrlenu(c->history.committed); i++) {
        const struct committed *committed = &c->history.committed[i];
        bool leader_is_complete =
            committed->in_term > term ||
            (i < raft_last_index(n->raft) && term_at(n, i + 1) == committed->record.term);
        REQUIRE(c, leader_is_complete);
    }
}

static bool disk_holds(const struct disk *disk, uint64_t index, uint64_t term)
{
    if (index <= disk->base.index)
        return true;
    size_t position = index - disk->base.index - 1;
    return position < arrlenu(disk->log) && disk->log[position].term == term;
}

static void check_durable(struct cluster *c, const struct node *leader, uint64_t index)
{
    uint32_t voters = members_of(raft_config(leader->raft), true);
    int copies = 0;
    for (EACH_NODE(n, c))
        copies += (voters & NODE_BIT(n->id)) && disk_holds(&n->disk, index, term_at(leader, index));
    bool commit_is_on_most_disks = 2 * copies > __builtin_popcount(voters);
    REQUIRE(c, commit_is_on_most_disks);
}

static void apply(struct cluster *c, const struct node *n, uint64_t index)
{
    struct committed now = {record_of(raft_entry_at(n->raft, index)), raft_term(n->raft)};
    if (index > arrlenu(c->history.committed)) {
        check_durable(c, n, index);
        arrput(c->history.committed, now);
    }
    bool all_apply_the_same = same_record(&c->history.committed[index - 1].record, &now.record);
    REQUIRE(c, all_apply_the_same);
}

void safety_check_node(struct cluster *c, struct node *n)
{
    if (raft_leader(n->raft) == n->id)
        check_leader(c, n);
    REQUIRE(c, raft_commit_index(n->raft) >= n->applied);
    while (n->applied < raft_commit_index(n->raft))
        apply(c, n, ++n->applied);
}

void safety_forget(struct history *history)
{
    ARRAY_FOREACH (sightings, history->written)
        arrfree(*sightings);
    arrfree(history->written);
    arrfree(history->committed);
    arrfree(history->leaders);
}
