/* Small jobs for the store's threads. */
#include "broker/store/data_dir.h"
#include "broker/store/store_internal.h"

struct errand {
    struct job job;
    const char *data_dir;
    struct writer contents;
    void (*done)(void *context);
    void *context;
};

static void end_errand(struct job *job)
{
    struct errand *errand = CONTAINER_OF(job, struct errand, job);
    if (errand->done)
        errand->done(errand->context);
    writer_free(&errand->contents);
    free(errand);
}

static struct errand *errand_new(const struct store *store, void (*run)(struct job *job))
{
    struct errand *errand = NEW(struct errand);
    *errand = (struct errand){{.run = run, .done = end_errand}, .data_dir = store->data_dir};
    return errand;
}

static void write_members(struct job *job)
{
    const struct errand *errand = CONTAINER_OF(job, struct errand, job);
    data_dir_write_members(errand->data_dir, writer_bytes(&errand->contents));
}

void store_save_members(struct store *store, const ProtobufCMessage *members)
{
    struct errand *errand = errand_new(store, write_members);
    write_protobuf(&errand->contents, members);
    worker_submit(store->writer, &errand->job);
}

static void drop_set_aside(struct job *job)
{
    data_dir_drop_set_aside(CONTAINER_OF(job, struct errand, job)->data_dir);
}

void store_drop_set_aside(struct store *store)
{
    worker_submit(store->compactor, &errand_new(store, drop_set_aside)->job);
}

static void do_nothing(struct job *)
{
}

void store_after_reads(struct store *store, void (*done)(void *context), void *context)
{
    /* The reader is the first to stop. */
    if (store->closing) {
        done(context);
        return;
    }
    struct errand *errand = errand_new(store, do_nothing);
    errand->done = done;
    errand->context = context;
    worker_submit(store->reader, &errand->job);
}
