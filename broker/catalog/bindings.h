/* broker/catalog/bindings.h: the bindings of one queue or exchange.
 * Ownership: they are good until the catalog next applies an entry. */
#pragma once
#include "broker/catalog/catalog.h"

/* These fill an stb_ds array, oldest first. False if there are more than `max`. */
bool bindings_to(const struct destination *destination, size_t max, const Pb__Definition ***out);
bool bindings_from(const struct exchange *source, size_t max, const Pb__Definition ***out);
