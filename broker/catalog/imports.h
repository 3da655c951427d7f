/* broker/catalog/imports.h: declaring more than one entry of the log may, all or nothing.
 *
 * A node first tries the definitions out in a rehearsal. It then stages them in the catalog, part
 * by part, to no effect. The last part commits the import: the catalog's leader then has one part
 * declared at a time, whatever becomes of that node. The importer's last answer is DONE, with the
 * catalog's version and, if a change made meanwhile stood in the way of something, the refusal. */
#pragma once
#include "broker/catalog/arguments.h"

/* Some import is committed, and waits for the command continue_import. */
bool catalog_is_importing(const struct catalog *catalog);
/* How many definitions the next checkpoint has to write, or as much work. */
size_t catalog_unsaved(const struct catalog *catalog);

/* A rehearsal is a catalog of its own, which copies from `live` what it needs. */
struct catalog *rehearsal_new(void);
/* What catalog_check would say to declaring it, after those added. Bindings must follow queues. */
enum status rehearsal_check(struct catalog *rehearsal, const struct catalog *live,
                            const Pb__Definition *definition, struct amqp_error *err);
/* Copies what rehearsal_check has just answered with ST_AGAIN. */
void rehearsal_add(struct catalog *rehearsal, const Pb__Definition *definition);
/* Frees a little of it. Once this returns false, catalog_free is quick. */
bool rehearsal_shrink(struct catalog *rehearsal);
