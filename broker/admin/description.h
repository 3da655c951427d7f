/* broker/admin/description.h: a JSON object that is made field by field. One that goes out as it
 * is can be written straight as text, in a fraction of the time that its values take to allocate.
 * No name may be given twice. */
#pragma once
#include "proto/bytes.h"

#include <jansson.h>

/* Has one or the other. */
struct description {
    json_t *object;
    struct writer *text;
};

void describe_text(struct description d, const char *name, struct bytes text);
void describe_count(struct description d, const char *name, uint64_t count);
void describe_real(struct description d, const char *name, double value);
void describe_flag(struct description d, const char *name, bool flag);
/* Takes over the value. */
void describe_json(struct description d, const char *name, json_t *value);

/* An object within `d`, which must be ended before `d` gets its next field. */
struct description describe_part(struct description d, const char *name);
/* One that is appended to `text`. */
struct description description_begin(struct writer *text);
void description_end(struct description d);
