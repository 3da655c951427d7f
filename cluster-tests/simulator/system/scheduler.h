/* cluster-tests/simulator/system/scheduler.h: simulated time, the seed's random numbers, and the
 * fibers that stand in for threads. One fiber runs at a time, and takes no time until it waits. */
#pragma once
#include "broker/queue/heap.h"

enum { MS = 1000, SECOND = 1000 * MS }; /* Times are in microseconds. */
constexpr uint64_t FOREVER = UINT64_MAX;

uint64_t now_us(void);

void random_seed(uint64_t seed);
uint64_t random_bits(void);
uint64_t random_below(uint64_t limit);
/* From `low` to `high`, with every order of magnitude as likely as any other. */
uint64_t random_scale(uint64_t low, uint64_t high);
bool one_in(uint64_t chances);

struct alarm {
    struct heap_node node;
    void (*ring)(struct alarm *alarm);
};

/* Sets or moves it. FOREVER clears it. */
void alarm_set(struct alarm *alarm, uint64_t at_us);
bool alarm_is_set(const struct alarm *alarm);

/* Fibers that stop and go on together. */
struct gang {
    bool frozen;
    struct fiber **held; /* Those that came due meanwhile. */
};

void gang_thaw(struct gang *gang);

/* `gang` is nullptr for the simulator's own fibers. */
struct fiber *fiber_start(struct gang *gang, void (*run)(void *argument), void *argument);
struct fiber *fiber_self(void);
/* nullptr also outside any fiber. */
struct gang *fiber_gang(void);
/* Returns at that time, or when woken. */
void fiber_wait(uint64_t until_us);
/* Does nothing unless the fiber, which may be nullptr, is in fiber_wait. */
void fiber_wake(struct fiber *fiber);
void fiber_sleep(uint64_t duration_us);
void fiber_join(struct fiber *fiber);

[[noreturn]] void scheduler_run(void);
