#include "broker/admin/importer.h"

#include "broker/catalog/imports.h"
#include "broker/catalog/policy.h"
#include "broker/cluster/rollout.h"

enum {
    /* A part is one entry, which every node applies in one turn. */
    PART_WEIGHT = 256,
    QUEUE_WEIGHT = 4, /* Anything else weighs 1. */
    /* Among more queues than this each step misses the cache, and so weighs double. */
    CACHED_QUEUES = 10 * 1000,
    PART_BYTES = 128 * KIB,
    MAX_UNANSWERED_PARTS = 3,
    /* For the catalog to make any progress. */
    PROGRESS_PATIENCE_MS = 30 * 1000,
};

struct packed_part {
    struct writer definitions;
    uint32_t *names;
};

struct importer {
    struct endpoint endpoint;
    struct context *ctx;
    struct cluster *cluster;
    struct definitions *all;

    struct catalog *rehearsal; /* nullptr once that is over. */
    enum stage stage;
    size_t next, items, last_weight;
    bool has_gaps;
    struct packed_part *parts;

    uint32_t sent, answered;
    bool is_lost, is_contradicted;
    uint64_t done_version, policy_version; /* 0 until they are known. */
    struct amqp_error refusal;
    uint64_t seen_version, progress_ms;
};

static struct link *catalog_link(const struct importer *im)
{
    return cluster_link(im->cluster, CATALOG_GROUP);
}

static void on_event(struct endpoint *e, const Pb__Event *event)
{
    struct importer *im = CONTAINER_OF(e, struct importer, endpoint);
    im->answered += event->kind == PB__EVENT_KIND__CHANGED;
    bool is_refusal = event->kind == PB__EVENT_KIND__REFUSED;
    if (im->is_contradicted || (!is_refusal && event->kind != PB__EVENT_KIND__DONE))
        return;
    im->is_lost |= is_refusal && event->first == AMQP_CONNECTION_FORCED;
    im->is_contradicted = is_refusal && !im->is_lost;
    im->done_version = is_refusal ? 0 : event->first;
    snprintf(im->refusal.text, sizeof im->refusal.text, "%.*s",
             BYTES_FORMAT(bytes_of_pb(event->text)));
}

static void on_link_lost(struct endpoint *e, struct link *link)
{
    struct importer *im = CONTAINER_OF(e, struct importer, endpoint);
    im->is_lost |= link == catalog_link(im) && im->sent > 0 && !im->done_version;
}

static const struct endpoint_ops IMPORTER_OPS = {.event = on_event, .link_lost = on_link_lost};

struct importer *importer_new(struct context *ctx, struct cluster *cluster, struct definitions *all)
{
    struct importer *im = NEW(struct importer);
    *im = (struct importer){.ctx = ctx,
                            .cluster = cluster,
                            .all = all,
                            .rehearsal = rehearsal_new(),
                            .progress_ms = ctx->now_ms};
    endpoint_add(ctx, &im->endpoint, &IMPORTER_OPS);
    return im;
}

static void send_command(struct importer *im, Pb__Command *command)
{
    command->requester = im->endpoint.id;
    link_send_command(catalog_link(im), &command->base);
    context_stay_awake(im->ctx);
}

static void free_part(struct packed_part *part)
{
    writer_free(&part->definitions);
    arrfree(part->names);
}

void importer_free(struct importer *im)
{
    if (im->sent > 0 && !im->done_version)
        send_command(im, COMMAND(CANCEL_IMPORT, cancel_import, true));
    endpoint_remove(im->ctx, &im->endpoint);
    if (im->rehearsal)
        catalog_free(im->rehearsal);
    ARRAY_FOREACH (part, im->parts)
        free_part(part);
    arrfree(im->parts);
    free(im);
}

const char *importer_refusal(const struct importer *im)
{
    return im->is_contradicted ? amqp_error_reason(&im->refusal) : im->refusal.text;
}

/* ST_AGAIN while its shard is being made. */
static enum status place(struct importer *im, Pb__Definition *d, struct amqp_error *err)
{
    struct queue_wishes wishes = {};
    bool is_queue = d->kind_case == PB__DEFINITION__KIND_QUEUE;
    if (is_queue && queue_wishes_for(catalog_vhost(im->rehearsal, vhost_named(d->queue->vhost)),
                                     d->queue, &wishes, err) != ST_OK)
        return ST_REFUSED;
    wishes.anywhere = true;
    uint32_t *shard = is_queue ? &d->queue->shard : &d->delay_shard;
    *shard = cluster_place_queue(im->cluster, im->items, wishes);
    return *shard ? ST_OK : ST_AGAIN;
}

static void pack(struct importer *im, Pb__Definition *d)
{
    if (im->items++ == 0 || im->last_weight >= PART_WEIGHT ||
        arrlast(im->parts).definitions.len >= PART_BYTES) {
        arrput(im->parts, (struct packed_part){});
        im->last_weight = 0;
    }
    size_t weight = d->kind_case == PB__DEFINITION__KIND_QUEUE ? QUEUE_WEIGHT : 1;
    im->last_weight += catalog_queue_count(im->rehearsal) > CACHED_QUEUES ? 2 * weight : weight;
    Pb__Definitions one = PB__DEFINITIONS__INIT;
    one.items = &d;
    one.n_items = 1;
    write_protobuf(&arrlast(im->parts).definitions, &one.base);
    if (im->stage == STAGE_DESTINATIONS)
        arrput(arrlast(im->parts).names, import_name_hash(d));
}

/* False if it has to wait. */
static bool rehearse_item(struct importer *im, struct located *item)
{
    Pb__Definition *d = item->definition;
    struct amqp_error err;
    enum status status = rehearsal_check(im->rehearsal, cluster_catalog(im->cluster), d, &err);
    if (status == ST_AGAIN && im->stage == STAGE_DESTINATIONS) {
        enum status placed = place(im, d, &err);
        if (placed == ST_AGAIN)
            return false;
        status = placed == ST_OK ? status : placed;
    }
    if (status == ST_AGAIN) {
        rehearsal_add(im->rehearsal, d);
        pack(im, d);
    }
    /* What a binding misses may have been refused, and named, already. */
    if (im->stage == STAGE_BINDINGS && im->next == 0)
        im->has_gaps = im->all->problem_count > 0;
    if (status == ST_REFUSED && (err.code != AMQP_NOT_FOUND || !im->has_gaps))
        definitions_complain(im->all, item->origin, "%s", amqp_error_reason(&err));
    protobuf_free(d);
    item->definition = nullptr;
    im->progress_ms = im->ctx->now_ms;
    return true;
}

static enum import_outcome rehearse_step(struct importer *im)
{
    if (im->stage == STAGES) {
        if (!rehearsal_shrink(im->rehearsal)) {
            catalog_free(im->rehearsal);
            im->rehearsal = nullptr;
        }
    } else if (im->next == arrlenu(im->all->stages[im->stage])) {
        arrfree(im->all->stages[im->stage]);
        im->stage++;
        im->next = 0;
    } else if (cluster_can_route(im->cluster) &&
               rehearse_item(im, &im->all->stages[im->stage][im->next])) {
        im->next++;
    } else {
        return IMPORT_WAITING;
    }
    return IMPORT_BUSY;
}

static void send_part(struct importer *im)
{
    Pb__ImportPart part = PB__IMPORT_PART__INIT;
    struct packed_part *packed = &im->parts[im->sent];
    part.number = im->sent++;
    part.definitions = pb_of_bytes(writer_bytes(&packed->definitions));
    PB_SET_ARRAY(part, names, packed->names);
    part.is_last = im->sent == arrlenu(im->parts);
    send_command(im, COMMAND(STAGE_IMPORT, stage_import, &part));
    free_part(packed);
}

static enum import_outcome commit_step(struct importer *im)
{
    const struct catalog *catalog = cluster_catalog(im->cluster);
    if (im->all->problem_count > 0)
        return IMPORT_REFUSED;
    if (im->is_contradicted)
        return IMPORT_CONTRADICTED;
    if (im->is_lost)
        return IMPORT_UNKNOWN;
    while (im->sent < MIN(arrlenu(im->parts), im->answered + MAX_UNANSWERED_PARTS) &&
           !cluster_needs_checkpoint(im->cluster))
        send_part(im);
    if (!im->parts && !im->done_version)
        im->done_version = MAX(catalog_version(catalog), 1);
    if (!im->done_version || catalog_version(catalog) < im->done_version ||
        cluster_visible_version(im->cluster) < im->done_version)
        return IMPORT_WAITING;
    if (!im->policy_version)
        im->policy_version = catalog_policy_version(catalog);
    if (!cluster_policies_are_in_force(im->cluster, im->policy_version))
        return IMPORT_WAITING;
    return im->refusal.text[0] ? IMPORT_OVERTAKEN : IMPORT_DONE;
}

enum import_outcome importer_step(struct importer *im)
{
    enum import_outcome outcome = im->rehearsal ? rehearse_step(im) : commit_step(im);
    uint64_t version = catalog_version(cluster_catalog(im->cluster));
    if (version != im->seen_version && im->sent > 0 && !im->done_version) {
        im->seen_version = version;
        im->progress_ms = im->ctx->now_ms;
    }
    return outcome == IMPORT_WAITING && im->ctx->now_ms > im->progress_ms + PROGRESS_PATIENCE_MS
               ? IMPORT_UNKNOWN
               : outcome;
}
