/* cluster-tests/simulator/system/host.h: a machine, and the tercetd process that runs on it.
 * The process is the production program from main() on. A crash abandons its fibers and memory. */
#pragma once
#include "cluster-tests/simulator/system/disk.h"

enum { MAX_HOSTS = 8, ALL_HOSTS = (1 << MAX_HOSTS) - 1, AMQP_PORT = 5672, PEER_PORT = 25672 };

/* The system calls within which a fault can be made to strike. */
enum moment { AT_SEND, AT_SYNC, AT_RENAME, AT_DATABASE_WRITE, AT_LOG_LINE, MOMENTS };

struct process {
    struct gang gang;
    struct host *host;
    struct fiber *loop;
    struct descriptor **descriptors;
    struct admin *admin;     /* nullptr while the node starts or stops. */
    struct counter *signals; /* nullptr until it catches them. */
    bool stopping;

    enum moment trap;
    uint32_t trap_countdown;
    struct fiber *trapper;
};

struct host {
    uint32_t index;
    char name[8];
    uint8_t address; /* The last part of 127.0.0.x. */
    char **arguments;
    struct process *process; /* nullptr while none runs. */
    struct disk disk;

    bool serves; /* Clients are given its address. */
    uint32_t seeds;
    bool may_close_clients;     /* It has been asked to drain, or may have to start afresh. */
    uint64_t closed_clients_us; /* When it last took none for such a reason. */
    bool is_damaged;            /* In more than pages, so it may have to start afresh. */
    bool is_repairing;          /* It has, and the census has yet to see who it is now. */
    bool powered;
    uint64_t booted_us;
    int64_t drift_ppm, wall_offset_us;
};

extern struct host hosts[MAX_HOSTS];

/* A set of hosts has a bit for each. */
#define FOR_EACH_HOST(each, set)                                                                   \
    for (struct host *each = hosts; each < hosts + MAX_HOSTS; each++)                              \
        if ((set) & host_bit(each))

static inline uint32_t host_bit(const struct host *host)
{
    return 1U << (host - hosts);
}

static inline uint32_t hosts_in(uint32_t set)
{
    return (uint32_t)__builtin_popcount(set);
}

void hosts_init(void);
/* nullptr if the set is empty. */
struct host *hosts_pick(uint32_t set);
/* Adds or replaces a flag for the host's next starts. */
[[gnu::format(printf, 2, 3)]]
void host_configure(struct host *host, const char *format, ...);
void host_start(struct host *host);
/* Sends SIGTERM, and waits for the process to end. */
void host_stop(struct host *host);
void host_kill(struct host *host);
void host_cut_power(struct host *host);
/* Freezes the process: within one of its next such calls, or else at the timeout. */
void host_trap(struct host *host, enum moment moment, uint64_t timeout_us);

/* The one whose code is running, or nullptr. */
struct process *process_self(void);
void process_reach(enum moment moment);
void process_log(struct bytes line);
