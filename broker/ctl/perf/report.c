#include "broker/ctl/perf/report.h"

#include "broker/ctl/output.h"
#include "broker/ctl/text.h"
#include "proto/clock.h"

#include <inttypes.h>
#include <sys/resource.h>

const char *const PHASE_NAMES[] = {"declaring", "connecting", "publishing", "draining",
                                   "closing",   "deleting",   "ending"};

static const struct {
    const char *name;
    double share;
} PERCENTILES[] = {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}};

static double per_second(uint64_t count, uint64_t from_us, uint64_t to_us)
{
    return to_us > from_us ? (double)count * 1e6 / (double)(to_us - from_us) : 0;
}

/* Rounded to tenths, so that the JSON reads well. */
static json_t *json_of_rate(double rate)
{
    return json_real((double)(uint64_t)(rate * 10 + 0.5) / 10);
}

static uint64_t published_of(const struct run *run)
{
    return run->plan->no_confirms ? run->audit.sent : run->confirmed;
}

static char *describe_traffic(struct run *run)
{
    struct glance *last = &run->glance;
    const struct plan *plan = run->plan;
    const struct latency *latency =
        plan->consumers && !plan->backlog ? &run->deliveries : &run->confirms;
    double published = per_second(published_of(run) - last->published, last->at_us, run->now_us);
    double p99_ms = (double)latency_percentile_us(latency, &last->latency, 0.99) / 1000;
    char *text =
        plan->churn
            ? text_format("%.0f %s/s, p99 %.2f ms", published, CHURN_NAMES[plan->churn], p99_ms)
            : text_format(
                  "in %.0f/s, out %.0f/s, p99 %.2f ms, %" PRIu64 " under way, %s", published,
                  per_second(run->audit.arrived - last->arrived, last->at_us, run->now_us), p99_ms,
                  run->audit.owed, text_count((int64_t)run->reconnects, "reconnect").text);
    *last = (struct glance){run->now_us, published_of(run), run->audit.arrived, *latency};
    return text;
}

void report_progress(struct run *run)
{
    char *text;
    if (run->phase == PHASE_PUBLISHING || run->phase == PHASE_DRAINING)
        text = describe_traffic(run);
    else if (run->keepers.size)
        text = text_format("%s: %s so far", PHASE_NAMES[run->phase],
                           text_count((int64_t)run->chores, "queue").text);
    else
        text = text_format("%s", PHASE_NAMES[run->phase]);
    progress_show(&run->progress, run->now_us / 1000, text);
    free(text);
}

static json_t *json_of_latency(const struct latency *latency)
{
    json_t *percentiles = latency->count ? json_object() : json_null();
    for (size_t i = 0; latency->count && i < ARRAY_LEN(PERCENTILES); i++)
        json_object_set_new(
            percentiles, PERCENTILES[i].name,
            json_real((double)latency_percentile_us(latency, nullptr, PERCENTILES[i].share) /
                      1000));
    return percentiles;
}

static double cpu_seconds(void)
{
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
}

static double unix_time_of(uint64_t moment_us)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9 -
           (double)(monotonic_us() - moment_us) / 1e6;
}

/* Without confirms or acks, AMQP promises nothing for what was under way on a broken connection. */
static bool may_drop(const struct run *run)
{
    return run->reconnects && (run->plan->no_confirms || run->plan->no_ack);
}

static json_t *json_of_results(const struct run *run)
{
    const struct plan *plan = run->plan;
    const struct audit *audit = &run->audit;
    uint64_t ended_us = MAX(MAX(run->last_confirm_us, run->last_arrival_us), run->began_us);
    uint64_t missing = run->is_checked ? audit->owed : 0;
    /* So that a growing backlog earns nothing, a message counts once it is through. */
    uint64_t through =
        plan->copies ? MIN(published_of(run), audit->arrived / plan->copies) : published_of(run);
    json_t *results = json_pack(
        "{s:s, s:b, s:f, s:f, s:o, s:o, s:o, s:o, s:o, s:o, s:f}", "name", plan->name, "checked",
        run->is_checked, "started_at", unix_time_of(run->origin_us + run->began_us), "seconds",
        (double)(ended_us - run->began_us) / 1e6, "rate",
        json_of_rate(per_second(through, run->began_us, ended_us)), "publish_rate",
        json_of_rate(per_second(published_of(run), run->began_us, run->last_confirm_us)),
        "delivery_rate",
        json_of_rate(per_second(audit->arrived, plan->backlog ? run->drain_began_us : run->began_us,
                                run->last_arrival_us)),
        "declare_rate", json_of_rate(per_second(plan->queues, 0, run->declared_us)), "confirm_ms",
        json_of_latency(&run->confirms), "delivery_ms", json_of_latency(&run->deliveries),
        "cpu_seconds", cpu_seconds());
    const struct {
        const char *name;
        uint64_t count;
    } counts[] = {
        {"sent", audit->sent},
        {"confirmed", run->confirmed},
        {"refused", run->refused},
        {"delivered", audit->arrived},
        {"reconnects", run->reconnects},
        {"repeated", audit->repeated},
        {"dropped", may_drop(run) ? missing : 0},
        {"left_over", run->left_over},
        {"lost", may_drop(run) ? 0 : missing},
        {"duplicated", audit->duplicated},
        {"damaged", audit->damaged},
        {"reordered", audit->reordered},
    };
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        json_object_set_new(results, counts[i].name, json_integer((json_int_t)counts[i].count));
    return results;
}

static double real_of(const json_t *object, const char *key)
{
    return json_real_value(json_object_get(object, key));
}

static void print_latencies(const struct plan *plan, const json_t *results)
{
    const char *rows[][2] = {{plan->churn ? "Round" : "Confirm", "confirm_ms"},
                             {"Delivery", "delivery_ms"}};
    printf("\n%-11s", "Latency, ms");
    for (size_t i = 0; i < ARRAY_LEN(PERCENTILES); i++)
        printf(" %9s", PERCENTILES[i].name);
    for (size_t row = 0; row < ARRAY_LEN(rows); row++) {
        const json_t *latency = json_object_get(results, rows[row][1]);
        if (json_is_null(latency))
            continue;
        printf("\n%-11s", rows[row][0]);
        for (size_t i = 0; i < ARRAY_LEN(PERCENTILES); i++)
            printf(" %9.3f", real_of(latency, PERCENTILES[i].name));
    }
    putchar('\n');
}

static void print_results(const struct run *run, const json_t *results)
{
    static const char *const NOTES[][2] = {
        {"refused", "Refused by the broker"},
        {"reconnects", "Connections that broke"},
        {"repeated", "Second copies of what was redelivered or sent again, as AMQP allows"},
        {"dropped", "Gone with a connection, as AMQP allows without confirms or acks"},
        {"left_over", "Still in the queues when those were deleted"},
    };
    const struct plan *plan = run->plan;
    double rate = real_of(results, "rate");
    printf("%.0f %s/s", rate, plan->churn ? CHURN_NAMES[plan->churn] : "messages");
    if (!plan->churn)
        printf(" (%s/s)", text_size((int64_t)(rate * (double)plan->size)).text);
    printf(" over %.1f s\n", real_of(results, "seconds"));
    if (!plan->churn)
        printf("Published %" PRIu64 " at %.0f/s, and delivered %" PRIu64 " at %.0f/s.\n",
               published_of(run), real_of(results, "publish_rate"), run->audit.arrived,
               real_of(results, "delivery_rate"));
    for (size_t i = 0; i < ARRAY_LEN(NOTES); i++)
        if (field_number(results, NOTES[i][0]))
            printf("%s: %" PRId64 "\n", NOTES[i][1], field_number(results, NOTES[i][0]));
    if (plan->keep)
        printf("The queues are kept. Their names start with %s.\n", plan->name);
    if (run->confirms.count || run->deliveries.count)
        print_latencies(plan, results);
}

enum outcome report_results(const struct run *run, bool as_json)
{
    const struct audit *audit = &run->audit;
    json_t *results = json_of_results(run);
    int64_t lost = field_number(results, "lost");
    if (as_json)
        output_json(results);
    else
        print_results(run, results);
    json_decref(results);
    if (lost || audit->duplicated || audit->damaged || audit->reordered)
        return ctl_fail(
            run->failure, CTL_UNHEALTHY,
            "the check failed: %" PRId64 " lost, %" PRIu64 " duplicated, %" PRIu64
            " damaged, %" PRIu64 " out of order%s",
            lost, audit->duplicated, audit->damaged, audit->reordered,
            lost ? "\nA message that a TTL, a length limit or a policy drops counts as lost." : "");
    if (run->outcome == CTL_OK && run->refused && !run->confirmed)
        return ctl_fail(run->failure, CTL_REFUSED, "the broker refused every message");
    if (run->is_checked && !as_json)
        puts("\nNothing confirmed was lost, duplicated, damaged or out of order.");
    return run->outcome;
}
