/* Each fault is a fiber that does its harm, waits, and undoes it. */
#include "cluster-tests/simulator/faults.h"

#include "cluster-tests/simulator/census.h"
#include "cluster-tests/simulator/damage.h"
#include "cluster-tests/simulator/deployment.h"
#include "cluster-tests/simulator/excuses.h"
#include "cluster-tests/simulator/operator.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/network.h"

static const uint64_t MAX_CLOCK_ERROR_US = UINT64_C(50) * 365 * 24 * 3600 * SECOND;

enum {
    MAX_FAULT_US = 3 * LINK_TIMEOUT_US,
    MAX_AIM_US = 2 * SECOND,
};

/* With shorter faults, more of them find the cluster on its way back from the last. */
static uint64_t max_fault_us;

static void begin(enum tally kind, const char *what, uint32_t named, uint32_t victims)
{
    char names[4 * MAX_HOSTS] = "", *end = names;
    FOR_EACH_HOST (host, named)
        end = stpcpy(stpcpy(end, " "), host->name);
    trace("FAULT %s:%s", what, names);
    tally(kind);
    excuses_begin(victims);
}

static void last(const char *what)
{
    fiber_sleep(random_scale(one_in(2) ? MS : 500 * MS, max_fault_us));
    trace("OVER %s", what);
    excuses_end();
}

static void change_cuts(uint32_t from, uint32_t to, int change)
{
    FOR_EACH_HOST (a, from)
        FOR_EACH_HOST (b, to)
            network.paths[a->index][b->index].cuts += change;
}

static void cut(enum tally kind, const char *what, uint32_t side, uint32_t others, uint32_t victims)
{
    bool outward = kind != TALLY_ONE_WAY_CUTS || one_in(2);
    bool inward = kind != TALLY_ONE_WAY_CUTS || !outward;
    begin(kind, what, kind == TALLY_PARTIAL_CUTS ? side | others : side, victims);
    change_cuts(side, others, outward);
    change_cuts(others, side, inward);
    last(what);
    change_cuts(side, others, -outward);
    change_cuts(others, side, -inward);
}

static void partition(struct host *host)
{
    uint32_t side = host_bit(host) | (one_in(3) ? host_bit(hosts_pick(census.running)) : 0);
    cut(TALLY_PARTITIONS, "partition", side, ~side, side == host_bit(host) ? side : ALL_HOSTS);
}

/* The two can still talk through a third. */
static void cut_pair(struct host *host)
{
    const struct host *other = hosts_pick(census.running & ~host_bit(host));
    if (other)
        cut(TALLY_PARTIAL_CUTS, "cut pair", host_bit(host), host_bit(other), 0);
}

static void cut_one_way(struct host *host)
{
    const struct host *other = one_in(2) ? hosts_pick(census.running & ~host_bit(host)) : nullptr;
    cut(TALLY_ONE_WAY_CUTS, "one-way cut", host_bit(host),
        other ? host_bit(other) : ~host_bit(host), other ? 0 : host_bit(host));
}

static void change_delay(const struct host *slow, int64_t change_us)
{
    FOR_EACH_HOST (host, ~host_bit(slow)) {
        network.paths[slow->index][host->index].extra_delay_us += change_us;
        network.paths[host->index][slow->index].extra_delay_us += change_us;
    }
}

static void delay(struct host *host)
{
    int64_t delay_us = (int64_t)random_scale(5 * MS, SECOND);
    begin(TALLY_DELAYS, "delay", host_bit(host), delay_us < 200 * MS ? host_bit(host) : ALL_HOSTS);
    change_delay(host, delay_us);
    last("delay");
    change_delay(host, -delay_us);
}

static void break_connections(struct host *host)
{
    excuses_begin(0);
    for (uint64_t count = random_scale(1, 8); count > 0; count--) {
        const struct host *other = hosts_pick(census.running & ~host_bit(host));
        if (other && network_break(host, other)) {
            trace("FAULT broken connection: %s %s", host->name, other->name);
            tally(TALLY_RESETS);
        }
        fiber_sleep(random_scale(MS, 300 * MS));
    }
    excuses_end();
}

static void jump_clock(struct host *host)
{
    int64_t error_us = (int64_t)random_scale(MS, MAX_CLOCK_ERROR_US);
    host->wall_offset_us = one_in(2) ? error_us : -error_us;
    trace("FAULT clock off by %.3f s: %s", (double)host->wall_offset_us / SECOND, host->name);
    tally(TALLY_CLOCK_JUMPS);
    excuses_note_clock(error_us);
}

static void stall_disk(struct host *host)
{
    begin(TALLY_DISK_STALLS, "stalled disk", host_bit(host), host_bit(host));
    host->disk.stalls++;
    last("stalled disk");
    host->disk.stalls--;
}

static void fill_disk(struct host *host)
{
    begin(TALLY_FULL_DISKS, "full disk", host_bit(host), host_bit(host));
    host->disk.fillings++;
    last("full disk");
    host->disk.fillings--;
}

static void aim(struct host *host)
{
    host_trap(host, random_below(MOMENTS), one_in(3) ? 0 : MAX_AIM_US);
}

static void pause_process(struct host *host)
{
    aim(host);
    begin(TALLY_PAUSES, "pause", host_bit(host), host_bit(host));
    last("pause");
    gang_thaw(&host->process->gang);
}

static void restart_later(const char *what, struct host *host)
{
    last(what);
    host_start(host);
    /* Recovery has to bear a crash too. */
    while (one_in(6)) {
        excuses_begin(host_bit(host));
        host_trap(host, random_below(MOMENTS), 100 * MS);
        trace("FAULT crash during start: %s", host->name);
        (one_in(2) ? host_kill : host_cut_power)(host);
        host_start(host);
        excuses_end();
    }
}

static void stop(struct host *host)
{
    begin(TALLY_STOPS, "SIGTERM", host_bit(host), host_bit(host));
    host_stop(host);
    restart_later("SIGTERM", host);
}

static void kill_process(struct host *host)
{
    aim(host);
    begin(TALLY_KILLS, "kill", host_bit(host), host_bit(host));
    host_kill(host);
    restart_later("kill", host);
}

static void cut_power(struct host *host)
{
    aim(host);
    begin(TALLY_POWER_LOSSES, "power loss", host_bit(host), host_bit(host));
    host_cut_power(host);
    restart_later("power loss", host);
}

static void wipe(struct host *host)
{
    aim(host);
    if (!census_allow_loss(host)) {
        gang_thaw(&host->process->gang);
        return;
    }
    begin(TALLY_WIPES, "wiped disk", host_bit(host), host_bit(host));
    (one_in(2) ? host_kill : host_cut_power)(host);
    census_wipe(host);
    operator_reconfigure(host, false);
    restart_later("wiped disk", host);
}

static void damage_at_rest(struct host *host)
{
    begin(TALLY_KILLS, "stop for damage", host_bit(host), host_bit(host));
    (one_in(2) ? host_stop : host_cut_power)(host);
    damage_inflict(host);
    restart_later("stop for damage", host);
}

static void move(struct host *host)
{
    begin(TALLY_MOVES, "new address", host_bit(host), host_bit(host));
    (one_in(2) ? host_stop : host_cut_power)(host);
    deployment_move(host);
    operator_reconfigure(host, true);
    restart_later("new address", host);
}

static void black_out(struct host *first)
{
    uint32_t others = census.running & ~host_bit(first);
    if (census.claimed & others)
        return;
    census.claimed |= others;
    aim(first);
    begin(TALLY_BLACKOUTS, "power loss", others | host_bit(first), ALL_HOSTS);
    FOR_EACH_HOST (host, others | host_bit(first))
        host_cut_power(host);
    /* Whoever had the most may well come back last. */
    for (uint32_t down = others | host_bit(first); down;) {
        fiber_sleep(random_scale(MS, 2 * SECOND));
        struct host *host = hosts_pick(down);
        host_start(host);
        down &= ~host_bit(host);
    }
    trace("OVER power loss");
    excuses_end();
    census.claimed &= ~others;
}

static const struct fault {
    void (*inject)(struct host *host);
    bool needs_process;
    bool is_often_barred; /* By another loss, so it is tried more often. */
} FAULTS[] = {
    {.inject = partition},
    {.inject = cut_pair},
    {.inject = cut_one_way},
    {.inject = delay},
    {.inject = break_connections},
    {.inject = jump_clock},
    {.inject = stall_disk},
    {.inject = fill_disk},
    {pause_process, .needs_process = true},
    {stop, .needs_process = true},
    {kill_process, .needs_process = true},
    {cut_power, .needs_process = true},
    {black_out, .needs_process = true},
    {move, .needs_process = true},
    {wipe, .needs_process = true, .is_often_barred = true},
    {damage_at_rest, .needs_process = true, .is_often_barred = true},
    {damage_inflict, .is_often_barred = true},
    {damage_pages, .is_often_barred = true},
};

static void run_fault(void *argument)
{
    const struct fault *fault = argument;
    struct host *host = hosts_pick(census.running & ~(fault->needs_process ? census.claimed : 0));
    if (!host)
        return;
    uint32_t claim = fault->needs_process ? host_bit(host) : 0;
    census.claimed |= claim;
    fault->inject(host);
    census.claimed &= ~claim;
}

void faults_inject(uint64_t duration_us, bool dense)
{
    /* With only some kinds in each seed, the rare mixes come up too. */
    const struct fault **kinds = nullptr;
    for (uint64_t count = random_scale(1, 2 * ARRAY_LEN(FAULTS)); count > 0; count--) {
        const struct fault *kind = &FAULTS[random_below(ARRAY_LEN(FAULTS))];
        int times = (kind->is_often_barred ? 3 : 1) * (dense && kind->needs_process ? 3 : 1);
        for (; times > 0; times--)
            arrput(kinds, kind);
    }
    bool one_at_a_time = !dense && one_in(3);
    uint64_t max_gap_us =
        dense ? random_scale(100 * MS, SECOND) : random_scale(200 * MS, 5 * SECOND);
    max_fault_us = dense       ? random_scale(600 * MS, 2 * SECOND)
                   : one_in(3) ? random_scale(600 * MS, MAX_FAULT_US)
                               : MAX_FAULT_US;

    struct fiber **started = nullptr;
    for (uint64_t end_us = now_us() + duration_us; now_us() < end_us;) {
        fiber_sleep(one_at_a_time ? RECOVERY_US + random_below(SECOND) : random_below(max_gap_us));
        arrput(started,
               fiber_start(nullptr, run_fault, (void *)kinds[random_below(arrlenu(kinds))]));
        if (one_at_a_time)
            fiber_join(arrlast(started));
    }
    ARRAY_FOREACH (fiber, started)
        fiber_join(*fiber);
}
