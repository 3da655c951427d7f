/* broker/store/worker.h: a thread that runs disk jobs in order, away from the event loop. */
#pragma once
#include "proto/containers.h"

struct job {
    void (*run)(struct job *job);  /* On the worker's thread. */
    void (*done)(struct job *job); /* Then on the loop's, in worker_collect. */
    STAILQ_ENTRY(job) entry;
};

struct worker;

/* Writes to the eventfd `wake_fd` whenever a job has run. */
struct worker *worker_new(const char *name, int wake_fd);
/* Finishes all jobs first. */
void worker_free(struct worker *w);
void worker_submit(struct worker *w, struct job *job);
void worker_collect(struct worker *w);
