/* cluster-tests/simulator/report.h: what the run of one seed tells: its trace, how often each
 * thing happened, and why it failed. Each seed has a process to itself, so state is global. */
#pragma once
#include "proto/bytes.h"

#define FAULT_TALLIES(X)                                                                           \
    X(DELAYS, "slow paths")                                                                        \
    X(RESETS, "broken connections")                                                                \
    X(ONE_WAY_CUTS, "one-way cuts")                                                                \
    X(PARTIAL_CUTS, "partial partitions")                                                          \
    X(PARTITIONS, "full partitions")                                                               \
    X(PAUSES, "pauses")                                                                            \
    X(CLOCK_JUMPS, "clock jumps")                                                                  \
    X(DRIFTS, "drifting clocks")                                                                   \
    X(STOPS, "clean stops")                                                                        \
    X(KILLS, "kills")                                                                              \
    X(POWER_LOSSES, "power losses")                                                                \
    X(BLACKOUTS, "power losses on all nodes")                                                      \
    X(AIMED, "faults within a system call")                                                        \
    X(LOST_WRITES, "writes lost")                                                                  \
    X(TORN_WRITES, "writes torn")                                                                  \
    X(LOST_NAMES, "directory changes lost")                                                        \
    X(LOST_BATCHES, "database writes lost")                                                        \
    X(DISK_STALLS, "stalled disks")                                                                \
    X(FULL_DISKS, "full disks")                                                                    \
    X(FLIPS, "flipped bits")                                                                       \
    X(TRUNCATIONS, "truncated files")                                                              \
    X(MISSING_FILES, "missing files")                                                              \
    X(BAD_PAGES, "damaged pages")                                                                  \
    X(BAD_RECORDS, "damaged records")                                                              \
    X(ROLLBACKS, "databases set back")                                                             \
    X(WIPES, "wiped disks")                                                                        \
    X(MOVES, "changes of address")                                                                 \
    X(JOINS, "nodes that joined")                                                                  \
    X(ADDITIONS, "nodes added")                                                                    \
    X(REMOVALS, "live members removed")                                                            \
    X(BURIALS, "dead members removed")                                                             \
    X(RECOVERIES, "recoveries without a majority")                                                 \
    X(DRAINS, "drains")                                                                            \
    X(REBALANCES, "rebalances")

#define EVENT_TALLIES(X)                                                                           \
    X(CONFIRMS, "confirms")                                                                        \
    X(COMMITS, "transactions")                                                                     \
    X(REFUSALS, "nacks from full queues")                                                          \
    X(RESENDS, "publishes sent again")                                                             \
    X(DELIVERIES, "deliveries")                                                                    \
    X(REDELIVERIES, "redeliveries")                                                                \
    X(REPLAYS, "messages replayed")                                                                \
    X(DEAD_LETTERS, "dead letters")                                                                \
    X(BINDINGS, "bindings tried on another node")                                                  \
    X(VHOSTS, "vhosts deleted")                                                                    \
    X(POLICIES, "changes of policy")                                                               \
    X(SURVIVALS, "connections that outlived a fault")                                              \
    X(EXCUSED, "connections lost with cause")                                                      \
    X(ELECTIONS, "elections")                                                                      \
    X(RELAYED, "Raft messages relayed")                                                            \
    X(CHECKPOINTS, "checkpoints")                                                                  \
    X(PAGE_READS, "pages read")                                                                    \
    X(SNAPSHOTS, "snapshots installed")                                                            \
    X(WAITS_FOR_ROOM, "waits for room on a disk")                                                  \
    X(FINDINGS, "restarts for damage")                                                             \
    X(REBUILDS, "nodes rebuilt from the others")                                                   \
    X(ENTRIES_COMPARED, "applied entries compared")                                                \
    X(STATES_COMPARED, "stored states compared")

#define TALLY_CONSTANT(name, label) TALLY_##name,
enum tally { FAULT_TALLIES(TALLY_CONSTANT) EVENT_TALLIES(TALLY_CONSTANT) TALLIES };

struct report {
    uint64_t tallies[TALLIES];
    uint64_t simulated_us;
    uint64_t digest; /* Of the trace, and of every byte sent, with its time. */
};

/* `shared` is memory that the parent process reads. */
void report_begin(struct report *shared, bool verbose);
void report_add(struct report *total, const struct report *part);
/* Returns how many of the tallies are zero. */
size_t report_print(const struct report *total);

void tally(enum tally which);
[[gnu::format(printf, 1, 2)]]
void trace(const char *format, ...);
void trace_bytes(struct bytes bytes);
[[noreturn, gnu::format(printf, 1, 2)]]
void fail(const char *format, ...);
/* Formats a text that is good until the next call. */
[[gnu::format(printf, 1, 2)]]
const char *complaint(const char *format, ...);
[[noreturn]] void pass(void);

#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
