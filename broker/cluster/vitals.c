#include "broker/cluster/vitals.h"

#include "broker/cluster/cluster_internal.h"

struct replica_lag *vitals_lags(const struct cluster *c)
{
    struct replica_lag *lags = nullptr;
    GROUP_FOREACH (g, c) {
        if (!group_is_confirmed(c, g))
            continue;
        const struct raft *raft = replica_raft(g->replica);
        MEMBER_FOREACH (node, c) {
            const struct seat *seat = roster_seat(cluster_roster(c), g->id, node);
            struct raft_progress progress;
            if (seat && node != c->ctx->node && raft_progress(raft, seat->id, &progress))
                arrput(lags, ((struct replica_lag){g->id, member_name(c, node),
                                                   raft_last_index(raft) - progress.match,
                                                   progress.lag_bytes}));
        }
    }
    return lags;
}

bool vitals_count_queue(const struct cluster *c, const struct queue_info *queue,
                        struct queue_counts *out)
{
    if (queue->shard >= arrlenu(c->groups) || !group_is_confirmed(c, c->groups[queue->shard]))
        return false;
    *out = shard_count(c->groups[queue->shard]->shard, queue->settings.id);
    return true;
}
