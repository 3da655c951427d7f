#include "cluster-tests/simulator/system/descriptor.h"

#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/replace.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* No real descriptor is as high, so a call that is not replaced fails and touches nothing. */
enum { FIRST_FD = 1 << 30 };

int fail_with(int error)
{
    errno = error;
    return -1;
}

int descriptor_add(struct descriptor *d)
{
    struct process *process = process_self();
    int at = 0;
    while (at < arrlen(process->descriptors) && process->descriptors[at])
        at++;
    if (at == arrlen(process->descriptors))
        arrput(process->descriptors, nullptr);
    process->descriptors[at] = d;
    return FIRST_FD + at;
}

struct descriptor *descriptor_get(int fd, const struct descriptor_ops *ops)
{
    struct process *process = process_self();
    bool in_range = fd >= FIRST_FD && fd - FIRST_FD < arrlen(process->descriptors);
    struct descriptor *d = in_range ? process->descriptors[fd - FIRST_FD] : nullptr;
    CHECK(d && (!ops || d->ops == ops), "%s used the bad descriptor %d", process->host->name, fd);
    return d;
}

static void release(struct descriptor **slot)
{
    if (*slot && (*slot)->ops->close)
        (*slot)->ops->close(*slot);
    *slot = nullptr;
}

void descriptors_close_all(struct process *process)
{
    ARRAY_FOREACH (slot, process->descriptors)
        release(slot);
}

REPLACE(close, int, int fd)
{
    descriptor_get(fd, nullptr);
    release(&process_self()->descriptors[fd - FIRST_FD]);
    return 0;
}

REPLACE(read, ssize_t, int fd, void *to, size_t len)
{
    struct descriptor *d = descriptor_get(fd, nullptr);
    return d->ops->read(d, to, len);
}

REPLACE(write, ssize_t, int fd, const void *from, size_t len)
{
    if (fd == STDERR_FILENO) {
        process_log((struct bytes){from, len});
        return (ssize_t)len;
    }
    struct descriptor *d = descriptor_get(fd, nullptr);
    return d->ops->write(d, (struct bytes){from, len});
}

struct counter {
    struct descriptor descriptor;
    struct process *process;
    uint64_t count;
};

void counter_add(struct counter *counter)
{
    counter->count++;
    fiber_wake(counter->process->loop);
}

static short poll_counter(struct descriptor *d)
{
    return ((struct counter *)d)->count ? EV_READ : 0;
}

static ssize_t read_signal(struct descriptor *d, void *to, size_t len)
{
    if (!poll_counter(d))
        return fail_with(EAGAIN);
    ((struct counter *)d)->count = 0;
    *(struct signalfd_siginfo *)to = (struct signalfd_siginfo){.ssi_signo = SIGTERM};
    return (ssize_t)len;
}

static const struct descriptor_ops EVENT_OPS = {.poll = poll_counter};
static const struct descriptor_ops SIGNAL_OPS = {.read = read_signal, .poll = poll_counter};

static struct counter *counter_new(const struct descriptor_ops *ops)
{
    struct counter *counter = NEW(struct counter);
    *counter = (struct counter){{ops}, process_self(), 0};
    return counter;
}

REPLACE(eventfd, int, unsigned, int)
{
    return descriptor_add(&counter_new(&EVENT_OPS)->descriptor);
}

REPLACE(eventfd_read, int, int fd, eventfd_t *value)
{
    struct counter *counter = (struct counter *)descriptor_get(fd, &EVENT_OPS);
    *value = counter->count;
    counter->count = 0;
    return *value ? 0 : fail_with(EAGAIN);
}

REPLACE(eventfd_write, int, int fd, eventfd_t)
{
    counter_add((struct counter *)descriptor_get(fd, &EVENT_OPS));
    return 0;
}

/* A signal that is pending outlives the descriptor. */
REPLACE(signalfd, int, int, const sigset_t *, int)
{
    struct process *process = process_self();
    if (!process->signals)
        process->signals = counter_new(&SIGNAL_OPS);
    return descriptor_add(&process->signals->descriptor);
}

REPLACE(sigprocmask, int, int, const sigset_t *, sigset_t *)
{
    return 0;
}
