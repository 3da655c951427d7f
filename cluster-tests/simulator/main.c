/* The simulator's command line. It runs each seed in a process of its own. */
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/scenario.h"

#include <getopt.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MAX_JOBS = 256, MAX_CPU_SECONDS = 300 };

static const char USAGE[] =
    "Runs whole Tercet clusters under faults, in simulated time. See docs/testing.md.\n"
    "  --seed N      the first seed; by default a fresh one\n"
    "  --seeds N     how many to run; by default one\n"
    "  --seconds N   run seeds for this long instead\n"
    "  --jobs N      how many at a time; by default one for each core\n"
    "  --trace       print the faults, what clients do, and the nodes' logs\n"
    "  --keep-going  do not stop at the first seed that fails\n"
    "  --thorough    fail if some kind of fault or event never happened\n";

struct options {
    const char *program;
    uint64_t seed, seeds, seconds, jobs;
    bool trace, keep_going, thorough;
};

struct job {
    pid_t pid;
    uint64_t seed;
    struct report report;
};

[[noreturn]] static void refuse(void)
{
    fputs(USAGE, stderr);
    exit(2);
}

static uint64_t number_argument(void)
{
    char *end;
    uint64_t value = strtoull(optarg, &end, 10);
    if (*optarg < '0' || *optarg > '9' || *end) {
        fprintf(stderr, "'%s' is not a whole number\n", optarg);
        refuse();
    }
    return value;
}

static struct options parse_options(int argc, char *argv[])
{
    static const struct option KNOWN[] = {
        {"seed", required_argument, nullptr, 's'},    {"seeds", required_argument, nullptr, 'n'},
        {"seconds", required_argument, nullptr, 'd'}, {"jobs", required_argument, nullptr, 'j'},
        {"trace", no_argument, nullptr, 't'},         {"keep-going", no_argument, nullptr, 'k'},
        {"thorough", no_argument, nullptr, 'a'},      {}};
    struct options o = {.program = argv[0], .seeds = 1, .jobs = sysconf(_SC_NPROCESSORS_ONLN)};
    INVARIANT(getrandom(&o.seed, sizeof o.seed, 0) == sizeof o.seed);
    o.seed %= UINT64_C(1000000000000);
    for (int option; (option = getopt_long(argc, argv, "", KNOWN, nullptr)) != -1;) {
        switch (option) {
        case 's':
            o.seed = number_argument();
            break;
        case 'n':
            o.seeds = number_argument();
            break;
        case 'd':
            o.seconds = number_argument();
            break;
        case 'j':
            o.jobs = number_argument();
            break;
        case 't':
            o.trace = true;
            break;
        case 'k':
            o.keep_going = true;
            break;
        case 'a':
            o.thorough = true;
            break;
        default:
            refuse();
        }
    }
    if (optind < argc)
        refuse();
    o.jobs = o.trace ? 1 : MAX(MIN(o.jobs, MAX_JOBS), 1);
    return o;
}

static void start_job(const struct options *o, struct job *job, uint64_t seed)
{
    pid_t pid = fork();
    INVARIANT(pid >= 0);
    if (pid == 0) {
        /* A node that never returns to its loop stops simulated time as well. */
        setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_CPU_SECONDS, MAX_CPU_SECONDS + 1});
        report_begin(&job->report, o->trace);
        scenario_run(seed);
    }
    job->pid = pid;
    job->seed = seed;
}

/* Returns the job that has ended, which is free again. */
static struct job *await_job(const struct options *o, struct job *jobs, uint64_t *failures)
{
    int status;
    pid_t pid = wait(&status);
    INVARIANT(pid > 0);
    struct job *job = jobs;
    while (job->pid != pid)
        job++;
    job->pid = 0;
    if (status != 0) {
        ++*failures;
        printf("seed %" PRIu64 " failed (%s). Replay it with: %s --seed %" PRIu64 " --trace\n",
               job->seed, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above",
               o->program, job->seed);
    }
    return job;
}

int main(int argc, char *argv[])
{
    struct options o = parse_options(argc, argv);
    setlinebuf(stdout);
    struct job *jobs = mmap(nullptr, o.jobs * sizeof *jobs, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    INVARIANT(jobs != MAP_FAILED);

    struct report total = {};
    uint64_t started = 0, ended = 0, failures = 0;
    time_t began = time(nullptr);
    for (struct job *idle = jobs;;) {
        bool wanted = o.seconds ? (uint64_t)(time(nullptr) - began) < o.seconds : started < o.seeds;
        if (wanted && started - ended < o.jobs && (failures == 0 || o.keep_going)) {
            start_job(&o, started < o.jobs ? &jobs[started] : idle, o.seed + started);
            started++;
        } else if (ended < started) {
            idle = await_job(&o, jobs, &failures);
            report_add(&total, &idle->report);
            ended++;
        } else {
            break;
        }
    }

    size_t zeros = failures && !o.keep_going ? 0 : report_print(&total);
    printf("%" PRIu64 " seeds from %" PRIu64 ", %" PRIu64 " failed; %.0f s simulated in %ld s; "
           "digest %016" PRIx64 "\n",
           ended, o.seed, failures, (double)total.simulated_us / 1e6, (long)(time(nullptr) - began),
           total.digest);
    if (o.thorough && zeros > 0)
        printf("%zu kinds of fault or event never happened\n", zeros);
    return failures > 0 || (o.thorough && zeros > 0);
}
