/* broker/admin/columns.h: picking fields of JSON objects. A path such as `message_stats.publish`
 * leads into nested objects, and `columns` is paths with commas between them. */
#pragma once
#include <jansson.h>

/* Borrowed; nullptr if it is not there. */
json_t *columns_follow(json_t *object, const char *path);
/* Takes over the object. With nullptr for `columns` it is kept whole. */
json_t *columns_keep(json_t *object, const char *columns);
/* Whether any of them starts with this field. */
bool columns_include(const char *columns, const char *field);
