#include "cluster-tests/simulator/excuses.h"

#include "cluster-tests/simulator/report.h"

/* A link may still run out of time this long after a fault. */
enum { AFTERMATH_US = 3 * SECOND };

/* Twice this is less than a consumer's timeout. */
enum { HARMLESS_CLOCK_ERROR_US = 600 * SECOND };

static bool is_fragile, clock_was_far_off, has_timed_out;
static uint32_t under_way, excused;
static uint64_t began_us, ended_us, excused_until_us[MAX_HOSTS];

void excuses_begin(uint32_t victims)
{
    bool crowded = is_fragile || under_way > 0 || now_us() < ended_us + RECOVERY_US;
    excused |= crowded ? ALL_HOSTS : victims;
    under_way++;
    began_us = now_us();
}

void excuses_end(void)
{
    ended_us = now_us();
    if (--under_way > 0)
        return;
    for (uint32_t i = 0; i < MAX_HOSTS; i++)
        if (excused & 1U << i)
            excused_until_us[i] = now_us() + AFTERMATH_US;
    excused = 0;
}

void excuses_set_fragile(bool fragile)
{
    is_fragile = fragile;
    excused |= fragile && under_way > 0 ? ALL_HOSTS : 0;
}

void excuses_note_clock(int64_t error_us)
{
    clock_was_far_off |= error_us > HARMLESS_CLOCK_ERROR_US;
}

void excuses_note_timeout(void)
{
    CHECK(clock_was_far_off, "a consumer timed out, though the clocks were about right");
    has_timed_out = true;
}

bool excuses_cover_timeouts(void)
{
    return has_timed_out;
}

bool excuses_cover(const struct host *host, uint64_t since_us)
{
    return excused & host_bit(host) || since_us < excused_until_us[host->index] ||
           (host->closed_clients_us && since_us < host->closed_clients_us + AFTERMATH_US);
}

bool excuses_fault_since(uint64_t since_us)
{
    return began_us > since_us;
}
