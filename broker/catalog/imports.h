/* broker/catalog/imports.h: declaring more than one entry of the log may, all or nothing.
 *
 * A node first tries the definitions out in a rehearsal. It then stages them in the catalog, part
 * by part, to no effect. The last part commits the import: the catalog's leader then has one part
 * declared at a time, whatever becomes of that node. The importer's last answer is DONE, with the
 * catalog's version and, if another import stood in the way of something, the refusal.
 *
 * A client may declare one of its queues or exchanges meanwhile. Before the commit, a declare that
 * differs has the next part refused. After it, the import's definition goes first. */
#pragma once
#include "broker/catalog/arguments.h"

/* Some import is committed, and waits for the command continue_import. */
bool catalog_is_importing(const struct catalog *catalog);
/* For a queue or an exchange. */
uint32_t import_name_hash(const Pb__Definition *definition);

/* A rehearsal is a catalog of its own, which copies from `live` what it needs. */
struct catalog *rehearsal_new(void);
/* What catalog_check would say to declaring it, after those added. Bindings must follow queues. */
enum status rehearsal_check(struct catalog *rehearsal, const struct catalog *live,
                            const Pb__Definition *definition, struct amqp_error *err);
/* Copies what rehearsal_check has just answered with ST_AGAIN. */
void rehearsal_add(struct catalog *rehearsal, const Pb__Definition *definition);
/* Frees a little of it. Once this returns false, catalog_free is quick. */
bool rehearsal_shrink(struct catalog *rehearsal);
