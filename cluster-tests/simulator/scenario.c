#include "cluster-tests/simulator/scenario.h"

#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/faults.h"
#include "cluster-tests/simulator/inspector.h"
#include "cluster-tests/simulator/report.h"

#include <inttypes.h>

enum { PEER_PORT = 25672, MAX_DRIFT_PPM = 20000, PATIENCE_US = 120 * SECOND };

static const char *awaited;

static void give_up(struct alarm *alarm)
{
    (void)alarm;
    fail("no progress without faults: %s", awaited);
}

static void be_patient(const char *complaint)
{
    static struct alarm patience = {.ring = give_up};
    awaited = complaint;
    alarm_set(&patience, complaint ? now_us() + PATIENCE_US : FOREVER);
}

static void choose_hardware(bool heavy)
{
    network.max_latency_us = random_scale(100, 10 * MS);
    network.window_bytes = random_scale(heavy ? MIB : 64 * KIB, 4 * MIB);
    bool drifts = one_in(3);
    for (struct host *host = hosts; host < hosts + MAX_HOSTS; host++) {
        host->disk.min_sync_us = random_scale(50, 4 * MS);
        host->disk.max_sync_us = host->disk.min_sync_us * random_scale(1, 10);
        host->drift_ppm = drifts ? (int64_t)random_below(2 * MAX_DRIFT_PPM) - MAX_DRIFT_PPM : 0;
    }
    if (drifts)
        tally(TALLY_DRIFTS);
}

static void choose_settings(uint32_t founders, bool heavy)
{
    char seeds[16 * MAX_HOSTS], *end = seeds;
    for (uint32_t i = 0; i < founders; i++)
        end += sprintf(end, "%s%s:%d", i ? "," : "", hosts[i].name, PEER_PORT);
    uint64_t checkpoint_bytes =
        random_scale(heavy ? 2 * MIB : 64 * KIB, heavy ? 64 * MIB : 4 * MIB);
    uint64_t retention_bytes = one_in(2) ? 0 : random_scale(64 * KIB, 16 * MIB);
    bool remotely = one_in(4);
    for (struct host *host = hosts; host < hosts + MAX_HOSTS; host++) {
        host_configure(host, "--name=%s", host->name);
        host_configure(host, "--data-dir=" DATA_DIR);
        host_configure(host, "--amqp-listen=%s:%d", host->name, AMQP_PORT);
        host_configure(host, "--peer-listen=%s:%d", host->name, PEER_PORT);
        host_configure(host, "--seeds=%s", seeds);
        host_configure(host, "--secret=a secret for simulated nodes");
        host_configure(host, "--user=" CLIENT_USER);
        host_configure(host, "--password=" CLIENT_USER);
        host_configure(host, "--checkpoint-size=%" PRIu64, checkpoint_bytes);
        host_configure(host, "--log-retention=%" PRIu64, retention_bytes);
        host_configure(host, "--max-memory=1GiB");
        host_configure(host, "--link-timeout=%dms", LINK_TIMEOUT_US / MS);
        host_configure(host, "--place-queues-remotely=%s", remotely ? "true" : "false");
    }
    trace("%u founders; checkpoint-size %" PRIu64 ", log-retention %" PRIu64 "%s", founders,
          checkpoint_bytes, retention_bytes, heavy ? "; a heavy load" : "");
}

static void await_readiness(void)
{
    be_patient("a node does not become ready");
    for (const struct host *host = hosts; host < hosts + MAX_HOSTS; host++)
        while (host->serves && !host->process->ready)
            fiber_sleep(10 * MS);
    be_patient(NULL);
}

static void direct(void *unused)
{
    (void)unused;
    static const uint32_t SIZES[] = {1, 3, 3, 3, 3, 5};
    uint32_t founders = SIZES[random_below(ARRAY_LEN(SIZES))];
    bool heavy = one_in(16);
    hosts_init();
    choose_hardware(heavy);
    choose_settings(founders, heavy);
    for (uint32_t i = 0; i < founders; i++) {
        hosts[i].serves = true;
        host_start(&hosts[i]);
        fiber_sleep(random_scale(1, SECOND));
    }
    if (!one_in(4)) /* Otherwise the faults may strike while the cluster is founded. */
        await_readiness();

    uint64_t duration_us = random_scale(5 * SECOND, 30 * SECOND);
    workload_start(heavy, duration_us);
    faults_inject(duration_us);

    trace("the faults are over");
    await_readiness();
    be_patient("a publisher gets no answer");
    workload_drain();
    /* What a vanished node's consumers held comes back within this time. */
    fiber_sleep(2 * LINK_TIMEOUT_US + 2 * SECOND);
    workload_drain();
    be_patient("a consumer gets no answer");
    workload_finish();
    be_patient("");
    while ((awaited = inspector_unrest()))
        fiber_sleep(100 * MS);
    pass();
}

void scenario_run(uint64_t seed)
{
    random_seed(seed);
    fiber_start(NULL, direct, NULL);
    scheduler_run();
}
