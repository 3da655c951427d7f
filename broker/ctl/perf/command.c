#include "broker/ctl/commands.h"
#include "broker/ctl/perf/run.h"

#include <inttypes.h>
#include <sys/resource.h>

enum { SPARE_FILES = 64 };

static enum outcome allow_connections(const struct plan *plan, struct failure *failure)
{
    struct rlimit files;
    INVARIANT(getrlimit(RLIMIT_NOFILE, &files) == 0);
    uint64_t needed = plan->producers + plan->consumers + SPARE_FILES;
    if (needed > files.rlim_max)
        return ctl_fail(failure, CTL_USAGE,
                        "that many clients take %" PRIu64
                        " open files, and ulimit -n allows %" PRIu64,
                        needed, (uint64_t)files.rlim_max);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return CTL_OK;
}

static enum outcome perf(struct ctl *ctl)
{
    struct plan plan;
    struct brokers keeping = {}, publishing = {}, consuming = {};
    enum outcome outcome = plan_read(ctl, &plan);
    if (outcome == CTL_OK)
        outcome = allow_connections(&plan, &ctl->failure);
    if (outcome == CTL_OK)
        outcome = brokers_find(ctl, OPTION_URL, &keeping);
    if (outcome == CTL_OK)
        outcome = brokers_find(ctl, OPTION_PUBLISH_URL, &publishing);
    if (outcome == CTL_OK)
        outcome = brokers_find(ctl, OPTION_CONSUME_URL, &consuming);
    if (outcome == CTL_OK)
        outcome = run_plan(ctl, &plan, &keeping, &publishing, &consuming);
    brokers_free(&consuming);
    brokers_free(&publishing);
    brokers_free(&keeping);
    plan_free(&plan);
    return outcome;
}

const struct command PERF_COMMANDS[] = {
    {"perf", "[KEY=VALUE...]", "load an AMQP broker, time it, and check for loss",
     "--url takes amqp:// and amqps:// addresses of any broker; given Tercet's API, it uses every\n"
     "member. It makes queues of its own, and removes them. Each KEY=VALUE is an argument of\n"
     "theirs, and null leaves one out. --timeout is how long nothing may move (30s). Ctrl-C ends\n"
     "the publishing early. Exits with 6 if a confirmed message is lost, duplicated, damaged or\n"
     "out of order.",
     "perf --url amqp://10.0.0.1,amqp://10.0.0.2 --size 1KiB --rate 50000",
     OPTION_BIT(OPTION_MESSAGES) | OPTION_BITS(OPTION_PUBLISH_URL, OPTION_KEEP), perf,
     .form = "{'arguments':{}}"},
    {},
};
