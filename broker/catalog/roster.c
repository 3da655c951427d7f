#include "broker/catalog/roster.h"
#include "proto/protobuf.h"

struct roster *roster_copy(const struct roster *roster)
{
    struct roster *copy = NEW(struct roster);
    *copy = *roster;
    copy->placements = nullptr;
    ARRAY_FOREACH (p, roster->placements)
        arrput(copy->placements, *p);
    return copy;
}

void roster_free(struct roster *roster)
{
    if (roster)
        arrfree(roster->placements);
    free(roster);
}

static char *copy_text(const char *text)
{
    return (char *)bytes_copy((struct bytes){(const uint8_t *)text, strlen(text) + 1}).ptr;
}

static Pb__Roster__Member *member_record(const struct roster_member *m)
{
    Pb__Roster__Member *record = NEW(Pb__Roster__Member);
    pb__roster__member__init(record);
    record->id = m->id;
    record->uid = m->uid;
    record->name = copy_text(m->name);
    record->zone = copy_text(m->zone);
    record->first_address = copy_text(m->first_address);
    record->standing = m->standing;
    record->drained_boot = m->drained_boot;
    return record;
}

static Pb__Roster__Placement *placement_record(const struct placement *p)
{
    Pb__Roster__Placement *record = NEW(Pb__Roster__Placement);
    pb__roster__placement__init(record);
    record->size = p->size;
    record->home = p->home;
    record->version = p->version;
    record->settled = p->settled;
    record->survivor = p->survivor;
    record->forced_version = p->forced_version;
    record->recoveries = p->recoveries;
    record->successor = p->successor;
    record->seats = must_calloc(p->seat_count, sizeof(Pb__Roster__Seat *));
    SEAT_FOREACH (seat, p) {
        Pb__Roster__Seat *stored = record->seats[record->n_seats++] = NEW(Pb__Roster__Seat);
        pb__roster__seat__init(stored);
        stored->id = seat->id;
        stored->has = seat->has;
        stored->wants = seat->wants;
        stored->founder = seat->founder;
    }
    return record;
}

Pb__Roster *roster_to_record(const struct roster *roster)
{
    Pb__Roster *record = NEW(Pb__Roster);
    pb__roster__init(record);
    record->version = roster->version;
    record->last_serial = roster->last_serial;
    record->members = must_calloc(MAX_NODES, sizeof(Pb__Roster__Member *));
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (roster->members[node].id)
            record->members[record->n_members++] = member_record(&roster->members[node]);
    record->placements = must_calloc(arrlenu(roster->placements), sizeof(Pb__Roster__Placement *));
    ARRAY_FOREACH (p, roster->placements)
        record->placements[record->n_placements++] = placement_record(p);
    return record;
}

static struct placement placement_from_record(const Pb__Roster__Placement *record)
{
    struct placement p = {.size = record->size,
                          .home = record->home,
                          .version = record->version,
                          .settled = record->settled,
                          .survivor = record->survivor,
                          .forced_version = record->forced_version,
                          .recoveries = record->recoveries,
                          .successor = record->successor};
    INVARIANT(record->n_seats <= ARRAY_LEN(p.seats));
    for (; p.seat_count < record->n_seats; p.seat_count++) {
        const Pb__Roster__Seat *seat = record->seats[p.seat_count];
        p.seats[p.seat_count] = (struct seat){seat->id, seat->has, seat->wants, seat->founder};
    }
    return p;
}

struct roster *roster_from_record(const Pb__Roster *record)
{
    struct roster *roster = NEW(struct roster);
    roster->version = record->version;
    roster->last_serial = record->last_serial;
    for (size_t i = 0; i < record->n_members; i++) {
        const Pb__Roster__Member *stored = record->members[i];
        struct roster_member *m = &roster->members[seat_node(stored->id)];
        *m = (struct roster_member){stored->id, stored->uid, .standing = stored->standing,
                                    .drained_boot = stored->drained_boot};
        snprintf(m->name, sizeof m->name, "%s", stored->name);
        snprintf(m->zone, sizeof m->zone, "%s", stored->zone);
        snprintf(m->first_address, sizeof m->first_address, "%s", stored->first_address);
    }
    for (size_t i = 0; i < record->n_placements; i++)
        arrput(roster->placements, placement_from_record(record->placements[i]));
    return roster;
}

uint32_t roster_find(const struct roster *roster, const char *name)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (roster->members[node].standing != STANDING_VACANT &&
            strcmp(roster->members[node].name, name) == 0)
            return node;
    return 0;
}

bool roster_seat_is_held(const struct roster *roster, uint32_t seat)
{
    /* Serials only grow, and a member's id is the first seat that it was given. */
    const struct roster_member *m = &roster->members[seat_node(seat)];
    return m->standing != STANDING_VACANT && seat >= m->id;
}

struct seat *roster_seat(const struct roster *roster, uint32_t group, uint32_t node)
{
    if (group >= arrlenu(roster->placements))
        return nullptr;
    SEAT_FOREACH (seat, &roster->placements[group])
        if (seat_node(seat->id) == node && roster_seat_is_held(roster, seat->id))
            return seat;
    return nullptr;
}

uint32_t roster_resolve(const struct roster *roster, uint32_t shard)
{
    while (shard < arrlenu(roster->placements) && roster->placements[shard].successor)
        shard = roster->placements[shard].successor;
    return shard;
}
