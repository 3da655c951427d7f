#include "cluster-tests/simulator/system/scheduler.h"

#include <errno.h>
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)
#define __sanitizer_finish_switch_fiber(...) ((void)0)
#endif

enum { STACK_BYTES = 512 * KIB };

struct fiber {
    struct alarm alarm;
    struct gang *gang;
    void (*run)(void *argument);
    void *argument;
    struct fiber *joiner;
    bool started, wakeable, finished;

    /* Only the first switch uses a ucontext, as that costs a system call. */
    jmp_buf place;
    const void *stack;
    size_t stack_bytes;
    void *sanitizer_stack;
};

static uint64_t clock_us, alarms_set, random_state;
static struct heap alarms;
static struct fiber scheduler = {.started = true}, *current = &scheduler;

uint64_t now_us(void)
{
    return clock_us;
}

void random_seed(uint64_t seed)
{
    random_state = XXH3_64bits(&seed, sizeof seed);
}

uint64_t random_bits(void)
{
    random_state++;
    return XXH3_64bits(&random_state, sizeof random_state);
}

uint64_t random_below(uint64_t limit)
{
    return random_bits() % limit;
}

uint64_t random_scale(uint64_t low, uint64_t high)
{
    double fraction = (double)random_bits() / (double)UINT64_MAX;
    uint64_t value = (uint64_t)((double)low * pow((double)(high + 1) / (double)low, fraction));
    return MIN(value, high);
}

bool one_in(uint64_t chances)
{
    return random_below(chances) == 0;
}

void alarm_set(struct alarm *alarm, uint64_t at_us)
{
    alarm->node.key[0] = MAX(at_us, clock_us);
    alarm->node.key[1] = alarms_set++;
    if (at_us == FOREVER)
        heap_remove(&alarms, &alarm->node);
    else
        heap_update(&alarms, &alarm->node);
}

bool alarm_is_set(const struct alarm *alarm)
{
    return alarm->node.position != 0;
}

static void switch_to(struct fiber *next);

static void enter(void)
{
    __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
    current->run(current->argument);
    current->finished = true;
    fiber_wake(current->joiner);
    switch_to(&scheduler);
}

static void jump_to(struct fiber *next)
{
    static ucontext_t first;
    if (next->started)
        _longjmp(next->place, 1);
    next->started = true;
    getcontext(&first);
    first.uc_stack = (stack_t){.ss_sp = (void *)current->stack, .ss_size = STACK_BYTES};
    makecontext(&first, enter, 0);
    setcontext(&first);
}

static void switch_to(struct fiber *next)
{
    int own_errno = errno;
    if (_setjmp(current->place) == 0) {
        __sanitizer_start_switch_fiber(&current->sanitizer_stack, next->stack, next->stack_bytes);
        jump_to(current = next);
    }
    __sanitizer_finish_switch_fiber(current->sanitizer_stack, nullptr, nullptr);
    errno = own_errno;
}

static void resume(struct alarm *alarm)
{
    struct fiber *fiber = CONTAINER_OF(alarm, struct fiber, alarm);
    fiber->wakeable = false;
    if (fiber->gang && fiber->gang->frozen)
        arrput(fiber->gang->held, fiber);
    else
        switch_to(fiber);
}

void gang_thaw(struct gang *gang)
{
    gang->frozen = false;
    ARRAY_FOREACH (fiber, gang->held)
        alarm_set(&(*fiber)->alarm, clock_us);
    arrfree(gang->held);
}

struct fiber *fiber_start(struct gang *gang, void (*run)(void *argument), void *argument)
{
    struct fiber *fiber = NEW(struct fiber);
    *fiber = (struct fiber){.alarm.ring = resume, .gang = gang, .run = run, .argument = argument};
    fiber->stack = must_realloc(nullptr, fiber->stack_bytes = STACK_BYTES);
    alarm_set(&fiber->alarm, clock_us);
    return fiber;
}

struct fiber *fiber_self(void)
{
    return current;
}

struct gang *fiber_gang(void)
{
    return current->gang;
}

void fiber_wait(uint64_t until_us)
{
    current->wakeable = true;
    alarm_set(&current->alarm, until_us);
    switch_to(&scheduler);
}

void fiber_wake(struct fiber *fiber)
{
    if (fiber && fiber->wakeable) {
        fiber->wakeable = false;
        alarm_set(&fiber->alarm, clock_us);
    }
}

void fiber_sleep(uint64_t duration_us)
{
    alarm_set(&current->alarm, clock_us + duration_us);
    switch_to(&scheduler);
}

void fiber_join(struct fiber *fiber)
{
    fiber->joiner = current;
    while (!fiber->finished)
        fiber_wait(FOREVER);
}

void scheduler_run(void)
{
    for (;;) {
        struct heap_node *first = heap_first(&alarms);
        INVARIANT(first != nullptr);
        heap_remove(&alarms, first);
        clock_us = first->key[0];
        struct alarm *alarm = CONTAINER_OF(first, struct alarm, node);
        alarm->ring(alarm);
    }
}
