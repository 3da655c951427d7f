/* Each task is a fiber's. Like tercetctl's user, it repeats a step until the cluster has taken it.
 */
#include "cluster-tests/simulator/operator.h"

#include "cluster-tests/simulator/census.h"
#include "cluster-tests/simulator/deployment.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/admin.h"

enum { STEP_TIMEOUT_US = 5 * SECOND, POLL_US = 100 * MS };

static uint64_t end_us, slowest_pace_us;
static uint32_t most_hosts; /* In a small cluster, more faults matter. */
static uint32_t in_hand;    /* The hosts that some task is about. */
static uint32_t retired;    /* Their disks say that they were removed. */
static struct fiber **operators;

static enum step_result ask_at(struct host *asked, enum step_kind kind, const struct host *subject,
                               uint64_t timeout_us)
{
    static const char *const VERBS[] = {"add", "remove", "drain", "resume", "rebalance", "recover"};
    static const char *const RESULTS[] = {"recorded", "waiting", "refused", "no such member"};
    struct step step = {.kind = kind, .address.port = PEER_PORT};
    snprintf(step.address.host, sizeof step.address.host, "%s", subject->name);
    snprintf(step.name, sizeof step.name, "%s", subject->name);
    trace("OPERATOR asks %s to %s %s", asked->name, VERBS[kind], subject->name);
    enum step_result result = admin_ask(asked, &step, timeout_us);
    trace("OPERATOR %s %s: %s. %s", VERBS[kind], subject->name, RESULTS[result], step.text);
    return result;
}

static enum step_result ask(enum step_kind kind, const struct host *subject)
{
    enum step_result result =
        ask_at(hosts_pick(census.admitted & ~census.strays), kind, subject, STEP_TIMEOUT_US);
    if (result != STEP_RECORDED)
        fiber_sleep(random_scale(POLL_US, SECOND));
    return result;
}

/* A drain can take effect after the request to resume, and then be in the way. */
static void resume_idle_members(void)
{
    FOR_EACH_HOST (host, census.members)
        if (host->may_close_clients && census.members & ~in_hand & host_bit(host)) {
            in_hand |= host_bit(host);
            ask(STEP_RESUME, host);
            in_hand &= ~host_bit(host);
        }
}

/* False if there is no such member. */
static bool insist(enum step_kind kind, const struct host *subject)
{
    enum step_result result;
    while ((result = ask(kind, subject)) == STEP_WAITING || result == STEP_REFUSED)
        if (result == STEP_REFUSED)
            resume_idle_members();
    return result == STEP_RECORDED;
}

static void linger(void)
{
    fiber_sleep(random_scale(MS, 3 * SECOND));
}

static void switch_on(struct host *host)
{
    host_start(host);
    census.running |= host_bit(host);
}

/* Once no fault has it in hand. */
static void claim(const struct host *host)
{
    while (census.claimed & host_bit(host))
        fiber_sleep(POLL_US);
    census.claimed |= host_bit(host);
}

static void switch_off(struct host *host)
{
    claim(host);
    host->serves = false;
    excuses_begin(host_bit(host));
    (one_in(2) ? host_stop : one_in(2) ? host_kill : host_cut_power)(host);
    excuses_end();
    census.running &= ~host_bit(host);
    census.claimed &= ~host_bit(host);
}

static void await_admission(const struct host *host)
{
    while (!(census.admitted & host_bit(host)))
        fiber_sleep(POLL_US);
}

static void join(struct host *host)
{
    trace("OPERATOR starts %s, to join", host->name);
    census_wipe(host);
    deployment_set_seeds(host, one_in(2) ? census.admitted : host_bit(hosts_pick(census.admitted)));
    census.members |= host_bit(host);
    host->serves = true;
    switch_on(host);
    await_admission(host);
    tally(TALLY_JOINS);
}

/* An empty node joins the cluster of its seed, even if that is one of its own. */
static bool is_seed_of_an_empty_member(const struct host *seed)
{
    FOR_EACH_HOST (host, census.members & ~host_bit(seed))
        if (host->seeds & host_bit(seed) && !census_lists(host))
            return true;
    return false;
}

static void add(struct host *host)
{
    if (is_seed_of_an_empty_member(host))
        return;
    trace("OPERATOR starts %s, to add it", host->name);
    if (!(retired & host_bit(host)) || one_in(2))
        census_wipe(host);
    deployment_set_seeds(host, 0);
    census.strays |= host_bit(host);
    census.members |= host_bit(host);
    switch_on(host);
    linger();
    for (; !(census.admitted & host_bit(host)); fiber_sleep(SECOND))
        ask(STEP_ADD, host);
    /* It has no seeds, so if it and the others have moved meanwhile, only this leads them to it. */
    insist(STEP_ADD, host);
    tally(TALLY_ADDITIONS);
}

static void finish_removal(const struct host *host)
{
    /* The node that is asked may have yet to hear of a member that has just joined. */
    do {
        insist(STEP_REMOVE, host);
        fiber_sleep(random_scale(POLL_US, SECOND));
    } while (!census_lacks(host));
    trace("OPERATOR has removed %s", host->name);
    retired |= host_bit(host);
}

/* A node that has yet to join may know of no other. */
static bool can_spare_a_member(void)
{
    return hosts_in(census.members) > 1 && census.admitted == census.members;
}

static void remove_alive(struct host *host)
{
    if (!can_spare_a_member() || !census_lists(host) || census_is_harmed(host) ||
        !census_dismiss(host))
        return;
    host->may_close_clients = true;
    while (one_in(4) && insist(STEP_REMOVE, host)) { /* Second thoughts. */
        linger();
        if (insist(STEP_RESUME, host))
            linger();
    }
    finish_removal(host);
    linger();
    switch_off(host);
    tally(TALLY_REMOVALS);
}

static void remove_dead(struct host *host)
{
    if (!can_spare_a_member() || !census_lists(host) || census_is_harmed(host) ||
        !census_allow_loss(host))
        return;
    trace("OPERATOR gives %s up", host->name);
    host->may_close_clients = true;
    census_dismiss(host);
    switch_off(host);
    excuses_begin(host_bit(host));
    linger();
    finish_removal(host);
    excuses_end();
    tally(TALLY_BURIALS);
    if (one_in(2)) {
        trace("OPERATOR starts %s by mistake", host->name);
        switch_on(host);
        linger();
        switch_off(host);
    }
}

static void drain(struct host *host)
{
    host->may_close_clients = true;
    if (ask(STEP_DRAIN, host) == STEP_RECORDED) {
        tally(TALLY_DRAINS);
        linger();
    }
    while (!insist(STEP_RESUME, host))
        continue;
}

static void rebalance(struct host *host)
{
    if (ask(STEP_REBALANCE, host) == STEP_RECORDED)
        tally(TALLY_REBALANCES);
}

static const struct task {
    void (*run)(struct host *host);
    bool on_member;
} TASKS[] = {
    {join, false},       {join, false}, {add, false},      {remove_alive, true},
    {remove_dead, true}, {drain, true}, {rebalance, true}, {remove_alive, true},
};

static void operate(void *)
{
    uint64_t max_gap_us = random_scale(100 * MS, slowest_pace_us);
    for (; now_us() < end_us; fiber_sleep(random_scale(10 * MS, max_gap_us))) {
        const struct task *task = &TASKS[random_below(ARRAY_LEN(TASKS))];
        struct host *host =
            hosts_pick((task->on_member ? census.admitted : ~census.running) & ~in_hand);
        if (!host || !census.admitted ||
            (!task->on_member && hosts_in(census.running) >= most_hosts))
            continue;
        in_hand |= host_bit(host);
        task->run(host);
        in_hand &= ~host_bit(host);
    }
}

void operator_start(uint64_t duration_us, bool dense)
{
    slowest_pace_us = dense ? 500 * MS : 5 * SECOND;
    end_us = now_us() + duration_us;
    most_hosts = one_in(4) ? MAX_HOSTS : 4 + random_below(2);
    for (uint64_t count = !dense && one_in(3) ? 0 : random_scale(1, 2); count > 0; count--)
        arrput(operators, fiber_start(nullptr, operate, nullptr));
}

void operator_finish(void)
{
    ARRAY_FOREACH (each, operators)
        fiber_join(*each);
    /* A request to drain that got no answer may have taken effect since. */
    fiber_sleep(SECOND);
    FOR_EACH_HOST (host, census.members)
        if (host->may_close_clients)
            insist(STEP_RESUME, host);
}

void operator_recover(uint32_t lost)
{
    FOR_EACH_HOST (dead, lost) {
        while (!census_lacks(dead)) {
            struct host *host = hosts_pick(census.members);
            bool crashes = one_in(3);
            if (ask_at(host, STEP_RECOVER, host,
                       crashes ? random_scale(MS, SECOND) : STEP_TIMEOUT_US) == STEP_RECORDED)
                tally(TALLY_RECOVERIES);
            if (crashes) {
                trace("FAULT power loss: %s", host->name);
                host_cut_power(host);
                host_start(host);
            }
            /* Whoever is not heard from is taken for dead. */
            fiber_sleep(3 * SECOND);
            ask(STEP_REMOVE, dead);
        }
    }
}

void operator_reconfigure(struct host *host, bool must_be_told_the_way)
{
    uint32_t others = census.admitted & ~host_bit(host);
    must_be_told_the_way |=
        host->seeds & census.strays & ~host_bit(host) || is_seed_of_an_empty_member(host);
    bool has_yet_to_join = census.members & ~census.admitted & host_bit(host);
    if (others && !has_yet_to_join && (must_be_told_the_way || one_in(2)))
        deployment_set_seeds(host, others);
    /* With no seed but itself, an empty node that is not called in time founds a cluster. */
    if (others && !(host->seeds & ~host_bit(host))) {
        census.strays |= host_bit(host);
        host->serves = false;
    }
}
