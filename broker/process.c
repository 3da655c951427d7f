#include "broker/process.h"

#include "broker/logger.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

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

static void await_restart(int signal)
{
    (void)signal;
    for (;;)
        pause();
}

void process_restart(void)
{
    exit_if_stopping();
    /* Linux refuses new threads during an exec, and a thread that wanted one would abort. */
    signal(SIGABRT, await_restart);
    execvp(arguments[0], arguments);
    log_fatal("cannot run %s again: %s", arguments[0], strerror(errno));
}

void process_pause(void)
{
    sleep(1);
    exit_if_stopping();
}
