#include "broker/catalog/walk.h"

#include "broker/catalog/catalog_internal.h"

void walk_begin(struct walk *walk, struct catalog *catalog)
{
    *walk = (struct walk){catalog, catalog->version, .next = TAILQ_FIRST(&catalog->entities)};
    LIST_INSERT_HEAD(&catalog->walks, walk, entry);
}

void walk_rewind(struct walk *walk)
{
    walk->next = TAILQ_FIRST(&walk->catalog->entities);
}

const struct entity *walk_next(struct walk *walk)
{
    const struct entity *entity = walk->next;
    if (!entity || entity->id > walk->version)
        return nullptr;
    walk->next = TAILQ_NEXT(entity, entry);
    return entity;
}

void walk_end(struct walk *walk)
{
    LIST_REMOVE(walk, entry);
}

void walks_avoid(struct catalog *catalog, const struct entity *entity)
{
    struct walk *walk;
    LIST_FOREACH (walk, &catalog->walks, entry)
        if (walk->next == entity)
            walk->next = TAILQ_NEXT(entity, entry);
}

void walks_break(struct catalog *catalog)
{
    struct walk *walk;
    LIST_FOREACH (walk, &catalog->walks, entry)
        walk->is_broken = true;
}
