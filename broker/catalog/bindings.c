#include "broker/catalog/bindings.h"

#include "broker/catalog/catalog_internal.h"

bool bindings_to(const struct destination *destination, size_t max, const Pb__Definition ***out)
{
    const struct binding *b = TAILQ_FIRST(&destination->incoming);
    for (; b && arrlenu(*out) < max; b = TAILQ_NEXT(b, incoming_entry))
        arrput(*out, b->entity.definition);
    return b == nullptr;
}

bool bindings_from(const struct exchange *source, size_t max, const Pb__Definition ***out)
{
    const struct binding *b = TAILQ_FIRST(&source->outgoing);
    for (; b && arrlenu(*out) < max; b = TAILQ_NEXT(b, outgoing_entry))
        arrput(*out, b->entity.definition);
    return b == nullptr;
}
