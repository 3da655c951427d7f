/* broker/admin/importer.h: puts definitions into the catalog, all or nothing, in short steps.
 * broker/catalog/imports.h says how. */
#pragma once
#include "broker/admin/definitions.h"
#include "broker/cluster/cluster.h"

enum import_outcome {
    IMPORT_BUSY,         /* Call again at once. */
    IMPORT_WAITING,      /* Call again each turn. */
    IMPORT_DONE,         /* Every node routes by it, and every queue follows its policies. */
    IMPORT_REFUSED,      /* For the definitions' problems; nothing has changed. */
    IMPORT_CONTRADICTED, /* By a declare made meanwhile; nothing has changed. */
    IMPORT_OVERTAKEN,    /* Done, but for what another import stood in the way of. */
    IMPORT_UNKNOWN,      /* The cluster did not answer: either all of it takes effect, or none. */
};

struct importer;

/* Uses up the definitions, and adds to their problems. They must outlive it. */
struct importer *importer_new(struct context *ctx, struct cluster *cluster,
                              struct definitions *all);
/* An import that has been committed goes on without it. */
void importer_free(struct importer *im);
/* Takes some microseconds. */
enum import_outcome importer_step(struct importer *im);
/* After IMPORT_CONTRADICTED or IMPORT_OVERTAKEN: the first thing that was refused. */
const char *importer_refusal(const struct importer *im);
