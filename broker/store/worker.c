#include "broker/store/worker.h"

#include <pthread.h>
#include <sys/eventfd.h>

STAILQ_HEAD(job_list, job);

struct worker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct job_list waiting, finished;
    bool stopping;
    int wake_fd;
};

static void *work(void *argument)
{
    struct worker *w = argument;
    pthread_mutex_lock(&w->lock);
    while (!w->stopping || !STAILQ_EMPTY(&w->waiting)) {
        struct job *job = STAILQ_FIRST(&w->waiting);
        if (!job) {
            pthread_cond_wait(&w->changed, &w->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&w->waiting, entry);
        pthread_mutex_unlock(&w->lock);
        job->run(job);
        pthread_mutex_lock(&w->lock);
        STAILQ_INSERT_TAIL(&w->finished, job, entry);
        pthread_mutex_unlock(&w->lock);
        eventfd_write(w->wake_fd, 1);
        pthread_mutex_lock(&w->lock);
    }
    pthread_mutex_unlock(&w->lock);
    return nullptr;
}

struct worker *worker_new(const char *name, int wake_fd)
{
    struct worker *w = NEW(struct worker);
    w->wake_fd = wake_fd;
    STAILQ_INIT(&w->waiting);
    STAILQ_INIT(&w->finished);
    pthread_mutex_init(&w->lock, nullptr);
    pthread_cond_init(&w->changed, nullptr);
    INVARIANT(pthread_create(&w->thread, nullptr, work, w) == 0);
    pthread_setname_np(w->thread, name);
    return w;
}

void worker_free(struct worker *w)
{
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->changed);
    pthread_join(w->thread, nullptr);
    worker_collect(w);
    INVARIANT(STAILQ_EMPTY(&w->waiting));
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
    free(w);
}

void worker_submit(struct worker *w, struct job *job)
{
    pthread_mutex_lock(&w->lock);
    STAILQ_INSERT_TAIL(&w->waiting, job, entry);
    pthread_mutex_unlock(&w->lock);
    pthread_cond_signal(&w->changed);
}

void worker_collect(struct worker *w)
{
    struct job_list finished = STAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&w->lock);
    STAILQ_CONCAT(&finished, &w->finished);
    pthread_mutex_unlock(&w->lock);
    for (struct job *job = STAILQ_FIRST(&finished), *next; job; job = next) {
        next = STAILQ_NEXT(job, entry);
        job->done(job);
    }
}
