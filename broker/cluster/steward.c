#include "broker/cluster/steward.h"

#include "broker/catalog/policy.h"
#include "broker/cluster/courier.h"
#include "broker/cluster/rollout.h"
#include "proto/clock.h"

enum { LETTER_BITS = 48, DOUBTS_PER_REVIEW = 4096 };
/* One entry makes, amends or drops at most this many queues, and takes at most this long to put
 * together: matching policies can be slow. */
enum { STEP_QUEUES = 48, STEP_US = 250 };

struct steward {
    struct gate gate;
    struct cluster *cluster;
    struct group *group;
    struct courier *courier;

    uint64_t term;     /* The last in which we led. */
    uint64_t proposed; /* The shard's log has every queue of the catalog up to this version. */
    uint64_t *doubts;  /* Queues that one of the two may have and the other not. */
    bool doubts_all;
    bool is_dropping;     /* The last review ended at a full entry. */
    uint64_t forget_mark; /* In the link to the catalog. */
    uint64_t tick_index, reconcile_index;

    /* Queues from this id on have yet to be compared with the policies of `sweep_version`. */
    uint64_t unswept, sweep_version;
};

/* Returns whether we are the shard's leader, and ready to act as one. */
static bool take_office(struct steward *s)
{
    const struct group *g = s->group;
    if (!replica_is_serving(g->replica))
        return false;
    uint64_t term = raft_term(replica_raft(g->replica));
    if (s->term != term) {
        s->term = term;
        s->proposed = shard_newest_queue(g->shard);
        s->doubts_all = true;
        s->tick_index = s->reconcile_index = s->sweep_version = 0;
        courier_restart(s->courier);
    }
    return true;
}

/* A recovered shard may have forgotten letters that their targets have counted. */
static bool must_skip_letters(const struct steward *s)
{
    return shard_first_letter(s->group->shard) < (uint64_t)s->group->recoveries << LETTER_BITS;
}

static void reconcile(struct steward *s, uint64_t *drop)
{
    const struct catalog *catalog = s->cluster->catalog;
    struct queue_info **created = nullptr;
    Pb__QueueSettings **settings = nullptr;
    catalog_queues_since(catalog, s->group->id, s->proposed, &created);
    uint64_t until_us = monotonic_us() + STEP_US;
    ARRAY_FOREACH (queue, created) {
        arrput(settings, &queue_follow_policies(*queue)->settings);
        s->proposed = (*queue)->settings.id;
        if (arrlenu(settings) == STEP_QUEUES || monotonic_us() > until_us)
            break;
    }
    if (arrlenu(settings) == arrlenu(created))
        s->proposed = MAX(s->proposed, catalog_version(catalog));
    else
        context_stay_awake(s->cluster->ctx);

    Pb__Reconcile command = PB__RECONCILE__INIT;
    command.newest_queue = s->proposed;
    command.first_letter = (uint64_t)s->group->recoveries << LETTER_BITS;
    PB_SET_ARRAY(command, create, settings);
    PB_SET_ARRAY(command, drop, drop);
    if (settings || drop || must_skip_letters(s))
        s->reconcile_index = replica_propose_command(s->group->replica, &command.base);
    arrfree(settings);
    arrfree(created);
}

/* A queue is made in its shard when a batch first names it, or else at the next tick. */
static bool admit(struct gate *gate, uint64_t newest_queue)
{
    struct steward *s = CONTAINER_OF(gate, struct steward, gate);
    take_office(s);
    if (newest_queue > s->proposed && newest_queue <= catalog_version(s->cluster->catalog))
        reconcile(s, nullptr);
    return newest_queue <= s->proposed;
}

struct steward *steward_new(struct cluster *c, struct group *g)
{
    struct steward *s = NEW(struct steward);
    *s = (struct steward){.gate = {admit}, .cluster = c, .group = g, .courier = courier_new(c, g)};
    replica_set_gate(g->replica, &s->gate);
    return s;
}

void steward_free(struct steward *s)
{
    courier_free(s->courier);
    arrfree(s->doubts);
    free(s);
}

void steward_review(struct steward *s, uint64_t queue)
{
    arrput(s->doubts, queue);
}

void steward_review_all(struct steward *s)
{
    s->doubts_all = true;
}

static void doubt_everything(struct steward *s)
{
    const struct catalog *catalog = s->cluster->catalog;
    for (const struct queue_info *q = nullptr; (q = catalog_next_queue(catalog, q));)
        if (q->shard == s->group->id)
            arrput(s->doubts, q->settings.id);
    shard_list_queues(s->group->shard, &s->doubts);
    s->doubts_all = false;
}

static void forget_in_catalog(const struct steward *s, uint64_t queue)
{
    Pb__Command command = PB__COMMAND__INIT;
    command.action_case = PB__COMMAND__ACTION_FORGET_QUEUE;
    command.forget_queue = queue;
    link_send_command(s->cluster->groups[CATALOG_GROUP]->link, &command.base);
}

/* A doubt stays until both agree, so a command that is lost on its way is sent again. */
static void review_doubts(struct steward *s)
{
    const struct catalog *catalog = s->cluster->catalog;
    const struct shard *shard = s->group->shard;
    const struct link *to_catalog = s->cluster->groups[CATALOG_GROUP]->link;
    bool catalog_answers = link_has_applied(to_catalog, s->forget_mark);
    uint64_t *drop = nullptr, *staying = nullptr;
    for (size_t i = 0;
         i < DOUBTS_PER_REVIEW && arrlenu(s->doubts) > 0 && arrlenu(drop) < STEP_QUEUES; i++) {
        uint64_t id = arrpop(s->doubts);
        bool in_catalog = catalog_queue_by_id(catalog, id), in_shard = shard_has_queue(shard, id);
        bool unheard_of = id > catalog_version(catalog);
        if (unheard_of) {
            arrput(staying, id);
        } else if (!in_catalog && (in_shard || id > shard_newest_queue(shard))) {
            arrput(drop, id);
        } else if (in_catalog && !in_shard && id <= shard_newest_queue(shard)) {
            if (catalog_answers)
                forget_in_catalog(s, id);
            arrput(staying, id);
        }
    }
    if (arrlenu(s->doubts) == 0)
        arrfree(s->doubts);
    ARRAY_FOREACH (id, staying)
        arrput(s->doubts, *id);
    if (catalog_answers)
        s->forget_mark = link_mark(to_catalog);
    s->is_dropping = arrlenu(drop) == STEP_QUEUES;
    reconcile(s, drop);
    arrfree(drop);
    arrfree(staying);
}

void steward_tick(struct steward *s)
{
    struct shard *shard = s->group->shard;
    shard_retry_reads(shard);
    shard_take_deleted(shard, &s->doubts);
    if (!take_office(s)) {
        /* Whoever leads next looks at everything. */
        s->doubts_all = true;
        arrfree(s->doubts);
        return;
    }
    if (s->doubts_all)
        doubt_everything(s);
    review_doubts(s);
}

uint64_t steward_deadline_ms(const struct steward *s)
{
    const struct context *ctx = s->cluster->ctx;
    const struct group *g = s->group;
    uint64_t due_ms = shard_deadline_ms(g->shard);
    if (due_ms == 0 || !replica_is_serving(g->replica) ||
        replica_applied(g->replica) < s->tick_index)
        return UINT64_MAX;
    uint64_t clock_ms = replica_clock_ms(g->replica);
    return due_ms <= clock_ms ? 0 : ctx->now_ms + (due_ms - clock_ms);
}

static void sweep_step(struct steward *s)
{
    Pb__QueueSettings **amended = nullptr;
    uint64_t until_us = monotonic_us() + STEP_US;
    const struct catalog *catalog = s->cluster->catalog;
    struct queue_info *queue = catalog_queue_from(catalog, s->unswept);
    /* Those that are newer than the policies were made under them. */
    while (queue && queue->settings.id <= s->sweep_version && arrlenu(amended) < STEP_QUEUES) {
        if (queue->shard == s->group->id &&
            shard_needs_amending(s->group->shard, &queue_follow_policies(queue)->settings))
            arrput(amended, &queue->settings);
        queue = catalog_next_queue(catalog, queue);
        if (monotonic_us() > until_us)
            break;
    }
    s->unswept = queue ? queue->settings.id : UINT64_MAX;
    Pb__Reconcile command = PB__RECONCILE__INIT;
    PB_SET_ARRAY(command, amend, amended);
    if (s->unswept > s->sweep_version) {
        command.policy_version = s->sweep_version;
        s->sweep_version = 0;
    }
    if (amended || command.policy_version)
        s->reconcile_index = replica_propose_command(s->group->replica, &command.base);
    context_stay_awake(s->cluster->ctx);
    arrfree(amended);
}

/* Each step compares with the shard's state, and so waits until that has all our commands. A sweep
 * goes on through a further change, or a run of changes would keep it from ever ending. */
static void follow_policies(struct steward *s)
{
    const struct catalog *catalog = s->cluster->catalog;
    struct group *g = s->group;
    uint64_t version = catalog_policy_version(catalog);
    if (shard_policy_version(g->shard) > g->policy_version && !shard_is_adjusting(g->shard)) {
        g->policy_version = shard_policy_version(g->shard);
        status_owe_all(s->cluster);
    }
    /* With a catalog older than the shard's newest queue, we would pass that queue over. */
    if (shard_policy_version(g->shard) >= version ||
        catalog_version(catalog) < shard_newest_queue(g->shard))
        return;
    if (s->proposed < version) {
        reconcile(s, nullptr);
        context_stay_awake(s->cluster->ctx);
    }
    if (s->proposed < version || replica_applied(g->replica) < s->reconcile_index ||
        cluster_needs_checkpoint(s->cluster))
        return;
    if (s->sweep_version == 0) {
        s->unswept = 0;
        s->sweep_version = version;
    }
    sweep_step(s);
}

void steward_poll(struct steward *s)
{
    if (!take_office(s))
        return;
    if (s->proposed + STEP_QUEUES <= catalog_version(s->cluster->catalog))
        reconcile(s, nullptr);
    if (s->is_dropping && replica_applied(s->group->replica) >= s->reconcile_index)
        review_doubts(s);
    follow_policies(s);
    if (steward_deadline_ms(s) == 0)
        s->tick_index = replica_propose_command(s->group->replica, nullptr);
    if (!must_skip_letters(s))
        courier_poll(s->courier);
}
