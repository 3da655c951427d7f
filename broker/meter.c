#include "broker/meter.h"

struct meter *meter_new(uint32_t width)
{
    struct meter *m = must_calloc(1, sizeof *m + 3 * width * sizeof *m->totals);
    m->refs = 1;
    m->width = width;
    return m;
}

void meter_unref(struct meter *m)
{
    if (m && --m->refs == 0)
        free(m);
}

void meter_begin_period(struct meter *m, uint64_t now_ms)
{
    uint64_t *newer = m->totals + m->width, *older = newer + m->width;
    bool skips_one = now_ms >= m->period_ends_ms + METER_PERIOD_MS;
    memcpy(older, skips_one ? m->totals : newer, m->width * sizeof *older);
    memcpy(newer, m->totals, m->width * sizeof *newer);
    m->period_ends_ms = roundup(now_ms + 1, METER_PERIOD_MS);
}

double meter_rate(struct meter *m, uint32_t count, uint64_t now_ms)
{
    if (now_ms >= m->period_ends_ms)
        meter_begin_period(m, now_ms);
    uint64_t span_ms = METER_PERIOD_MS + now_ms % METER_PERIOD_MS;
    return (double)(m->totals[count] - m->totals[2 * m->width + count]) * 1000 / (double)span_ms;
}
