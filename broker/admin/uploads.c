#include "broker/admin/uploads.h"

#include "broker/cluster/dispatch.h"
#include "broker/queue/shard.h"
#include "proto/backup.h"
#include "proto/sighting.h"
#include "proto/soundness.h"

/* Takes from `rest` what comes before `mark`, and the mark; or all of it. */
static struct bytes take_until(struct bytes *rest, struct bytes mark)
{
    const uint8_t *at = rest->len ? memmem(rest->ptr, rest->len, mark.ptr, mark.len) : nullptr;
    struct bytes taken = {rest->ptr, at ? (size_t)(at - rest->ptr) : rest->len};
    *rest = at ? bytes_from(*rest, taken.len + mark.len) : (struct bytes){};
    return taken;
}

bool upload_find_form_file(struct bytes *body)
{
    static const char FIELD[] = " name=\"file\"";
    struct bytes rest = *body, boundary = take_until(&rest, BYTES_LITERAL("\r\n"));
    while (rest.len > 0 && boundary.len > 0) {
        struct bytes content = take_until(&rest, boundary);
        struct bytes headers = take_until(&content, BYTES_LITERAL("\r\n\r\n"));
        if (headers.len > 0 && memmem(headers.ptr, headers.len, FIELD, strlen(FIELD))) {
            *body = content;
            return true;
        }
    }
    return false;
}

static bool parcel_is_sound(struct dispatch *d, const struct parcel *parcel)
{
    struct amqp_error err;
    for (struct reader rest = {.rest = parcel->sightings}; rest.rest.len > 0;) {
        struct sighting sighting = sighting_read(&rest);
        if (rest.failed || !message_is_sound(sighting.message) ||
            sighting.death > DEATH_DELIVERY_LIMIT)
            return false;
        d->message = message_load(sighting.message);
        if (d->message.body.len != sighting.body_size ||
            dispatch_read(d, d->message.has_copies, &err) != ST_OK)
            return false;
    }
    return true;
}

bool upload_has_sound_parcels(struct bytes body)
{
    struct dispatch dispatch = {};
    bool is_sound = true;
    for (struct reader r = {.rest = body}; is_sound && r.rest.len > 0;) {
        struct parcel parcel = parcel_read(&r);
        is_sound = !r.failed && parcel_is_sound(&dispatch, &parcel);
    }
    dispatch_free(&dispatch);
    return is_sound;
}
