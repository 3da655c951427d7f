/* broker/admin/exact_arguments.h: what lets an export, and so a backup, come back unchanged.
 *
 * JSON has no binary, decimal or timestamp values, and an import corrects what people type. Where
 * that would change something, an item also has its AMQP table, in base64. RabbitMQ ignores it. */
#pragma once
#include "broker/catalog/tenants.h"

#include <jansson.h>

#define EXACT_ARGUMENTS "exact_arguments"

/* Gives the item of a queue, an exchange or a binding its `arguments`, and the exact ones if they
 * are needed. Returns the item. */
json_t *exact_arguments_export(const struct catalog *catalog, const Pb__Definition *d,
                               json_t *item);
/* Appends the item's exact arguments. False if it has none, or its `arguments` have been edited. */
bool exact_arguments_import(const json_t *item, struct writer *out);
