/* proto/backup.h: what GET /api/backup gives and POST /api/restore takes: a series of parcels, each
 * with some messages of one queue, in order. Reading borrows from the input. */
#pragma once
#include "proto/bytes.h"

struct parcel {
    bool is_delayed; /* `name` is that of the delayed exchange in which the messages wait. */
    struct bytes vhost, name;
    uint32_t count;
    struct bytes sightings; /* See sighting.h. */
};

/* All but the sightings themselves, which are to follow. */
static inline void parcel_write_head(struct writer *w, const struct parcel *p)
{
    write_u8(w, p->is_delayed);
    write_short_string(w, p->vhost);
    write_short_string(w, p->name);
    write_u32(w, p->count);
    write_u32(w, (uint32_t)p->sightings.len);
}

static inline struct parcel parcel_read(struct reader *r)
{
    struct parcel p;
    p.is_delayed = read_u8(r);
    p.vhost = read_short_string(r);
    p.name = read_short_string(r);
    p.count = read_u32(r);
    p.sightings = read_long_string(r);
    return p;
}
