/* broker/cluster/report.h: the cluster as this node sees it, for operators.
 * Ownership: names and addresses are borrowed, and good for this turn. */
#pragma once
#include "broker/cluster/cluster.h"

enum member_status { STATUS_ALIVE, STATUS_SUSPECT, STATUS_DEAD, STATUS_DRAINING };

static inline const char *member_status_name(enum member_status status)
{
    return (const char *const[]){"alive", "suspect", "dead", "draining"}[status];
}

struct member_report {
    const char *name, *amqp, *peer, *zone, *version;
    enum member_status status;
    uint32_t connections, replicas, leaders, queues, behind;
    uint64_t write_rate, copied_bytes;
    const struct queue_info *damaged_queue; /* It has a page that cannot be mended; or nullptr. */
    bool removing, safe_to_stop, disk_alarm;
};

struct group_report {
    uint32_t id, size, queues;
    const char *home, *leader; /* Or nullptr. */
    /* Arrays of names. `online` has those of the others that hold a copy and are alive. */
    const char **staying, **joining, **leaving, **online;
    int spare;    /* How many more of its voters it can lose; negative without a majority. */
    bool matters; /* It has queues, or may be given some at any time. */
    bool moving;
    bool misled;   /* Its home could lead it, and does not. */
    bool lost;     /* Only a recovery, or the return of the dead, brings it back. */
    bool has_copy; /* If it is lost: a member within reach has one. */
};

enum membership { MEMBERSHIP_PENDING, MEMBERSHIP_HELD, MEMBERSHIP_ENDED };

enum membership report_membership(const struct cluster *c);
/* These are stb_ds arrays: the members by name, and the groups by id. */
struct member_report *report_members(const struct cluster *c);
struct group_report *report_groups(const struct cluster *c);
void report_free_groups(struct group_report *groups);
/* False while it is too early to say which groups are lost. */
bool report_is_certain(const struct cluster *c);
/* Replicas or homes are due to move, although none may have begun to. */
bool report_expects_moves(const struct cluster *c);
