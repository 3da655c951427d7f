#include "broker/admin/columns.h"

#include <string.h>

static const char *next_column(const char *column)
{
    const char *comma = strchr(column, ',');
    return comma ? comma + 1 : nullptr;
}

json_t *columns_follow(json_t *object, const char *path)
{
    for (;; path++) {
        size_t len = strcspn(path, ".,");
        object = json_object_getn(object, path, len);
        path += len;
        if (*path != '.')
            return object;
    }
}

static void copy_column(json_t *to, json_t *from, const char *path)
{
    for (;; path++) {
        size_t len = strcspn(path, ".,");
        from = json_object_getn(from, path, len);
        json_t *kept = json_object_getn(to, path, len);
        if (!from || kept == from)
            return;
        if (path[len] != '.' || !json_is_object(from)) {
            json_object_setn(to, path, len, from);
            return;
        }
        if (!kept)
            json_object_setn_new(to, path, len, kept = json_object());
        to = kept;
        path += len;
    }
}

json_t *columns_keep(json_t *object, const char *columns)
{
    if (!columns || !json_is_object(object))
        return object;
    json_t *kept = json_object();
    for (; columns; columns = next_column(columns))
        copy_column(kept, object, columns);
    json_decref(object);
    return kept;
}

bool columns_include(const char *columns, const char *field)
{
    size_t len = strlen(field);
    for (; columns; columns = next_column(columns))
        if (strcspn(columns, ".,") == len && memcmp(columns, field, len) == 0)
            return true;
    return false;
}
