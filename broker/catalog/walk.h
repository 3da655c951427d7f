/* broker/catalog/walk.h: going through all that is declared, oldest first, over many turns. */
#pragma once
#include "broker/catalog/catalog.h"

struct walk {
    struct catalog *catalog;
    uint64_t version; /* What is newer is left out, so nothing comes without what it needs. */
    struct entity *next;
    bool is_broken; /* A snapshot has replaced the catalog. */
    LIST_ENTRY(walk) entry;
};

void walk_begin(struct walk *walk, struct catalog *catalog);
void walk_rewind(struct walk *walk);
/* nullptr at the end. What is built in comes too. */
const struct entity *walk_next(struct walk *walk);
void walk_end(struct walk *walk);
