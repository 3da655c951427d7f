#include "broker/cluster/steward.h"

#include "broker/cluster/courier.h"

enum { LETTER_BITS = 48 };

struct steward {
    struct gate gate;
    struct cluster *cluster;
    struct group *group;
    struct courier *courier;

    uint64_t term;     /* The last in which we led. */
    uint64_t proposed; /* The shard's log has every queue of the catalog up to this version. */
    uint64_t *doubts;  /* Queues that one of the two may have and the other not. */
    bool doubts_all;
    uint64_t forget_mark; /* In the link to the catalog. */
    uint64_t tick_index;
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
        s->tick_index = 0;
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
    struct queue_info **created = NULL;
    Pb__QueueSettings **settings = NULL;
    catalog_queues_since(catalog, s->group->id, s->proposed, &created);
    ARRAY_FOREACH (queue, created)
        arrput(settings, &(*queue)->settings);
    s->proposed = MAX(s->proposed, catalog_version(catalog));

    Pb__Reconcile command = PB__RECONCILE__INIT;
    command.newest_queue = s->proposed;
    command.first_letter = (uint64_t)s->group->recoveries << LETTER_BITS;
    PB_SET_ARRAY(command, create, settings);
    PB_SET_ARRAY(command, drop, drop);
    if (settings || drop || must_skip_letters(s))
        replica_propose_command(s->group->replica, &command.base);
    arrfree(settings);
    arrfree(created);
}

/* A queue is made in its shard when a batch first names it, or else at the next tick. */
static bool admit(struct gate *gate, uint64_t newest_queue)
{
    struct steward *s = CONTAINER_OF(gate, struct steward, gate);
    take_office(s);
    if (newest_queue > s->proposed && newest_queue <= catalog_version(s->cluster->catalog))
        reconcile(s, NULL);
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
    struct queue_info **queues = NULL;
    catalog_queues_since(s->cluster->catalog, s->group->id, 0, &queues);
    ARRAY_FOREACH (queue, queues)
        arrput(s->doubts, (*queue)->settings.id);
    arrfree(queues);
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

void steward_tick(struct steward *s)
{
    const struct catalog *catalog = s->cluster->catalog;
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

    /* A doubt stays until both agree, so a command that is lost on its way is sent again. */
    uint64_t *drop = NULL, *doubts = s->doubts;
    s->doubts = NULL;
    bool catalog_answers =
        link_has_applied(s->cluster->groups[CATALOG_GROUP]->link, s->forget_mark);
    ARRAY_FOREACH (id, doubts) {
        bool in_catalog = catalog_queue_by_id(catalog, *id), in_shard = shard_has_queue(shard, *id);
        bool unheard_of = *id > catalog_version(catalog);
        if (unheard_of) {
            arrput(s->doubts, *id);
        } else if (!in_catalog && (in_shard || *id > shard_newest_queue(shard))) {
            arrput(drop, *id);
        } else if (in_catalog && !in_shard && *id <= shard_newest_queue(shard)) {
            if (catalog_answers)
                forget_in_catalog(s, *id);
            arrput(s->doubts, *id);
        }
    }
    if (catalog_answers)
        s->forget_mark = link_mark(s->cluster->groups[CATALOG_GROUP]->link);
    reconcile(s, drop);
    arrfree(drop);
    arrfree(doubts);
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

void steward_poll(struct steward *s)
{
    if (!take_office(s))
        return;
    if (steward_deadline_ms(s) == 0)
        s->tick_index = replica_propose_command(s->group->replica, NULL);
    if (!must_skip_letters(s))
        courier_poll(s->courier);
}
