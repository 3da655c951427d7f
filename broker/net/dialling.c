/* Finding out who is at an address, and staying connected to them. A name is looked up again for
 * each try, since the node may have moved. */
#include "broker/net/peers_internal.h"

enum { RETRY_STEP_MS = 100, MAX_RETRY_MS = 500, FORGET_MS = 1000 };

static bool is_reached(const struct target *t, enum peer_lane lane)
{
    return t->sighting.uid == t->peers->uid || peers_find(t->peers, t->sighting.uid, lane);
}

void target_report(struct peer_connection *c, uint64_t uid, const char *problem)
{
    struct target *t = c->target;
    if (!t)
        return;
    c->target = nullptr;
    t->dialled[c->lane] = nullptr;
    t->sighting.uid = uid;
    t->sighting.problem = problem;
    if (c->lane == PEER_CONTROL)
        t->failures = uid ? 0 : t->failures + 1;
}

static void run_lookup(struct job *job)
{
    struct target *t = CONTAINER_OF(job, struct target, lookup);
    t->lookup_problem = address_resolve(&t->address, false, t->choice, &t->looked_up, &t->choices);
}

static void end_lookup(struct job *job)
{
    struct target *t = CONTAINER_OF(job, struct target, lookup);
    t->resolving = false;
    if (t->peers->hung_up)
        return;
    if (t->lookup_problem) {
        t->sighting.problem = t->lookup_problem;
        t->failures++;
        peers_complain(t->peers, t->address.host, t->lookup_problem);
        return;
    }
    if (!socket_address_equal(&t->resolved, &t->looked_up))
        t->sighting.uid = 0;
    t->resolved = t->looked_up;
    t->sighting.ambiguous = t->choices > 1;
    for (enum peer_lane lane = 0; lane < PEER_LANES; lane++)
        if (!is_reached(t, lane) && !t->dialled[lane])
            peers_dial(t, lane);
}

static void try_again(struct target *t, uint64_t now_ms)
{
    bool reached = is_reached(t, PEER_CONTROL) && is_reached(t, PEER_BULK);
    uint64_t pause_ms = MIN((t->failures + 1) * RETRY_STEP_MS, MAX_RETRY_MS);
    t->next_try_ms = now_ms + (reached ? MAX_RETRY_MS : pause_ms);
    t->choice += t->resolved.len && (!t->sighting.uid || t->sighting.uid == t->peers->uid);
    t->lookup = (struct job){.run = run_lookup, .done = end_lookup};
    /* A name server that is slow must not hold up addresses that need none. */
    t->lookup_problem = address_resolve(&t->address, true, 0, &t->looked_up, &t->choices);
    t->resolving = t->lookup_problem != nullptr;
    if (t->resolving)
        worker_submit(t->peers->resolver, &t->lookup);
    else
        end_lookup(&t->lookup);
}

static bool is_busy(const struct target *t)
{
    return t->resolving || t->dialled[PEER_CONTROL] || t->dialled[PEER_BULK];
}

struct peer_sighting peers_seek(struct peers *peers, const struct address *address)
{
    if (!peers->listener)
        return (struct peer_sighting){.problem = "this node has no secret, so it takes no peers"};
    struct target *t;
    LIST_FOREACH (t, &peers->targets, entry)
        if (t->address.port == address->port && strcmp(t->address.host, address->host) == 0)
            break;
    if (!t) {
        t = NEW(struct target);
        t->address = *address;
        t->peers = peers;
        LIST_INSERT_HEAD(&peers->targets, t, entry);
    }
    t->sought_ms = *peers->loop->now_ms;
    if (!is_busy(t) && t->sought_ms >= t->next_try_ms)
        try_again(t, t->sought_ms);
    return t->sighting;
}

static void target_free(struct target *t)
{
    LIST_REMOVE(t, entry);
    free(t);
}

void targets_tick(struct peers *peers)
{
    for (struct target *t = LIST_FIRST(&peers->targets), *next; t; t = next) {
        next = LIST_NEXT(t, entry);
        if (!is_busy(t) && *peers->loop->now_ms > t->sought_ms + FORGET_MS)
            target_free(t);
    }
}

void targets_free(struct peers *peers)
{
    while (!LIST_EMPTY(&peers->targets))
        target_free(LIST_FIRST(&peers->targets));
}
