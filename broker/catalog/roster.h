/* broker/catalog/roster.h: who the members are, and where each group's replicas belong.
 *
 * The catalog only stores it. A node makes a changed copy (see broker/cluster/plan.h) and proposes
 * that, to take effect if nothing else has meanwhile. The leader of each group then moves its Raft
 * members a step at a time until they match. The values of the enums are stored on disk. */
#pragma once
#include "proto/catalog.pb-c.h"
#include "proto/containers.h"
#include "proto/seat.h"

enum standing { STANDING_VACANT = 0, STANDING_ACTIVE = 1, STANDING_REMOVING = 2 };

struct roster_member {
    uint32_t id; /* Its seat in the catalog's group. A vacant place keeps who had it last. */
    uint64_t uid;
    char name[256], zone[64];
    char first_address[272]; /* Where it applied from: the way to it until gossip has its card. */
    enum standing standing;
    uint64_t drained_boot; /* It is drained for as long as this boot lasts. */
};

enum role { ROLE_NONE = 0, ROLE_LEARNER = 1, ROLE_VOTER = 2 };

struct seat {
    uint32_t id;
    enum role has;   /* When the placement was last settled. */
    enum role wants; /* A node keeps its replica for as long as the seat is listed at all. */
    bool founder;
};

struct placement {
    uint32_t size; /* The voters that it should have, if there are that many members. */
    uint32_t home; /* The node that leads it while healthy; 0 for the catalog. */
    uint64_t version;
    bool settled; /* Its Raft members are those that are wanted. */
    uint32_t seat_count;
    struct seat seats[2 * MAX_NODES]; /* A node can have a lost seat beside its new one. */

    /* After its majority was lost: the seat that goes on alone, as of which version; or, if no
     * copy was left, the shard that has its queues now. */
    uint32_t survivor;
    uint64_t forced_version;
    uint32_t recoveries;
    uint32_t successor;
};

struct roster {
    uint64_t version;
    uint32_t last_serial;                        /* Of a seat. */
    struct roster_member members[MAX_NODES + 1]; /* By node. */
    struct placement *placements;                /* An stb_ds array, by group. */
};

#define SEAT_FOREACH(seat, placement)                                                              \
    for (typeof(&(placement)->seats[0]) seat = (placement)->seats;                                 \
         seat < (placement)->seats + (placement)->seat_count; seat++)

struct roster *roster_copy(const struct roster *roster);
void roster_free(struct roster *roster);
/* Free the result with protobuf_free. */
Pb__Roster *roster_to_record(const struct roster *roster);
struct roster *roster_from_record(const Pb__Roster *record);

/* The member with this name, or 0. */
uint32_t roster_find(const struct roster *roster, const char *name);
/* False for a seat of a member that has gone, or has lost its data since. */
bool roster_seat_is_held(const struct roster *roster, uint32_t seat);
/* The seat that the present member at `node` holds, or nullptr. */
struct seat *roster_seat(const struct roster *roster, uint32_t group, uint32_t node);
/* The shard itself, or the one that has taken over its queues. */
uint32_t roster_resolve(const struct roster *roster, uint32_t shard);
