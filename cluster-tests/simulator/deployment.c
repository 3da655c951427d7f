#include "cluster-tests/simulator/deployment.h"

#include "cluster-tests/simulator/clients/client.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/report.h"

#include <inttypes.h>

enum { MAX_DRIFT_PPM = 20000, ADDRESSES = MAX_HOSTS + 2 };

static enum { BY_NAME, BY_NUMBER, BY_WILDCARD, WAYS_TO_LISTEN } listening;
static uint64_t zones;

/* Mostly at a limit, as only clocks that are far apart put a lease to the test. */
static int64_t choose_drift_ppm(void)
{
    int64_t ppm = 4 * ((int64_t)random_below(2 * MAX_DRIFT_PPM) - MAX_DRIFT_PPM);
    return MAX(MIN(ppm, MAX_DRIFT_PPM), -MAX_DRIFT_PPM);
}

static void choose_hardware(bool heavy)
{
    network.max_latency_us = random_scale(100, 10 * MS);
    network.window_bytes = random_scale(heavy ? MIB : 64 * KIB, 4 * MIB);
    bool drifts = one_in(3);
    FOR_EACH_HOST (host, ALL_HOSTS) {
        host->disk.min_sync_us = random_scale(50, 4 * MS);
        host->disk.max_sync_us = host->disk.min_sync_us * random_scale(1, 10);
        host->drift_ppm = drifts ? choose_drift_ppm() : 0;
    }
    if (drifts)
        tally(TALLY_DRIFTS);
}

static void configure_place(struct host *host)
{
    char number[16];
    snprintf(number, sizeof number, "127.0.0.%u", host->address);
    const char *const where[] = {host->name, number, "0.0.0.0"};
    host_configure(host, "--amqp-listen=%s:%d", where[listening], AMQP_PORT);
    host_configure(host, "--peer-listen=%s:%d", where[listening], PEER_PORT);
    if (zones > 0)
        host_configure(host, "--zone=z%" PRIu64, random_below(zones));
}

void deployment_choose(bool heavy)
{
    choose_hardware(heavy);
    uint64_t checkpoint_bytes =
        random_scale(heavy ? 2 * MIB : 64 * KIB, heavy ? 64 * MIB : 4 * MIB);
    uint64_t retention_bytes = one_in(2) ? 0 : random_scale(64 * KIB, 16 * MIB);
    uint64_t scrub_ms = random_scale(500, 15000);
    bool remotely = one_in(4);
    listening = random_below(WAYS_TO_LISTEN);
    zones = one_in(3) ? 2 + random_below(3) : 0;
    FOR_EACH_HOST (host, ALL_HOSTS) {
        configure_place(host);
        host_configure(host, "--name=%s", host->name);
        host_configure(host, "--data-dir=" DATA_DIR);
        host_configure(host, "--secret=a secret for simulated nodes");
        host_configure(host, "--user=" CLIENT_USER);
        host_configure(host, "--password=" CLIENT_USER);
        host_configure(host, "--checkpoint-size=%" PRIu64, checkpoint_bytes);
        host_configure(host, "--log-retention=%" PRIu64, retention_bytes);
        host_configure(host, "--scrub-interval=%" PRIu64 "ms", scrub_ms);
        host_configure(host, "--max-memory=1GiB");
        host_configure(host, "--link-timeout=%dms", LINK_TIMEOUT_US / MS);
        host_configure(host, "--place-queues-remotely=%s", remotely ? "true" : "false");
    }
    trace("checkpoint-size %" PRIu64 ", log-retention %" PRIu64 ", %" PRIu64 " zones%s",
          checkpoint_bytes, retention_bytes, zones, heavy ? "; a heavy load" : "");
}

void deployment_set_seeds(struct host *host, uint32_t seeds)
{
    char list[16 * MAX_HOSTS] = "", *end = list;
    FOR_EACH_HOST (seed, seeds)
        end += sprintf(end, "%s%s:%d", end > list ? "," : "", seed->name, PEER_PORT);
    host_configure(host, "--seeds=%s", list);
    host->seeds = seeds;
    trace("%s has the seeds '%s'", host->name, list);
}

void deployment_move(struct host *host)
{
    uint32_t taken = 0;
    FOR_EACH_HOST (each, ALL_HOSTS)
        taken |= 1U << each->address;
    while (taken & 1U << host->address)
        host->address = (uint8_t)(1 + random_below(ADDRESSES));
    configure_place(host);
}
