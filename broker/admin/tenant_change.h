/* broker/admin/tenant_change.h: what the routes of vhosts, users, permissions and limits share. */
#pragma once
#include "broker/admin/list.h"
#include "broker/admin/tenant_json.h"

static inline struct catalog *catalog_of(const struct request *r)
{
    return cluster_catalog(r->cluster);
}

/* Reads the body into r->state, as a Pb__Definition, and proceeds to `then`; or answers. `fields`
 * ends with nullptr, and names the parameters of the path, which override those of the body. */
void tenant_read(struct request *r, Pb__Definition__KindCase kind, const char *const *fields,
                 handler_fn *then);
/* Declares what has been read, and answers with 201 if it is new and else 204. */
handler_fn tenant_put;
/* Answers with 204, or with 404 for nullptr. */
void tenant_delete(struct request *r, const struct entity *entity);
/* Removes those of an stb_ds array, which it frees, and answers with 204. */
void tenant_delete_all(struct request *r, Pb__Definition **definitions);
