/* A process's clocks, random bytes and threads. */
#include "cluster-tests/simulator/system/host.h"
#include "cluster-tests/simulator/system/replace.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static const int64_t UPTIME_AT_START_US = 5 * SECOND;
static const int64_t WALL_AT_START_US = INT64_C(1800000000) * SECOND;

REPLACE(clock_gettime, int, clockid_t clock, struct timespec *out)
{
    const struct host *host = process_self()->host;
    int64_t up_us = (int64_t)(now_us() - host->booted_us);
    int64_t time_us = clock == CLOCK_REALTIME
                          ? WALL_AT_START_US + (int64_t)now_us() + host->wall_offset_us
                          : UPTIME_AT_START_US + up_us + up_us * host->drift_ppm / 1000000;
    *out = (struct timespec){time_us / SECOND, time_us % SECOND * 1000};
    return 0;
}

REPLACE(usleep, int, useconds_t us)
{
    if (us > 0)
        fiber_sleep(us);
    return 0;
}

REPLACE(RAND_bytes, int, unsigned char *to, int len)
{
    for (int i = 0; i < len; i++)
        to[i] = (uint8_t)random_bits();
    return 1;
}

struct thread {
    void *(*run)(void *argument);
    void *argument;
};

static void run_thread(void *argument)
{
    const struct thread *thread = argument;
    thread->run(thread->argument);
}

REPLACE(pthread_create, int, pthread_t *id, const pthread_attr_t *, void *(*run)(void *),
        void *argument)
{
    struct thread *thread = NEW(struct thread);
    *thread = (struct thread){run, argument};
    *id = (pthread_t)fiber_start(fiber_gang(), run_thread, thread);
    return 0;
}

REPLACE(pthread_join, int, pthread_t id, void **)
{
    fiber_join((struct fiber *)id);
    return 0;
}

REPLACE(pthread_setname_np, int, pthread_t, const char *)
{
    return 0;
}

/* Mutexes are the real ones, as no thread waits while it holds one. Each condition has one waiter.
 */
static struct waiter {
    pthread_cond_t *condition;
    struct fiber *fiber;
} *waiters;

static ptrdiff_t find_waiter(const pthread_cond_t *condition)
{
    ptrdiff_t at = arrlen(waiters) - 1;
    while (at >= 0 && waiters[at].condition != condition)
        at--;
    return at;
}

REPLACE(pthread_cond_wait, int, pthread_cond_t *condition, pthread_mutex_t *lock)
{
    INVARIANT(find_waiter(condition) < 0);
    arrput(waiters, ((struct waiter){condition, fiber_self()}));
    pthread_mutex_unlock(lock);
    fiber_wait(FOREVER);
    /* The wait for a core is what makes threads overtake one another. */
    fiber_sleep(random_scale(5, one_in(20) ? 50 * MS : 500));
    return pthread_mutex_lock(lock);
}

REPLACE(pthread_cond_signal, int, pthread_cond_t *condition)
{
    ptrdiff_t at = find_waiter(condition);
    if (at >= 0) {
        fiber_wake(waiters[at].fiber);
        arrdelswap(waiters, at);
    }
    return 0;
}

/* Hashing a password at its true cost would take most of a run. */
REPLACE(PKCS5_PBKDF2_HMAC, int, const char *password, int len, const unsigned char *salt,
        int salt_len, int, const EVP_MD *digest, int out_len, unsigned char *out)
{
    return REAL(PKCS5_PBKDF2_HMAC)(password, len, salt, salt_len, 1, digest, out_len, out);
}
