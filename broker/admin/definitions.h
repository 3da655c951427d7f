/* broker/admin/definitions.h: reading the definitions that RabbitMQ exports. It needs nothing of
 * the node, so any thread may do it. */
#pragma once
#include "broker/catalog/tenants.h"

#include <jansson.h>

enum { MAX_DEFINITIONS_BYTES = 256 * MIB };

/* The order in which things have to be declared. */
enum stage { STAGE_TENANTS, STAGE_RULES, STAGE_DESTINATIONS, STAGE_BINDINGS, STAGE_LAST, STAGES };

struct origin {
    const char *file; /* nullptr for the body of a request. Borrowed. */
    uint32_t line;
};

struct located {
    Pb__Definition *definition;
    struct origin origin;
};

struct definitions {
    struct located *stages[STAGES]; /* stb_ds arrays. */
    size_t problem_count;
    struct writer problems; /* A line for each of the first. */
};

/* Adds what a file holds. With a `vhost`, everything goes into that one. */
void definitions_read(struct definitions *all, struct bytes text, const char *file,
                      struct bytes vhost);
/* Takes over the definition. */
void definitions_add(struct definitions *all, enum stage stage, Pb__Definition *definition,
                     struct origin origin);
/* Notes a problem. */
[[gnu::format(printf, 3, 4)]]
void definitions_complain(struct definitions *all, struct origin origin, const char *format, ...);
/* Appends them as lines of text. */
void definitions_write_problems(const struct definitions *all, struct writer *w);
void definitions_free(struct definitions *all);

/* definition_items.c: the objects in the lists of such a file. */
struct item {
    struct definitions *all;
    json_t *object;
    struct bytes text; /* Of the object in its file. */
    struct origin origin;
    struct bytes only_vhost;
};

struct section {
    const char *name, *noun;
    const char *keys; /* Separated by ", ". */
    enum status (*read)(struct item *item, struct amqp_error *err);
    bool is_cluster_wide;
};

/* nullptr if there is none. */
const struct section *section_named(const char *name);
void section_read_item(const struct section *section, struct item *item);
/* Corrects the case of the arguments that Tercet knows, and refuses a slip from one. */
enum status tidy_queue_arguments(json_t *object, struct amqp_error *err);
/* In lower case, and without spaces around it. The caller frees it. */
char *tidy_word(const char *word);
