#include "broker/process.h"

#include "broker/logger.h"
#include "proto/base.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BACKGROUND_NICENESS = 5, BACKGROUND_SLICE_NS = 3 * 1000 * 1000 };

static char *const *arguments;
static atomic_bool stopping;

void process_init(char *const argv[])
{
    arguments = argv;
}

void process_note_stopping(void)
{
    stopping = true;
}

static void exit_if_stopping(void)
{
    /* A node that is still starting has yet to read its signals. */
    sigset_t pending;
    sigpending(&pending);
    if (!stopping && !sigismember(&pending, SIGTERM) && !sigismember(&pending, SIGINT))
        return;
    log_info("stopped");
    _exit(0);
}

[[noreturn]] static void await_restart(int)
{
    for (;;)
        pause();
}

[[noreturn]] static void run_again(int)
{
    execvp(arguments[0], arguments);
    log_fatal("cannot run %s again: %s", arguments[0], strerror(errno));
}

void process_restart(void)
{
    exit_if_stopping();
    /* Linux refuses new threads during an exec, and a thread that wanted one would abort. */
    signal(SIGABRT, await_restart);
    /* The first thread does it, as the program would keep the priority of one in the background. */
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = run_again, .sa_flags = SA_NODEFER},
              nullptr);
    tgkill(getpid(), getpid(), SIGUSR2);
    await_restart(0);
}

struct errand {
    void (*run)(void *argument);
    void *argument;
};

static void *run_in_background(void *argument)
{
    /* The kernel's sched_attr, which glibc lacks. With a slice longer than the usual one, a thread
     * is put aside the moment that another wakes, rather than at the next tick. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns, deadline_ns, period_ns;
    } wanted = {sizeof wanted, SCHED_BATCH,
                .nice = getpriority(PRIO_PROCESS, 0) + BACKGROUND_NICENESS,
                .slice_ns = BACKGROUND_SLICE_NS};
    syscall(SYS_sched_setattr, 0, &wanted, 0);
    const struct errand *errand = argument;
    errand->run(errand->argument);
    return nullptr;
}

void process_run_in_background(void (*run)(void *argument), void *argument)
{
    pthread_t thread;
    struct errand errand = {run, argument};
    INVARIANT(pthread_create(&thread, nullptr, run_in_background, &errand) == 0);
    pthread_join(thread, nullptr);
}

void process_pause(void)
{
    sleep(1);
    exit_if_stopping();
}
