#include "cluster-tests/simulator/system/host.h"

#include "broker/process.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/descriptor.h"
#include "cluster-tests/simulator/system/network.h"
#include "cluster-tests/simulator/system/replace.h"

#include <stdarg.h>
#include <unistd.h>

enum { STOP_TIMEOUT_US = 30 * SECOND };

/* broker/main.c's main, renamed by the Makefile. */
int tercetd_main(int argc, char *argv[], char *envp[]);

struct host hosts[MAX_HOSTS];

void hosts_init(void)
{
    for (uint32_t i = 0; i < MAX_HOSTS; i++) {
        hosts[i].index = i;
        hosts[i].address = (uint8_t)(i + 1);
        snprintf(hosts[i].name, sizeof hosts[i].name, "n%u", i);
        host_configure(&hosts[i], "tercetd");
        disk_format(&hosts[i].disk);
    }
}

struct host *hosts_pick(uint32_t set)
{
    struct host *chosen = nullptr;
    uint64_t candidates = 0;
    FOR_EACH_HOST (host, set)
        chosen = one_in(++candidates) ? host : chosen;
    return chosen;
}

void host_configure(struct host *host, const char *format, ...)
{
    char *flag;
    va_list arguments;
    va_start(arguments, format);
    INVARIANT(vasprintf(&flag, format, arguments) >= 0);
    va_end(arguments);
    ARRAY_FOREACH (each, host->arguments) {
        if (strncmp(*each, flag, strcspn(flag, "=") + 1) == 0) {
            *each = flag;
            return;
        }
    }
    arrput(host->arguments, flag);
}

struct process *process_self(void)
{
    return fiber_gang() ? CONTAINER_OF(fiber_gang(), struct process, gang) : nullptr;
}

void host_kill(struct host *host)
{
    struct process *process = host->process;
    if (!process)
        return;
    host->process = nullptr;
    process->gang.frozen = true;
    descriptors_close_all(process);
    disk_drop_memory(&host->disk);
}

void host_cut_power(struct host *host)
{
    network_power_off(host);
    host->powered = false;
    host_kill(host);
    disk_lose_power(&host->disk);
}

static void run_main(void *argument)
{
    struct host *host = argument;
    char **argv = must_calloc(arrlenu(host->arguments) + 1, sizeof *argv);
    memcpy(argv, host->arguments, arrlenu(host->arguments) * sizeof *argv);
    _exit(tercetd_main((int)arrlen(host->arguments), argv, (char *[]){nullptr}));
}

void host_start(struct host *host)
{
    INVARIANT(host->process == nullptr);
    if (!host->powered)
        host->booted_us = now_us();
    host->powered = true;
    host->process = NEW(struct process);
    host->process->host = host;
    host->process->loop = fiber_start(&host->process->gang, run_main, host);
}

void host_stop(struct host *host)
{
    struct process *process = host->process;
    process->stopping = true;
    uint64_t deadline_us = now_us() + STOP_TIMEOUT_US;
    while (!process->signals)
        fiber_sleep(MS);
    counter_add(process->signals);
    while (host->process == process) {
        deadline_us = host->disk.stalls ? now_us() + STOP_TIMEOUT_US : deadline_us;
        CHECK(now_us() < deadline_us, "%s does not stop on SIGTERM", host->name);
        fiber_sleep(10 * MS);
    }
}

void host_trap(struct host *host, enum moment moment, uint64_t timeout_us)
{
    struct process *process = host->process;
    process->trap = moment;
    process->trap_countdown = (uint32_t)random_scale(1, 8);
    process->trapper = fiber_self();
    fiber_wait(now_us() + timeout_us);
    host->process->trap_countdown = 0;
    host->process->gang.frozen = true;
}

void process_reach(enum moment moment)
{
    struct process *process = process_self();
    if (process->trap != moment || process->trap_countdown == 0 || --process->trap_countdown > 0)
        return;
    tally(TALLY_AIMED);
    process->gang.frozen = true;
    fiber_wake(process->trapper);
    fiber_sleep(0);
}

void process_log(struct bytes line)
{
    struct process *process = process_self();
    const char *text = (const char *)memchr(line.ptr, ' ', line.len) + 1; /* After the time. */
    int len = (int)((const char *)line.ptr + line.len - 1 - text);
    trace("%s %.*s", process->host->name, len, text);
    CHECK(strncmp(text, "fatal", strlen("fatal")) != 0, "%s stopped: %.*s", process->host->name,
          len, text);
    process_reach(AT_LOG_LINE);
}

/* broker/process.c has the one state that is global, which the nodes here must not share. */
REPLACE(process_restart, void, void)
{
    struct host *host = process_self()->host;
    CHECK(host->is_damaged, "%s gives up its data without need", host->name);
    if (host->process->stopping)
        _exit(0);
    tally(TALLY_FINDINGS);
    host->is_repairing = true;
    host->closed_clients_us = now_us();
    host_kill(host);
    host_start(host);
    for (;;)
        fiber_wait(FOREVER);
}

REPLACE(process_run_in_background, void, void (*run)(void *argument), void *argument)
{
    run(argument);
}

REPLACE(process_pause, void, void)
{
    tally(TALLY_WAITS_FOR_ROOM);
    fiber_sleep(SECOND);
    if (process_self()->stopping)
        _exit(0);
}

REPLACE(_exit, void, int status)
{
    struct process *process = process_self();
    CHECK(status == 0 && process->stopping, "%s exited by itself, with status %d",
          process->host->name, status);
    host_kill(process->host);
    for (;;)
        fiber_wait(FOREVER);
}
