/* broker/admin/uploads.h: request bodies that are not JSON. Any thread may call these. */
#pragma once
#include "proto/bytes.h"

/* Narrows a multipart form, whose first line is its boundary, to its field `file`. */
bool upload_find_form_file(struct bytes *body);
/* Whether it is whole parcels (see proto/backup.h), of messages that can be published. */
bool upload_has_sound_parcels(struct bytes body);
