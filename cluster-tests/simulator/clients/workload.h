/* cluster-tests/simulator/clients/workload.h: a seed's queues, and the clients that use them. */
#pragma once
#include "cluster-tests/simulator/clients/client.h"
#include "cluster-tests/simulator/clients/model.h"

enum phase {
    PHASE_BUSY,
    PHASE_DRAINING, /* Publishers finish, and consumers ack whatever comes. */
    PHASE_OVER,
};

enum load {
    LOAD_TRICKLE, /* One queue, and a few small messages. */
    LOAD_LIGHT,
    LOAD_HEAVY, /* A backlog that does not fit in the nodes' memory. */
};

struct workload {
    enum phase phase;
    uint32_t max_message_bytes, max_burst;
    uint64_t min_rest_us, max_rest_us;
    int64_t bytes_left;
    uint64_t backlog_until_us; /* Consumers start then. */
    struct model_queue **queues;
    struct fiber **publishers, **consumers;
};

extern struct workload workload;

void workload_start(enum load load, uint64_t duration_us);
void workload_stop_publishing(void);
/* Returns once every message that is owed has been consumed. */
void workload_drain(void);
/* Stops the consumers, deletes the streams, and asks every host that serves whether the queues are
 * empty. */
void workload_finish(void);

/* For the clients, each of which is a fiber. */
void publisher_run(void *queue);
void consumer_run(void *queue);
void reader_run(void *stream);
void binder_run(void *unused);
void tenant_run(void *unused);
void policymaker_run(void *queue);
/* The x-stream-filter-value of a message, by its id. */
const char *filter_value_of(uint32_t message);
/* With its exchange, its twin and its dead letters' queue. */
void declare_queue(struct client *c, const struct model_queue *q);
/* Its count of ready messages is then in `ready`. */
bool ask_queue(struct client *c, const struct model_queue *q, uint32_t *ready);
