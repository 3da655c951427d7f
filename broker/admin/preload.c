#include "broker/admin/preload.h"

#include "broker/admin/importer.h"
#include "broker/admin/parameters.h"
#include "broker/logger.h"
#include "broker/login.h"
#include "proto/clock.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>

enum { SHARE_OF_TURN_US = 2000 };

/* The digest of what was loaded last; with a node's name after it, of that node's files. */
#define LOADED PRIVATE_PARAMETER "definitions/"

struct preload {
    struct context *ctx;
    struct cluster *cluster;
    const char *path;
    char **files;
    XXH128_canonical_t digest;
    struct definitions all;
    struct importer *importer;
    bool is_new;
};

static int is_json(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && extension && strcasecmp(extension, ".json") == 0;
}

static void list_files(struct preload *p)
{
    struct dirent **entries;
    int count = scandir(p->path, &entries, is_json, alphasort);
    if (count < 0 && errno != ENOTDIR)
        log_fatal("definitions: cannot read %s: %s", p->path, strerror(errno));
    if (count == 0)
        log_fatal("definitions: %s holds no file that ends in .json", p->path);
    if (count < 0) {
        arrput(p->files, strdup(p->path));
        return;
    }
    for (int i = 0; i < count; i++) {
        char *file;
        INVARIANT(asprintf(&file, "%s/%s", p->path, entries[i]->d_name) > 0);
        arrput(p->files, file);
        free(entries[i]);
    }
    free(entries);
}

static struct writer read_whole(const char *path)
{
    struct writer text = {};
    struct stat about;
    FILE *file = fopen(path, "re");
    if (!file || fstat(fileno(file), &about) != 0)
        log_fatal("definitions: cannot read %s: %s", path, strerror(errno));
    size_t size = (size_t)about.st_size;
    if (size == 0 || size > MAX_DEFINITIONS_BYTES)
        log_fatal("definitions: %s must have from 1 to %d bytes", path, MAX_DEFINITIONS_BYTES);
    if (fread(writer_extend(&text, size), 1, size, file) != size)
        log_fatal("definitions: cannot read all of %s", path);
    fclose(file);
    return text;
}

[[noreturn]] static void give_up(const struct preload *p)
{
    struct writer problems = {};
    definitions_write_problems(&p->all, &problems);
    write_u8(&problems, '\0');
    char *rest = (char *)problems.data;
    while (rest)
        log_warn("definitions: %s", strsep(&rest, "\n"));
    log_fatal("cannot load the definitions in %s", p->path);
}

static void read_files(struct preload *p)
{
    XXH128_hash_t digest = {};
    ARRAY_FOREACH (file, p->files) {
        struct writer text = read_whole(*file);
        digest = XXH3_128bits_withSeed(text.data, text.len, digest.low64);
        definitions_read(&p->all, writer_bytes(&text), *file, (struct bytes){});
        writer_free(&text);
    }
    XXH128_canonicalFromHash(&p->digest, digest);
    if (p->all.problem_count > 0)
        give_up(p);
}

struct preload *preload_new(struct context *ctx, struct cluster *cluster)
{
    if (!ctx->settings->definitions[0])
        return nullptr;
    struct preload *p = NEW(struct preload);
    *p = (struct preload){ctx, cluster, .path = ctx->settings->definitions};
    list_files(p);
    read_files(p);
    return p;
}

static void end_attempt(struct preload *p)
{
    if (p->importer)
        importer_free(p->importer);
    p->importer = nullptr;
    definitions_free(&p->all);
}

void preload_free(struct preload *p)
{
    if (!p)
        return;
    end_attempt(p);
    ARRAY_FOREACH (file, p->files)
        free(*file);
    arrfree(p->files);
    free(p);
}

static struct bytes digest_of(const struct preload *p)
{
    return (struct bytes){p->digest.digest, sizeof p->digest.digest};
}

static bool is_noted(const struct preload *p, const char *name)
{
    const Pb__Definition *d = parameter_find(cluster_catalog(p->cluster), bytes_of_string(name));
    return d && bytes_equal(bytes_of_pb(d->parameter->value), digest_of(p));
}

static void note(struct preload *p, const char *name)
{
    definitions_add(&p->all, STAGE_LAST, parameter_new(bytes_of_string(name), digest_of(p)),
                    (struct origin){p->path, 1});
}

/* During a rolling change, a node that restarts with the old files must not undo the new ones. */
static void begin_attempt(struct preload *p)
{
    char own[UINT8_MAX + 1];
    snprintf(own, sizeof own, LOADED "%.200s", p->ctx->settings->name);
    p->is_new = !is_noted(p, own) && !is_noted(p, LOADED);
    if (p->is_new)
        note(p, LOADED);
    else
        definitions_free(&p->all);
    if (!is_noted(p, own))
        note(p, own);
    p->importer = importer_new(p->ctx, p->cluster, &p->all);
}

bool preload_advance(struct preload *p)
{
    if (!cluster_can_route(p->cluster) || !logins_are_seeded(p->ctx->logins))
        return false;
    if (!p->importer)
        begin_attempt(p);
    uint64_t until_us = monotonic_us() + SHARE_OF_TURN_US;
    enum import_outcome outcome;
    while ((outcome = importer_step(p->importer)) == IMPORT_BUSY && monotonic_us() < until_us)
        continue;
    if (outcome == IMPORT_BUSY)
        context_stay_awake(p->ctx);
    if (outcome == IMPORT_REFUSED)
        give_up(p);
    if (outcome == IMPORT_UNKNOWN || outcome == IMPORT_CONTRADICTED) {
        end_attempt(p);
        read_files(p);
    }
    if (outcome == IMPORT_OVERTAKEN)
        log_warn("another import kept some definitions from loading: %s",
                 importer_refusal(p->importer));
    if (outcome == IMPORT_DONE)
        log_info("the definitions in %s %s", p->path,
                 p->is_new ? "are loaded" : "were loaded before");
    if (outcome != IMPORT_DONE && outcome != IMPORT_OVERTAKEN)
        return false;
    end_attempt(p);
    return true;
}
