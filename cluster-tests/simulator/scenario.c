#include "cluster-tests/simulator/scenario.h"

#include "cluster-tests/simulator/census.h"
#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/deployment.h"
#include "cluster-tests/simulator/disaster.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/faults.h"
#include "cluster-tests/simulator/inspector.h"
#include "cluster-tests/simulator/operator.h"
#include "cluster-tests/simulator/report.h"

enum { PATIENCE_US = 120 * SECOND };

static const char *awaited;

static void give_up(struct alarm *)
{
    inspector_describe();
    fail("no progress without faults: %s", awaited);
}

static void be_patient(const char *why)
{
    static struct alarm patience = {.ring = give_up};
    awaited = why;
    alarm_set(&patience, why ? now_us() + PATIENCE_US : FOREVER);
}

static void await_rest(const char *(*unrest)(void))
{
    be_patient("");
    while ((awaited = unrest()))
        fiber_sleep(50 * MS);
    be_patient(nullptr);
}

static void start_founders(void *)
{
    for (uint32_t waiting = census.members; waiting; fiber_sleep(random_scale(1, SECOND))) {
        struct host *host = hosts_pick(waiting);
        host_start(host);
        census.running |= host_bit(host);
        waiting &= ~host_bit(host);
    }
}

static void found(void)
{
    static const uint32_t SIZES[] = {1, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 5, 6};
    uint32_t founders = (1U << SIZES[random_below(ARRAY_LEN(SIZES))]) - 1;
    FOR_EACH_HOST (host, founders) {
        deployment_set_seeds(host, founders);
        host->serves = true;
    }
    census_start(founders);
    fiber_start(nullptr, start_founders, nullptr);
    if (one_in(4)) /* The faults may then strike while the cluster is founded. */
        return;
    await_rest(census_unrest);
    if (hosts_in(founders) > 1 && one_in(6)) {
        be_patient("the cluster is not recovered");
        disaster_strike();
        be_patient(nullptr);
    }
}

static void direct(void *)
{
    bool heavy = one_in(16);
    /* Traffic brings syncs and checkpoints, which soon cover up what a crash would have lost. */
    bool restless = !heavy && one_in(4);
    hosts_init();
    deployment_choose(heavy);
    found();

    uint64_t duration_us = random_scale(5 * SECOND, 30 * SECOND);
    workload_start(heavy ? LOAD_HEAVY : restless ? LOAD_TRICKLE : LOAD_LIGHT, duration_us);
    operator_start(duration_us, restless);
    faults_inject(duration_us, restless);

    trace("the faults are over");
    be_patient("the operator cannot finish a task");
    operator_finish();
    await_rest(census_unrest);
    be_patient("a publisher gets no answer");
    workload_stop_publishing();
    be_patient(nullptr);
    workload_drain();
    /* What a vanished node's consumers held comes back within this time. */
    fiber_sleep(2 * LINK_TIMEOUT_US + 2 * SECOND);
    workload_drain();
    be_patient("a consumer gets no answer");
    workload_finish();
    await_rest(inspector_unrest);
    pass();
}

void scenario_run(uint64_t seed)
{
    random_seed(seed);
    fiber_start(nullptr, direct, nullptr);
    scheduler_run();
}
