/* broker/ctl/fields.h: reads the API's answers. A field that a node of another version lacks, or
 * gives another type, reads as empty. */
#pragma once
#include "proto/bytes.h"

#include <jansson.h>

/* `item` is each element of a JSON array in turn. */
#define JSON_FOREACH(item, array)                                                                  \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                   \
        for (json_t * item; (item = json_array_get(array, item##_index)); item##_index++)

/* All of a JSON string, which may hold a NUL. */
static inline struct bytes bytes_of_json(const json_t *string)
{
    return (struct bytes){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

static inline const char *field_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static inline bool field_is(const json_t *object, const char *key, const char *text)
{
    return strcmp(field_text(object, key), text) == 0;
}

static inline int64_t field_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline bool field_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* The member called `name` in the answer to GET /api/cluster, or nullptr. */
static inline json_t *member_named(const json_t *cluster, const char *name)
{
    JSON_FOREACH (member, json_object_get(cluster, "members"))
        if (field_is(member, "name", name))
            return member;
    return nullptr;
}
